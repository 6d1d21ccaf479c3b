"""A progress bar for each pass, on stderr. Where that is no terminal, each is printed once, at the end."""

from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskID, TimeRemainingColumn

from voxelbeam.cli.options import silence_logs
from voxelbeam.errors import plural, some
from voxelbeam.pipelines.watcher import Watcher
from voxelbeam.transforms.job import Job


class _Bars(Watcher):
    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._bars: dict[str, TaskID] = {}
        self._title, self._total = "Surveying", 0

    def listed(self, job: Job, cases: int) -> None:
        self.counting("Surveying", cases)
        channels = some((channel.name for channel in job.settings.channels), 8)
        self.announce(f"Layout {job.recipe.layout}: {plural(cases, 'case')}{channels and f' of {channels}'}.")

    def counting(self, title: str, total: int) -> None:
        self._title, self._total = title, total

    def advanced(self, surveyed: int, faulty: int, written: int) -> None:
        # Ticks from a bucket come late, but nothing is written until all is surveyed.
        self._show(self._title, self._total if written else surveyed + faulty, self._total)
        if written:
            self._show("Writing", written, max(self._total - faulty, 1))

    def finished(self) -> None:
        for task in self._progress.tasks:
            self._progress.update(task.id, completed=task.total)

    def announce(self, message: str) -> None:
        self._progress.console.print(message, markup=False, highlight=False, emoji=False, soft_wrap=True)

    def _show(self, title: str, done: int, total: int) -> None:
        if title not in self._bars:
            self._progress.start()
            self._bars[title] = self._progress.add_task(title, total=total)
        self._progress.update(self._bars[title], completed=min(done, total), total=total)


@contextmanager
def progress_bars() -> Iterator[Watcher]:
    silence_logs()
    columns = (
        "{task.description}",
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(elapsed_when_finished=True),
    )
    progress = Progress(*columns, console=Console(stderr=True), refresh_per_second=4, redirect_stdout=False)
    try:
        yield _Bars(progress)
    finally:
        if progress.live.is_started:
            progress.stop()
