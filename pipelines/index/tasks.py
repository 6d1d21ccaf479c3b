"""Which headers an index job must read, and which it finds kept."""

from collections.abc import Sequence
from dataclasses import dataclass

from voxelbeam import storage
from voxelbeam.pipelines.index.store import files_of_batch
from voxelbeam.storage import Entry

_FEWEST_FILES, _MOST_FILES, _TASKS = 256, 2048, 256


@dataclass(frozen=True)
class Task:
    """Either `files` to read, or the `lines` to take from the batch that is `kept` at a path."""

    files: tuple[Entry, ...] = ()
    kept: str = ""
    lines: tuple[int, ...] = ()


def plan_tasks(files: Sequence[Entry], batches: Sequence[Entry]) -> list[Task]:
    """Tasks that give each of the `files` its header once, from the kept `batches` where they have it."""
    unread, tasks = dict.fromkeys(files), []
    for batch, listed in zip(batches, storage.read_each(files_of_batch, batches), strict=True):
        if lines := tuple(index for index, file in enumerate(listed) if file in unread):
            tasks.append(Task(kept=batch.path, lines=lines))
            for index in lines:
                del unread[listed[index]]
    new = tuple(unread)
    size = min(max(len(new) // _TASKS, _FEWEST_FILES), _MOST_FILES)
    return [*(Task(new[at : at + size]) for at in range(0, len(new), size)), *tasks]


def tasks_path(job: str) -> str:
    """Where the job in the folder `job` finds its tasks, which would not fit in its graph."""
    return storage.join(job, "tasks.jsonl")
