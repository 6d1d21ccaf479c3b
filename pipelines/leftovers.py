"""The files of builds that never finished, beside a dataset that did."""

from contextlib import suppress

from voxelbeam import storage
from voxelbeam.errors import StorageError, plural
from voxelbeam.pipelines.watcher import Watcher
from voxelbeam.transforms.steps.commit import data_files, tidy, unfinished_builds
from voxelbeam.transforms.work_dir import WorkDir


def mark_stopped(work_dir: WorkDir) -> None:
    """Its shards stay for the same command to carry on from, until another finds its dataset up to date."""
    with suppress(StorageError):  # As on a full disk.
        storage.delete_folder(work_dir.out, work_dir.kept_voxels)
        if data_files(work_dir):
            storage.write(work_dir.stopped, b"")


def was_killed_after_commit(out: str, fingerprint: str) -> bool:
    """A build that has run to its end leaves at most its runner's files."""
    work_dir = WorkDir(out, fingerprint)
    return any(not entry.path.startswith(f"{work_dir.runner}/") for entry in storage.walk(work_dir.folder))


def clear_leftovers(out: str, fingerprint: str, watcher: Watcher, *, all_of_them: bool) -> None:
    """Delete what stopped builds have left beside the dataset of `fingerprint`, and tell of the rest."""
    tidy(WorkDir(out, fingerprint))  # In case its build was killed just after the commit.
    for work_dir in unfinished_builds(out):
        if all_of_them or storage.stat(work_dir.stopped):
            tidy(work_dir)
        elif files := data_files(work_dir):
            watcher.announce(
                f"Another build has left {plural(len(files), 'file')} in {out}/data-{work_dir.fingerprint}. "
                "If it is no longer running, this command with --overwrite deletes them."
            )
