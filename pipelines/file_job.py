"""The one job that maps over files: for DICOM's headers, the pictures in older records, and `verify`'s shards.

Tasks ─ ReadFiles ─ ByKey ─ Gather ─ WriteResults
"""

import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from voxelbeam import storage
from voxelbeam.errors import StorageError
from voxelbeam.json_lines import parse_line, read_lines, read_packed, write_lines, write_packed
from voxelbeam.pipelines.file_cache import JOB, FileCache, results_in, visible_files
from voxelbeam.pipelines.job_folders import job_folder
from voxelbeam.pipelines.run import Run, one_of_each_mount
from voxelbeam.pipelines.watcher import Watcher
from voxelbeam.sources.file_map import CachePaths, FileMap, FileReader, OfFiles, as_json
from voxelbeam.storage import Entry
from voxelbeam.transforms.steps import wiring
from voxelbeam.transforms.steps.processes import call, worker_processes
from voxelbeam.transforms.steps.progress import Tick, tick
from voxelbeam.transforms.steps.wiring import Group, PCollection

T = TypeVar("T", bound=OfFiles)
_FEWEST_HEADERS, _MOST_HEADERS, _TASKS = 256, 2048, 256
_FEWEST_FILES_FOR_PROCESSES = 2000  # With fewer, starting them costs more than it gains.
_RESULT_FILES = 16


@dataclass(frozen=True)
class Task:
    """Either `files` to read, or the `lines` to take from the batch that is `kept` at a path."""

    files: tuple[Entry, ...] = ()
    kept: str = ""
    lines: tuple[int, ...] = ()


@dataclass(frozen=True)
class FileJob:
    """Runs on the runner of `run`, and waits."""

    run: Run
    watcher: Watcher

    def kept_in(self, out: str) -> FileMap:
        """The map for a build at `out`, which keeps its results there."""

        def map_files(reader: FileReader[T], files: Sequence[Entry], caches: Sequence[str] = ()) -> list[T]:
            return self.cached(reader, files, [storage.join(out, _cache_paths(reader).folder), *caches])

        return map_files

    def cached(self, reader: FileReader[T], files: Sequence[Entry], folders: Sequence[str]) -> list[T]:
        """Reads only the files that none of the `folders` has kept, or all to overwrite. The first keeps them."""
        storage.check_utf8(file.path for file in files)
        own, *_ = caches = [FileCache(folder, _cache_paths(reader)) for folder in folders]
        own.clear_leftovers()
        trusted = [] if self.run.overwrite else caches
        # What an index has gathered may be older than what this build has since read for itself.
        for cache in trusted[:1] if own.has_groups() else trusted:
            if (found := cache.groups_of(files, reader.gathered_type)) is not None:
                return found
        tasks = _plan_tasks(reader, files, trusted)
        if not self.run.append:
            own.drop_all_but({task.kept for task in tasks})
        reads = one_of_each_mount(file.path for file in files if file.version)
        with job_folder(own.folder, JOB) as folder:
            lines = self._run(reader, tasks, own, folder, reads)
        own.keep_groups(lines)
        return [parse_line(line, reader.gathered_type) for line in lines]

    def afresh(
        self, reader: FileReader[T], files: Sequence[Entry], folder: str, reads: Sequence[str]
    ) -> list[T]:
        """Reads every file. `folder` is the job's own, and its workers must see the files at `reads`."""
        lines = self._run(reader, _plan_tasks(reader, files, ()), None, folder, reads)
        return [parse_line(line, reader.gathered_type) for line in lines]

    def _run(
        self,
        reader: FileReader[Any],
        tasks: Sequence[Task],
        cache: FileCache | None,
        folder: str,
        reads: Sequence[str],
    ) -> list[bytes]:
        run, unread = self.run, sum(len(task.files) for task in tasks)
        # These would only write the job down.
        if run.beam_flag("template_location") or run.beam_flag("dry_run"):
            run = replace(run, pipeline_options=None)
            if reader.note_if_here:
                self.watcher.announce(reader.note_if_here)
        workers = run.workers_here() or 0
        # Parsing holds the GIL, so threads gain nothing where the files are at hand.
        processes = workers if workers > 1 and unread >= _FEWEST_FILES_FOR_PROCESSES else 0
        self.watcher.counting(reader.title, unread)
        with worker_processes(folder, processes, [__name__, reader.read.__module__]):
            from voxelbeam.pipelines import runners  # It imports Beam, while the processes start.

            write_lines(_tasks_path(folder), Task, tasks)
            runners.run_graph(
                lambda pipeline, channel: (
                    pipeline | wiring.impulse() | MapFiles(reader, cache, folder, channel)
                ),
                run.pipeline_options,
                folder=folder,
                watcher=self.watcher,
                workers=run.workers,
                reads=reads,
            )
        lines = sorted(line for file in visible_files(_results_path(folder)) for line in read_packed(file))
        if not storage.stat(_tasks_path(folder)):  # Some of the results may have gone with it.
            raise StorageError(f"{folder} was deleted while its job ran. Run the same command again.")
        return lines


