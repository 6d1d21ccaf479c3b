"""The one graph of a build. It moves references and summaries, never voxels.

ListBatches ─ Probe ─ Survey ─ Screen ─┬─ FitDataset ─┐
                                       └──────────────┴─ Plan ─ Route ─ WriteShards ─ Commit
"""

import apache_beam as beam
from apache_beam.pvalue import AsSingleton

from voxelbeam import storage
from voxelbeam.transforms.beam import ptransforms as step
from voxelbeam.transforms.job import Job
from voxelbeam.transforms.steps.probe import needs_probe


def expand(pipeline: beam.Pipeline, job: Job, *, write: bool = True) -> None:
    """Without `write`, the graph ends with the plan."""
    work_dir = job.work_dir
    batches = pipeline | beam.Impulse() | step.ListBatches(work_dir, any(storage.walk(work_dir.surveys)))
    settled = AsSingleton(batches | step.Probe(job)) if needs_probe(job) else job
    surveyed = batches | step.Survey(settled)
    if job.skip_bad:
        surveyed |= step.Screen(settled)
    fit = AsSingleton(surveyed | step.FitDataset(settled))
    plan = surveyed | step.Plan(fit)
    if write:
        _ = plan | step.Route(settled) | step.WriteShards(settled) | step.Commit(job)


def expand_repair(pipeline: beam.Pipeline, job: Job) -> None:
    """The graph's last two steps alone, for the shards that a finished dataset has lost."""
    repairs = pipeline | beam.Impulse() | step.ListRepairs(job.work_dir)
    _ = repairs | step.WriteShards(job) | step.Commit(job)
