"""`cases.jsonl`, joined from the rows that the shards' writers have left."""

import posixpath
from collections.abc import Iterable, Iterator

from voxelbeam import storage
from voxelbeam.storage import Stored
from voxelbeam.threads import in_order
from voxelbeam.transforms.job import Job, split_order

_READ_AT_ONCE = 16
_PIECE_BYTES = 1 << 20


def join_rows(job: Job, shards: Iterable[str]) -> None:
    """Stream the file out. One that an earlier try left stays only if it is the same."""
    path = storage.join(job.out, job.data_folder, "cases.jsonl")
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
