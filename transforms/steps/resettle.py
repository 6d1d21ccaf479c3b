"""Resettle: with `--skip-bad`, Probe and Survey once more, so that a skipped case counts in nothing that is probed.

Only the voxels show that a case is faulty, and they are read by what Probe has settled. So headers are read again only
if a case is skipped, and voxels only if the spacing or the classes then change.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from voxelbeam.errors import Fault
from voxelbeam.transforms.job import Job
from voxelbeam.transforms.steps import wiring
from voxelbeam.transforms.steps.batches import Batch
from voxelbeam.transforms.steps.probe import Headers, probe_batch, settle
from voxelbeam.transforms.steps.processes import call
from voxelbeam.transforms.steps.survey import SurveyedBatch, survey_batch
from voxelbeam.transforms.steps.wiring import Group, Packed, PCollection, SideInput, pack


@dataclass
class Skipped:
    faults: dict[int, list[Fault]] = field(default_factory=dict)
    """By the number of each batch that has any."""

    def add(self, other: "Skipped") -> None:
        self.faults |= other.faults

    def taken_from(self, batch: Batch) -> Batch:
        faults = self.faults.get(batch.number)
        return batch.without({fault.case_id for fault in faults}) if faults else batch


@wiring.ptransform
def Resettle(inputs: tuple[PCollection, PCollection], job: Job, first: SideInput) -> PCollection:
    """From the batches and their survey by the `first` job to the job that the sound cases settle, and its survey."""
    batches, surveyed = inputs
    skipped = wiring.only_value(
        surveyed
        | "FindSkipped" >> wiring.flat_map(_find_skipped)
        | "AllSkipped" >> wiring.summed(Skipped)
        | "Skipped" >> wiring.flat_map(_without_key)
    )
    settled = (
        batches
        | "ReadHeaders" >> wiring.flat_map(_probe, job, skipped)
        | "AllHeaders" >> wiring.summed(Headers)
        | "Settle" >> wiring.flat_map(_settle, job, first, skipped)
    )
    second = wiring.only_value(settled)
    kept = surveyed | "Keep" >> wiring.flat_map(_keep, first, second)
    again = batches | "Summarise" >> wiring.flat_map(_survey, first, second, skipped)
    return settled, (kept, again) | "Either" >> wiring.flattened()


def _find_skipped(packed: Packed[SurveyedBatch]) -> Iterator[tuple[int, Skipped]]:
    batch = packed.unpack()
    yield 0, Skipped({batch.number: batch.faults} if batch.faults else {})


def _without_key(total: tuple[int, Skipped]) -> Iterator[Skipped]:
    yield total[1]


def _probe(group: Group, job: Job, skipped: Skipped) -> Iterator[tuple[int, Headers]]:
    (batch,), _ = wiring.sorted_out(group, Batch)
    yield 0, call(job, probe_batch, skipped.taken_from(batch), job) if skipped.faults else Headers()


def _settle(total: tuple[int, Headers], job: Job, first: Job, skipped: Skipped) -> Iterator[Job]:
    yield settle(total[1], job) if skipped.faults else first


def _keep(batch: Packed[SurveyedBatch], first: Job, second: Job) -> Iterator[Packed[SurveyedBatch]]:
    if first.recipe == second.recipe:
        yield batch


def _survey(group: Group, first: Job, second: Job, skipped: Skipped) -> Iterator[Packed[SurveyedBatch]]:
    if first.recipe != second.recipe:
        (batch,), cache = wiring.sorted_out(group, Batch)
        packed, counts = call(second, survey_batch, skipped.taken_from(batch), cache, second)
        wiring.count(**counts)
        surveyed = packed.unpack()
        yield pack(replace(surveyed, faults=skipped.faults.get(batch.number, []), rejected=surveyed.faults))
