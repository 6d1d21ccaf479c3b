"""Listing the cases inside record files: a job of its own, since each file must be read whole.

files ─ Spread ─ ListCases, which keeps each file's cases, so that a later run reads only new files
"""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from voxelbeam import storage
from voxelbeam.pipelines.listing_job import job_folder, run_listing, with_result
from voxelbeam.storage import Entry
from voxelbeam.transforms.case import Case
from voxelbeam.transforms.steps.progress import Tick, tick
from voxelbeam.transforms.steps.wiring import marked_errors
from voxelbeam.transforms.work_dir import read_lines, write_lines

if TYPE_CHECKING:
    from voxelbeam.pipelines.execution import Run
    from voxelbeam.pipelines.watcher import Watcher

CasesIn = Callable[[Entry], Iterable[Case]]
"""The cases in one file. It is a module's own function, so that workers can import it."""
RecordIndex = Callable[[CasesIn, Sequence[Entry]], Iterable[Case]]
"""The cases in all the files, in their order."""


def list_here(cases_in: CasesIn, files: Sequence[Entry]) -> Iterable[Case]:
    """A `RecordIndex` that runs in this process and keeps nothing."""
    return (case for file in files for case in cases_in(file))


@dataclass(frozen=True)
class RecordIndexer:
    """A `RecordIndex` that runs on the runner of `run`, and keeps its results in the dataset at `out`."""

    out: str
    run: "Run"
    watcher: "Watcher"

    def __call__(self, cases_in: CasesIn, files: Sequence[Entry]) -> Iterator[Case]:
        folder = storage.join(self.out, ".records")
        kept = {entry.path for entry in storage.walk(folder, lambda name: name.startswith("."))}
        if unread := [file for file in files if _kept_at(folder, file) not in kept]:
            self._run_job(cases_in, unread, folder)
        paths = [_kept_at(folder, file) for file in files]
        if not self.run.append:
            storage.delete(folder, kept.difference(paths))
        return (case for path in paths for case in read_lines(path, Case))

    def _run_job(self, cases_in: CasesIn, files: Sequence[Entry], folder: str) -> None:
        import apache_beam as beam

        from voxelbeam.transforms.beam.spreading import SpreadLines

        self.watcher.counting("Listing", len(files))
        with job_folder(folder) as job:
            listed = storage.join(job, "files.jsonl")
            write_lines(listed, Entry, files)

            def graph(pipeline: Any, channel: str | None) -> Any:
                return (
                    pipeline
                    | "Start" >> beam.Impulse()
                    | "Files" >> SpreadLines(listed, Entry)
                    | "ListCases" >> beam.Map(_keep_cases, cases_in, folder, channel)
                )

            run_listing(graph, job, files, with_result(self.run), self.watcher)


def _kept_at(folder: str, file: Entry) -> str:
    name = hashlib.sha256(repr((file.path, file.size, file.version)).encode()).hexdigest()[:32]
    return storage.join(folder, f"{name}.jsonl")


def _keep_cases(file: Entry, cases_in: CasesIn, folder: str, channel: str | None) -> None:
    with marked_errors():
        write_lines(_kept_at(folder, file), Case, cases_in(file))
        tick(channel, Tick.SURVEYED)
