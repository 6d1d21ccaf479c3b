"""The files at OUT that no manifest names: those of a replaced dataset, and of builds that never finished."""

import json
import re
from collections.abc import Callable
from contextlib import suppress

from voxelbeam import storage
from voxelbeam.errors import StorageError, plural
from voxelbeam.manifest import Manifest, all_shards, current_manifest
from voxelbeam.storage import Entry
from voxelbeam.transforms.work_dir import WORK, WorkDir

_FINGERPRINT = re.compile(r"[0-9a-f]{16}")
_OUR_DATA = re.compile(r"cases\.jsonl|\w+-\d{5,}-of-\d{5,}\.tfrecord|\..+\.partial")


def unfinished_builds(out: str) -> list[WorkDir]:
    """Those that have left files at OUT: killed, failed, or still running."""
    work = storage.join(out, WORK)
    folders = {entry.path.removeprefix(work + "/").partition("/")[0] for entry in storage.walk(work)}
    return [WorkDir(out, name) for name in sorted(folders) if _FINGERPRINT.fullmatch(name)]


def data_files(work_dir: WorkDir) -> list[Entry]:
    """The shards and rows that a build has written, without any file that someone else has put among them."""
    folder = storage.join(work_dir.out, work_dir.data_folder)
    return [
        entry for entry in storage.walk(folder) if _OUR_DATA.fullmatch(entry.path.removeprefix(folder + "/"))
    ]


def obsolete_files(out: str, old: Manifest | None) -> list[str]:
    """The old dataset, and all that unfinished builds left: they began before this commit, so cannot win."""
    files = list(storage.walk(WorkDir(out, "").surveys))
    for work_dir in unfinished_builds(out):
        files += [*storage.walk(work_dir.folder), *data_files(work_dir)]
    return [*_named(old), *(file.path.removeprefix(out + "/") for file in files)]


def delete_surveys(out: str) -> None:
    storage.delete_folder(out, WorkDir(out, "").surveys)


def tidy(work_dir: WorkDir, *, running: bool = False) -> None:
    """Delete what a build has made obsolete, or left behind, and the manifest at OUT does not name.

    A job that is still `running` keeps its runner's files: a worker that starts late installs from them.
    """
    out = work_dir.out
    doomed = {entry.path for entry in data_files(work_dir)}
    own = {entry.path for entry in storage.walk(work_dir.folder)}
    obsolete = storage.snapshot(work_dir.obsolete)
    current, _ = current_manifest(out)
    # Only a winner's list holds: a loser's may name the files of a build that can still win.
    if obsolete and current and current.fingerprint == work_dir.fingerprint:
        doomed |= {storage.join(out, json.loads(line)) for line in obsolete.data.splitlines()}
    storage.delete(out, doomed - own - {storage.join(out, path) for path in _named(current)})
    storage.delete(out, [path for path in own if not (running and path.startswith(work_dir.runner + "/"))])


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


def clear_leftovers(
    out: str, fingerprint: str, announce: Callable[[str], None], *, all_of_them: bool
) -> None:
    """Delete what stopped builds have left beside the dataset of `fingerprint`, and tell of the rest."""
    tidy(WorkDir(out, fingerprint))  # In case its build was killed just after the commit.
    for work_dir in unfinished_builds(out):
        if all_of_them or storage.stat(work_dir.stopped):
            tidy(work_dir)
        elif files := data_files(work_dir):
            announce(
                f"Another build has left {plural(len(files), 'file')} in {out}/{work_dir.data_folder}. "
                "If it is no longer running, this command with --overwrite deletes them."
            )


def _named(manifest: Manifest | None) -> list[str]:
    return [manifest.cases, *(shard.path for shard in all_shards(manifest))] if manifest else []
