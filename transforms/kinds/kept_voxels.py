"""Voxels that were costly to make, kept on the local disk from the first pass for the second.

They only save time. Where a file is missing or damaged, the second pass reads the sources again.
"""

import json
import shutil
from contextlib import suppress

import numpy as np
import xxhash

from voxelbeam import storage
from voxelbeam.errors import StorageError
from voxelbeam.geometry import triple
from voxelbeam.transforms.case import Case
from voxelbeam.transforms.job import Job
from voxelbeam.transforms.scan.volume import Voxels
from voxelbeam.transforms.voxels.arrays import bytes_of

_FEWEST_BYTES = 1 << 20
_FREE_CASES = 32
_FREE_SHARE = 0.05


def keep(case: Case, digest: str, voxels: Voxels, job: Job) -> None:
    """Write the voxels, if the job keeps any, they are worth a file, and the disk has room to spare."""
    arrays = [*voxels.channels, *([] if voxels.label is None else [voxels.label])]
    size = sum(array.nbytes for array in arrays)
    if not job.kept_voxels or size < _FEWEST_BYTES:
        return
    header = [voxels.shape, [array.dtype.name for array in arrays], len(voxels.channels)]
    with suppress(OSError, StorageError):
        disk = shutil.disk_usage(job.out)
        if disk.free > max(_FREE_CASES * size, _FREE_SHARE * disk.total):
            chunks = [memoryview(json.dumps(header).encode() + b"\n"), *map(bytes_of, arrays)]
            storage.create(_path(case, digest, job.kept_voxels), chunks)


def size_of(case: Case, digest: str, job: Job) -> int:
    """The bytes that are kept for a case, or 0."""
    entry = storage.stat(_path(case, digest, job.kept_voxels)) if job.kept_voxels else None
    return entry.size if entry else 0


def take(case: Case, digest: str, job: Job) -> Voxels | None:
    """The kept voxels, if they have this digest. Their file is deleted, to make room for the shard."""
    if not job.kept_voxels:
        return None
    path = _path(case, digest, job.kept_voxels)
    try:
        with storage.open(path) as stream:
            shape, dtypes, channels = json.loads(stream.readline(1 << 20))
            arrays = [np.empty(shape, dtype) for dtype in dtypes]
            for array in arrays:
                stream.readinto(bytes_of(array))  # type: ignore[attr-defined]
        voxels = Voxels(triple(shape), arrays[:channels], arrays[channels] if arrays[channels:] else None)
    except (OSError, StorageError, ValueError, TypeError, MemoryError):
        return None
    finally:
        storage.delete(job.out, [path])
    return voxels if voxels.digest() == digest else None


def _path(case: Case, digest: str, folder: str) -> str:
    return storage.join(folder, xxhash.xxh3_128_hexdigest(f"{digest} {case.case_id}".encode()))