@wiring.ptransform
def MapFiles(
    start: PCollection, reader: FileReader[Any], cache: FileCache | None, folder: str, channel: str | None
) -> PCollection:
    return (
        start
        | "Tasks" >> wiring.flat_map(_list_tasks, folder)
        | "SpreadTasks" >> wiring.grouped()
        | "ReadFiles" >> wiring.flat_map(_read_files, reader, cache, folder, channel)
        | "ByKey" >> wiring.grouped()
        | "Gather" >> wiring.flat_map(_gather, reader)
        | "ByResultFile" >> wiring.grouped()
        | "WriteResults" >> wiring.flat_map(_write_results, folder)
    )


def _list_tasks(_: object, folder: str) -> Iterable[tuple[int, Task]]:
    return enumerate(read_lines(_tasks_path(folder), Task))


def _read_files(
    tasks: Group, reader: FileReader[Any], cache: FileCache | None, folder: str, channel: str | None
) -> Iterable[tuple[str, bytes]]:
    (task,) = tasks[1]
    return call(folder, _results_by_key, task, reader, cache, channel)


def _results_by_key(
    task: Task, reader: FileReader[Any], cache: FileCache | None, channel: str | None
) -> list[tuple[str, bytes]]:
    """Each key among a task's files, with their results as lines. Those that are read now are kept."""
    keyed = []
    if task.kept:
        lines = results_in(task.kept)
        keyed = [
            (reader.key(parse_line(lines[index], reader.read_type)), lines[index]) for index in task.lines
        ]
    for result in storage.read_each(reader.read, task.files):
        keyed.append((reader.key(result), as_json(result, reader.read_type)))
        tick(channel, Tick.SURVEYED)
    if cache and task.files:
        cache.keep_batch(task.files, [line for _, line in keyed])
    by_key = defaultdict(list)
    for key, line in keyed:
        by_key[key].append(line)
    return [(key, b"\n".join(own)) for key, own in by_key.items()]


def _gather(group: Group, reader: FileReader[Any]) -> Iterator[tuple[int, bytes]]:
    key, batches = group
    gathered = reader.gather(
        parse_line(line, reader.read_type) for batch in batches for line in batch.splitlines()
    )
    yield zlib.crc32(key.encode()) % _RESULT_FILES, as_json(gathered, reader.gathered_type)


def _write_results(group: Group, folder: str) -> None:
    number, lines = group
    write_packed(storage.join(_results_path(folder), f"{number}.gz"), lines)


def _plan_tasks(reader: FileReader[Any], files: Sequence[Entry], caches: Sequence[FileCache]) -> list[Task]:
    """Tasks that give each of the `files` its result once, from the `caches` where they have it."""
    unread, tasks = dict.fromkeys(files), []
    for batch, listed in (batch for cache in caches for batch in cache.batches()):
        if lines := tuple(index for index, file in enumerate(listed) if file in unread):
            tasks.append(Task(kept=batch, lines=lines))
            for index in lines:
                del unread[listed[index]]
    new = tuple(unread)
    size = 1 if reader.reads_whole_files else min(max(len(new) // _TASKS, _FEWEST_HEADERS), _MOST_HEADERS)
    return [*(Task(new[at : at + size]) for at in range(0, len(new), size)), *tasks]


def _cache_paths(reader: FileReader[Any]) -> CachePaths:
    assert reader.cache, "A layout's reader says where its results are kept."
    return reader.cache


def _tasks_path(folder: str) -> str:
    """They would not fit in the job's graph."""
    return storage.join(folder, "tasks.jsonl")


def _results_path(folder: str) -> str:
    return storage.join(folder, "results")
