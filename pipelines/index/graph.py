"""The graph of the index job.

batches ─ ReadHeaders ─ BySeries ─ Assemble ─ WriteSeries
"""

import zlib
from collections.abc import Iterable
from dataclasses import dataclass

import apache_beam as beam

from voxelbeam import storage
from voxelbeam.pipelines.index.steps import assembled, headers_by_series
from voxelbeam.pipelines.index.store import Store, write_packed
from voxelbeam.pipelines.index.tasks import Task, tasks_path
from voxelbeam.transforms.beam.spreading import SpreadLines
from voxelbeam.transforms.steps.processes import call
from voxelbeam.transforms.steps.wiring import marked_errors

_RESULT_FILES = 16


@dataclass
class IndexSeries(beam.PTransform):
    """From the tasks in the folder `job` to its series, in files below `results`."""

    store: Store
    job: str
    results: str
    channel: str | None

    def expand(self, pipeline: beam.Pipeline) -> beam.PCollection:
        return (
            pipeline
            | "Start" >> beam.Impulse()
            | "Tasks" >> SpreadLines(tasks_path(self.job), Task)
            | "ReadHeaders" >> beam.FlatMap(_read_headers, self.job, self.store, self.channel)
            | "BySeries" >> beam.GroupByKey()
            | "Assemble" >> beam.MapTuple(_assemble)
            | "ByResultFile" >> beam.GroupByKey()
            | "WriteSeries" >> beam.Map(_write, self.results)
        )


def _read_headers(task: Task, job: str, store: Store, channel: str | None) -> list[tuple[str, bytes]]:
    with marked_errors():
        return call(job, headers_by_series, task, store, channel)


def _assemble(key: str, batches: Iterable[bytes]) -> tuple[int, bytes]:
    return zlib.crc32(key.encode()) % _RESULT_FILES, assembled(batches)


def _write(numbered: tuple[int, Iterable[bytes]], results: str) -> None:
    number, lines = numbered
    with marked_errors():
        write_packed(storage.join(results, f"{number}.gz"), lines)
