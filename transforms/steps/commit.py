"""Commit: join the writers' rows, put the manifest in place, and only then delete what nothing names any more."""

import posixpath
from collections.abc import Iterable, Iterator, Mapping

from voxelbeam import storage
from voxelbeam.errors import DataError, StorageError, some
from voxelbeam.json_lines import write_lines
from voxelbeam.manifest import MANIFEST, Manifest, all_shards, current_manifest, parse_manifest
from voxelbeam.storage import Stored
from voxelbeam.threads import in_order
from voxelbeam.transforms.case import split_order
from voxelbeam.transforms.job import Job
from voxelbeam.transforms.leftovers import data_files, delete_surveys, obsolete_files, tidy
from voxelbeam.transforms.steps import wiring
from voxelbeam.transforms.steps.wiring import PCollection

_READ_AT_ONCE = 16
_PIECE_BYTES = 1 << 20


@wiring.ptransform
def Commit(written: PCollection, job: Job) -> PCollection:
    """Runs once, when every shard is written."""
    once = written.pipeline | "Once" >> wiring.impulse()
    return once | "Publish" >> wiring.flat_map(_commit, job, wiring.as_dict(written))


def _commit(_: object, job: Job, written: Mapping[str, Stored]) -> None:
    commit(job, written)


def lost_race(out: str) -> DataError:
    return DataError(
        f"Another build finished first at {out}, and its dataset stands. "
        "Run this command again, with --overwrite or --append, or choose another --out."
    )


def commit(job: Job, written: Mapping[str, Stored]) -> None:
    """Safe to repeat: finding its own manifest is success."""
    work_dir = job.work_dir
    current, token = current_manifest(job.out)
    if current and current.fingerprint == job.fingerprint:
        _check_matching(job, current, written)
        if not storage.stat(storage.join(job.out, current.cases)):
            _join_rows(job, written)
        delete_surveys(job.out)
    elif job.only_if_changed and token == job.replaces and not written:
        delete_surveys(job.out)  # The plan has found every case as it was.
    elif token != job.replaces or not _publish(job, written, current):
        tidy(work_dir, running=True)  # The launcher may not be there to do it.
        raise lost_race(job.out)
    tidy(work_dir, running=True)


def _publish(job: Job, written: Mapping[str, Stored], old: Manifest | None) -> bool:
    """Whether this build's manifest is now the one at OUT, by this call or by a twin of it."""
    work_dir = job.work_dir
    try:
        manifest = _completed(parse_manifest(storage.read(work_dir.draft), work_dir.draft), written)
        _join_rows(job, written)
        _check_present(job, [*written, manifest.cases])
        if old:  # The old dataset is about to go, so the new one must outlast a power cut.
            storage.flush(storage.join(job.out, path) for path in [*written, manifest.cases])
        write_lines(work_dir.obsolete, str, obsolete_files(job.out, old))
        document = manifest.model_dump_json(indent=1).encode() + b"\n"
        if storage.swap(storage.join(job.out, MANIFEST), document, job.replaces):
            return True
    except StorageError:
        if current_manifest(job.out)[1] == job.replaces:  # Else a winner has deleted these files.
            raise
    winner, _ = current_manifest(job.out)
    return winner is not None and winner.fingerprint == job.fingerprint


def _join_rows(job: Job, shards: Iterable[str]) -> None:
    """Stream `cases.jsonl` out. One that an earlier try left stays only if it is the same."""
    path = storage.join(job.out, job.work_dir.data_folder, "cases.jsonl")
    ordered = sorted(
        shards, key=lambda shard: (split_order(posixpath.basename(shard).partition("-")[0]), shard)
    )
    joined = Stored(0, 0)

    def counted() -> Iterator[bytes]:
        nonlocal joined
        for piece in _pieces(job, ordered):
            joined = joined.extended(piece)
            yield piece

    if storage.create(path, counted()) != joined:
        storage.delete(job.out, [path])
        storage.create(path, _pieces(job, ordered))


def _pieces(job: Job, shards: list[str]) -> Iterator[bytes]:
    work_dir = job.work_dir
    if job.append:
        with storage.open(work_dir.earlier_rows) as stream:
            yield from iter(lambda: stream.read(_PIECE_BYTES), b"")
    # Thousands of small files in a bucket are read side by side; a disk's few large ones need no more memory.
    at_once = _READ_AT_ONCE if storage.is_remote(job.out) else 1
    yield from in_order(storage.read, map(work_dir.rows_of, shards), at_once)


def _completed(draft: Manifest, written: Mapping[str, Stored]) -> Manifest:
    splits = {}
    for name, split in draft.splits.items():
        shards = tuple(
            shard.model_copy(update={"bytes": stored.size, "crc32c": stored.crc32c})
            if (stored := written.get(shard.path))
            else shard
            for shard in split.shards
        )
        splits[name] = split.model_copy(update={"shards": shards})
    return draft.model_copy(update={"splits": splits})


def _check_present(job: Job, paths: Iterable[str]) -> None:
    present = {entry.path for entry in data_files(job.work_dir)}
    if missing := [path for path in paths if storage.join(job.out, path) not in present]:
        raise StorageError(f"Files vanished from {job.out} during the build: {some(missing)}. Run it again.")


def _check_matching(job: Job, manifest: Manifest, written: Mapping[str, Stored]) -> None:
    """For a build that has filled the gaps in a finished dataset, and kept the shards that were there."""
    promised = {shard.path: Stored(shard.bytes, shard.crc32c) for shard in all_shards(manifest)}
    if wrong := [path for path, stored in written.items() if promised.get(path) != stored]:
        raise DataError(
            f"These shards of {job.out} do not match its manifest: {some(wrong)}. Delete them and run again. "
            f"If that does not help, other library versions built it: delete the whole of {job.out} first."
        )
