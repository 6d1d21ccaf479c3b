"""The boxes of the graph, as composite PTransforms. All keying and joining is here."""

from dataclasses import dataclass
from typing import Any, TypeAlias

import apache_beam as beam
from apache_beam.pvalue import AsDict, AsSingleton

from voxelbeam.transforms.beam import dofns
from voxelbeam.transforms.beam.combiners import Accumulate, ChannelMoments, GlobalBox
from voxelbeam.transforms.job import Job
from voxelbeam.transforms.steps.plan.fit import fit_dataset
from voxelbeam.transforms.steps.plan.inventory import Inventory
from voxelbeam.transforms.steps.probe import Headers, settle
from voxelbeam.transforms.work_dir import WorkDir

SettledJob: TypeAlias = Job | AsSingleton
"""The job itself, or a side input that holds it where the Probe step has had to complete it."""
Planned: TypeAlias = Any
"""The PCollections `shards`, `planned` and `seats`, in a dict. Beam warns of a hint that says so."""


@dataclass
class ListBatches(beam.PTransform):
    """The driver's cases in batches, spread over the workers, each with the summaries cached for its cases."""

    work_dir: WorkDir
    has_cache: bool

    def expand(self, start: beam.PCollection) -> beam.PCollection:
        read = beam.ParDo(dofns.ReadBatchesFn(), self.work_dir, self.has_cache)
        listed = start | "Read" >> read.with_outputs("identities", main="batches")
        batches = listed.batches
        if self.has_cache:
            summaries = (
                start
                | "ListCache" >> beam.ParDo(dofns.ListCacheFn(), self.work_dir)
                | "SpreadCache" >> beam.GroupByKey()
                | "ReadCache" >> beam.ParDo(dofns.ReadCacheFn())
            )
            cache = (
                (listed.identities, summaries)
                | "WithIdentities" >> beam.Flatten()
                | "JoinByIdentity" >> beam.GroupByKey()
                | "KeyByBatch" >> beam.ParDo(dofns.KeyCacheByBatchFn())
            )
            batches = (batches, cache) | "WithCache" >> beam.Flatten()
        return batches | "SpreadCases" >> beam.GroupByKey()


@dataclass
class Probe(beam.PTransform):
    """From batches to the one job, with the options that follow from all headers settled."""

    job: Job

    def expand(self, batches: beam.PCollection) -> beam.PCollection:
        return (
            batches
            | "ReadHeaders" >> beam.ParDo(dofns.ProbeFn(), self.job)
            | "AllHeaders" >> _combined(Accumulate(Headers))
            | "Settle" >> beam.Map(settle, self.job)
        )


@dataclass
class Survey(beam.PTransform):
    """The first pass over the voxels: from batches to their summaries and faults."""

    job: SettledJob

    def expand(self, batches: beam.PCollection) -> beam.PCollection:
        return batches | "Summarise" >> beam.ParDo(dofns.SurveyFn(), self.job)


@dataclass
class FitDataset(beam.PTransform):
    """From surveyed batches to the one `Fit`: the box, the statistics and the classes."""

    job: SettledJob

    def expand(self, surveyed: beam.PCollection) -> beam.PCollection:
        stock = surveyed | "TakeStock" >> beam.ParDo(dofns.TakeStockFn(), self.job).with_outputs(
            "boxes", "totals", main="inventories"
        )
        box = stock.boxes | "GlobalBox" >> _combined(GlobalBox())
        totals = stock.totals | "ChannelMoments" >> _combined(ChannelMoments())
        inventory = stock.inventories | "Inventory" >> _combined(Accumulate(Inventory))
        return inventory | "Fit" >> beam.Map(fit_dataset, AsSingleton(box), AsSingleton(totals), self.job)


@dataclass
class Screen(beam.PTransform):
    """Makes a fault of each case that a first fit cannot store, so that it counts in no box or statistic."""

    job: SettledJob

    def expand(self, surveyed: beam.PCollection) -> beam.PCollection:
        first_fit = surveyed | FitDataset(self.job)
        return surveyed | "Reject" >> beam.ParDo(dofns.ScreenFn(), AsSingleton(first_fit))


@dataclass
class Plan(beam.PTransform):
    """Plans each case where it is, and gathers only outlines to deal them out to shards."""

    fit: AsSingleton

    def expand(self, surveyed: beam.PCollection) -> Planned:
        planned = surveyed | "PlanCases" >> beam.ParDo(dofns.PlanCasesFn(), self.fit).with_outputs(
            "reports", main="cases"
        )
        dealt = (
            planned.reports
            | "Gather" >> beam.GroupByKey()
            | "Deal" >> beam.ParDo(dofns.DealFn(), self.fit).with_outputs("seats", main="shards")
        )
        return {"shards": dealt.shards, "planned": planned.cases, "seats": dealt.seats}


@dataclass
class Route(beam.PTransform):
    """From the plan to each shard and its cases, keyed by the shard's number."""

    job: SettledJob

    def expand(self, plan: Planned) -> beam.PCollection:
        cases = (
            (plan["planned"], plan["seats"])
            | "WithSeats" >> beam.Flatten()
            | "JoinByBatch" >> beam.GroupByKey()
            | "SeatCases" >> beam.ParDo(dofns.SeatCasesFn(), self.job)
        )
        return (plan["shards"], cases) | "Together" >> beam.Flatten()


@dataclass
class ListRepairs(beam.PTransform):
    """What `Route` gives, for the shards that a finished dataset has lost."""

    work_dir: WorkDir

    def expand(self, start: beam.PCollection) -> beam.PCollection:
        return start | "Read" >> beam.ParDo(dofns.ReadRepairsFn(), self.work_dir)


@dataclass
class WriteShards(beam.PTransform):
    """The second pass over the voxels: from routed cases to each shard's path, size and checksum."""

    job: SettledJob

    def expand(self, routed: beam.PCollection) -> beam.PCollection:
        # Grouping by number breaks fusion, as Reshuffle would, and a local runner deals the largest out first.
        return (
            routed
            | "SpreadShards" >> beam.GroupByKey()
            | "WriteShard" >> beam.ParDo(dofns.WriteShardFn(), self.job)
        )


@dataclass
class Commit(beam.PTransform):
    """Puts the manifest in place, once, when every shard is written."""

    job: Job

    def expand(self, written: beam.PCollection) -> beam.PCollection:
        once = written.pipeline | "Once" >> beam.Impulse()
        return once | "Publish" >> beam.ParDo(dofns.CommitFn(), self.job, AsDict(written))


def _combined(combiner: beam.CombineFn) -> beam.PTransform:
    """Every batch gives a value and there is always a batch, so the steps that supply a default can go."""
    return beam.CombineGlobally(combiner).without_defaults()
