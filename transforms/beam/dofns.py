"""The DoFns. Each only wires up a function that knows nothing of Beam."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict
from typing import Any, TypeVar

import apache_beam as beam
from apache_beam.metrics import Metrics
from apache_beam.pvalue import TaggedOutput

from voxelbeam import storage
from voxelbeam.transforms.beam.errors import marked_errors
from voxelbeam.transforms.job import Job
from voxelbeam.transforms.steps.batches import Batch, read_batches
from voxelbeam.transforms.steps.commit import commit
from voxelbeam.transforms.steps.packed import Packed
from voxelbeam.transforms.steps.plan.cases import BatchReport, plan_batch, screen_batch
from voxelbeam.transforms.steps.plan.deal import Seats, ShardTask, seat_cases
from voxelbeam.transforms.steps.plan.deal_files import deal_and_file
from voxelbeam.transforms.steps.plan.fit import Fit
from voxelbeam.transforms.steps.plan.inventory import take_stock
from voxelbeam.transforms.steps.probe import Headers, probe_batch
from voxelbeam.transforms.steps.processes import call
from voxelbeam.transforms.steps.repair import read_repairs
from voxelbeam.transforms.steps.survey import SurveyedBatch, read_cache, survey_batch
from voxelbeam.transforms.steps.write import write_shard
from voxelbeam.transforms.work_dir import WorkDir

T = TypeVar("T")
Group = tuple[Any, Iterable[Any]]
"""A key with its values: one of a type that stands for the key, among others that were joined to it.

Telling them apart by type does what CoGroupByKey would, in a third of its steps.
"""


class ReadBatchesFn(beam.DoFn):
    """Each batch by its number, and if asked each case's batch number by its identity, as a tagged output."""

    def process(self, _: object, work_dir: WorkDir, with_identities: bool) -> Iterator[Any]:
        with marked_errors():
            for batch, identities in read_batches(work_dir):
                yield batch.number, batch
                for identity in identities if with_identities else ():
                    yield TaggedOutput("identities", (identity, batch.number))


class ListCacheFn(beam.DoFn):
    def process(self, _: object, work_dir: WorkDir) -> Iterator[tuple[int, str]]:
        with marked_errors():
            yield from enumerate(entry.path for entry in storage.walk(work_dir.surveys))


class ReadCacheFn(beam.DoFn):
    def process(self, numbered: tuple[int, Iterable[str]]) -> Iterator[Any]:
        with marked_errors():
            for path in numbered[1]:
                yield from read_cache(path)


class KeyCacheByBatchFn(beam.DoFn):
    def process(self, group: Group) -> Iterator[Any]:
        numbers, summaries = _sorted_out(group, int)
        return ((number, summary) for number in numbers for summary in summaries)


class ProbeFn(beam.DoFn):
    def process(self, group: Group, job: Job) -> Iterator[Headers]:
        (batch,), _ = _sorted_out(group, Batch)
        with marked_errors():
            headers = call(job, probe_batch, batch, job)
        yield headers


class SurveyFn(beam.DoFn):
    def process(self, group: Group, job: Job) -> Iterator[Packed[SurveyedBatch]]:
        (batch,), cache = _sorted_out(group, Batch)
        with marked_errors():
            surveyed, counts = call(job, survey_batch, batch, cache, job)
        _count(**asdict(counts))
        yield surveyed


class TakeStockFn(beam.DoFn):
    def process(self, batch: Packed[SurveyedBatch], job: Job) -> Iterator[Any]:
        with marked_errors():
            box, totals, inventory = call(job, take_stock, batch, job)
        yield from (inventory, TaggedOutput("boxes", box), TaggedOutput("totals", totals))


class ScreenFn(beam.DoFn):
    def process(self, batch: Packed[SurveyedBatch], fit: Fit) -> Iterator[Packed[SurveyedBatch]]:
        with marked_errors():
            screened = call(fit.job, screen_batch, batch, fit)
        yield screened


class PlanCasesFn(beam.DoFn):
    def process(self, batch: Packed[SurveyedBatch], fit: Fit) -> Iterator[Any]:
        with marked_errors():
            number, planned, report = call(fit.job, plan_batch, batch, fit)
        yield from ((number, planned), TaggedOutput("reports", (0, report)))


class DealFn(beam.DoFn):
    """The shards by their numbers, and as a tagged output each batch's seats."""

    def process(self, gathered: tuple[int, Iterable[Packed[BatchReport]]], fit: Fit) -> Iterator[Any]:
        with marked_errors():
            deal = deal_and_file(gathered[1], fit)
        yield from enumerate(deal.shards)
        yield from (TaggedOutput("seats", numbered) for numbered in deal.seats.items())


class SeatCasesFn(beam.DoFn):
    def process(self, group: Group, job: Job) -> Iterator[Any]:
        all_seats, (planned,) = _sorted_out(group, Seats)
        for seats in all_seats:  # There are none if the dataset stays as it is.
            with marked_errors():
                seated = call(job, seat_cases, planned, seats)
            yield from seated


class ReadRepairsFn(beam.DoFn):
    def process(self, _: object, work_dir: WorkDir) -> Iterator[Any]:
        with marked_errors():
            for number, (shard, cases) in enumerate(read_repairs(work_dir)):
                yield from ((number, shard), (number, cases))


class WriteShardFn(beam.DoFn):
    def process(self, group: Group, job: Job) -> Iterator[tuple[str, storage.Stored]]:
        (shard,), cases = _sorted_out(group, ShardTask)
        with marked_errors():
            stored = call(job, write_shard, shard, cases, job)
        _count(cases_written=shard.cases, bytes_written=stored.size)
        yield shard.path, stored


class CommitFn(beam.DoFn):
    def process(self, _: object, job: Job, written: dict[str, storage.Stored]) -> None:
        with marked_errors():
            commit(job, written)


def _sorted_out(group: Group, kind: type[T]) -> tuple[list[T], list[Any]]:
    values = list(group[1])
    return [v for v in values if isinstance(v, kind)], [v for v in values if not isinstance(v, kind)]


def _count(**amounts: int) -> None:
    for name, amount in amounts.items():
        if amount:
            Metrics.counter("voxelbeam", name).inc(amount)
