"""The graph of `verify`: shards ─ CheckShard ─ Report."""

from collections.abc import Iterable
from dataclasses import dataclass

import apache_beam as beam

from voxelbeam.manifest import Shard
from voxelbeam.transforms.beam.spreading import SpreadLines
from voxelbeam.transforms.steps.progress import Tick, tick
from voxelbeam.transforms.steps.verify import shard_problem
from voxelbeam.transforms.steps.wiring import marked_errors
from voxelbeam.transforms.work_dir import write_lines


@dataclass(frozen=True)
class Verdict:
    """Whole shards have one too, so that a shard that the job lost cannot pass."""

    shard: str
    problem: str | None


@dataclass
class CheckShards(beam.PTransform):
    """Reads the shards of the dataset at `folder` that `listed` names, and writes their verdicts to `judged`."""

    folder: str
    listed: str
    judged: str
    channel: str | None

    def expand(self, pipeline: beam.Pipeline) -> beam.PCollection:
        start = pipeline | "Start" >> beam.Impulse()
        verdicts = (
            start
            | "Shards" >> SpreadLines(self.listed, Shard)
            | "CheckShard" >> beam.Map(_check, self.folder, self.channel)
        )
        return start | "Report" >> beam.Map(_report, self.judged, beam.pvalue.AsIter(verdicts))


def _check(shard: Shard, folder: str, channel: str | None) -> Verdict:
    with marked_errors():
        problem = shard_problem(folder, shard)
        tick(channel, Tick.SURVEYED)
    return Verdict(shard.path, problem)


def _report(_: object, judged: str, verdicts: Iterable[Verdict]) -> None:
    with marked_errors():
        write_lines(judged, Verdict, verdicts)
