"""Running the index job, when what is kept does not already cover the files."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

from voxelbeam import storage
from voxelbeam.pipelines.execution import Run, workers_here
from voxelbeam.pipelines.index import steps
from voxelbeam.pipelines.index.store import SERIES, Store, read_packed
from voxelbeam.pipelines.index.tasks import Task, plan_tasks, tasks_path
from voxelbeam.pipelines.listing_job import job_folder, run_listing, with_result
from voxelbeam.pipelines.watcher import Watcher
from voxelbeam.storage import Entry, check_utf8
from voxelbeam.transforms.formats.dicom.series import Series
from voxelbeam.transforms.steps.processes import worker_processes
from voxelbeam.transforms.work_dir import write_lines

_FEWEST_FILES_FOR_PROCESSES = 2000  # With fewer, starting them costs more than it gains.


@dataclass(frozen=True)
class Indexer:
    """Sorts files into DICOM series on the runner of `run`, and keeps their headers in `folder`."""

    folder: str
    run: Run
    watcher: Watcher

    def __call__(self, files: Sequence[Entry], other_folders: Sequence[str] = ()) -> list[Series]:
        """Every series among `files`. What is kept in `other_folders` is used too, and left as it is."""

        check_utf8(file.path for file in files)
        stores = [Store(folder) for folder in (self.folder, *other_folders)]
        store, listed = stores[0], set(files)
        for kept in stores:
            if (found := _covering(kept.series(), listed)) is not None:
                return found
        tasks = plan_tasks(files, [batch for kept in stores for batch in kept.batches])
        if not self.run.append:
            used = {task.kept for task in tasks}
            storage.delete(self.folder, [batch.path for batch in store.batches if batch.path not in used])
        lines = self._run_job(tasks, files)
        store.keep_series(lines)
        return [SERIES.validate_json(line) for line in lines]

    def _run_job(self, tasks: Sequence[Task], files: Sequence[Entry]) -> list[bytes]:
        run, unread = with_result(self.run), sum(len(task.files) for task in tasks)
        if run is not self.run:
            self.watcher.announce(
                "Reading DICOM headers on this machine. For many, run voxelbeam index first."
            )
        workers = workers_here(run) or 0
        # Parsing holds the GIL, so threads gain nothing where the files are at hand.
        needs_processes = workers > 1 and unread >= _FEWEST_FILES_FOR_PROCESSES
        self.watcher.counting("Indexing", unread)
        with (
            job_folder(self.folder) as job,
            worker_processes(job, workers, [steps.__name__]) if needs_processes else nullcontext(),
        ):
            from voxelbeam.pipelines.index.graph import IndexSeries  # While the processes start.

            write_lines(tasks_path(job), Task, tasks)
            results = storage.join(job, "series")

            def graph(pipeline: Any, channel: str | None) -> Any:
                return pipeline | IndexSeries(Store(self.folder), job, results, channel)

            run_listing(graph, job, files, run, self.watcher)
            written = storage.walk(results, lambda name: name.startswith("."))
            return sorted(line for result in written for line in read_packed(result))


def _covering(kept: list[Series], files: set[Entry]) -> list[Series] | None:
    """Those of the `kept` series that are made of exactly the `files`, if any are."""
    found, covered = [], set()
    for series in kept:
        own = set(series.files)
        if own <= files:
            found.append(series)
            covered |= own
    return found if covered == files else None
