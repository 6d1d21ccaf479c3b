"""What the first pass made of a case's voxels, kept under OUT for the second: resampled arrays, or tiles.

It only saves time. Where a file is missing or damaged, the second pass reads the sources again.
"""

import json
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

import numpy as np
import xxhash

from voxelbeam import storage
from voxelbeam.errors import StorageError
from voxelbeam.transforms.case import Case
from voxelbeam.transforms.job import Job
from voxelbeam.transforms.kinds import CaseTask, check_unchanged
from voxelbeam.transforms.scan import memory
from voxelbeam.transforms.scan.reader import open_volume
from voxelbeam.transforms.scan.volume import Voxels
from voxelbeam.transforms.voxels.arrays import Array, bytes_of

_FEWEST_BYTES = 1 << 20
_FREE_CASES = 32
_FREE_SHARE = 0.05


def has_room_for(size: int, job: Job) -> bool:
    """Whether so many bytes of plain voxels are worth a file, and OUT is on a disk with room to spare."""
    if size < _FEWEST_BYTES or not job.kept_voxels:
        return False
    try:
        disk = shutil.disk_usage(job.out)
    except OSError:
        return False
    return disk.free > max(_FREE_CASES * size, _FREE_SHARE * disk.total)


def keep(case: Case, digest: str, arrays: Sequence[Array], job: Job) -> None:
    """Write contiguous arrays, if the job keeps any. `digest` is that of the voxels that they come from."""
    if job.kept_voxels:
        header = json.dumps([_checksum(arrays), [(array.shape, array.dtype.str) for array in arrays]])
        with suppress(OSError, StorageError):
            chunks = [memoryview(f"{header}\n".encode()), *map(bytes_of, arrays)]
            storage.create(_path(case, digest, job.kept_voxels), chunks)


@contextmanager
def kept_or_read_again(task: CaseTask, job: Job) -> Iterator[list[Array] | Voxels]:
    """The arrays that the first pass kept, or else the very voxels that it measured."""
    case = task.case
    try:
        if file := find(case, task.digest, job):
            with memory.reserved(case.place, file.size):
                if kept := _take(file, job):
                    yield kept
                    return
        with ExitStack() as room:
            volume = memory.alone_if_refused(
                lambda alone: room.enter_context(open_volume(case, job.settings, alone))
            )
            check_unchanged(task, volume.voxels.digest())
            yield volume.voxels
    except memory.TooLarge as error:  # The plan counts on this case, so it is too late to skip it.
        raise StorageError(f"Memory ran out in the second pass. {memory.FEWER_AT_ONCE} {error}") from None


def find(case: Case, digest: str, job: Job) -> storage.Entry | None:
    return storage.stat(_path(case, digest, job.kept_voxels)) if job.kept_voxels else None


def _take(file: storage.Entry, job: Job) -> list[Array] | None:
    """The kept arrays, if they are whole. Their file is deleted, to make room for the shard."""
    try:
        with storage.open(file) as stream:
            checksum, forms = json.loads(stream.readline(1 << 20))
            arrays = [np.empty(shape, dtype) for shape, dtype in forms]
            for array in arrays:
                stream.readinto(bytes_of(array))  # type: ignore[attr-defined]
    except (OSError, StorageError, ValueError, TypeError, MemoryError):
        return None
    finally:
        storage.delete(job.out, [file.path])
    return arrays if _checksum(arrays) == checksum else None


def _checksum(arrays: Sequence[Array]) -> str:
    checksum = xxhash.xxh3_64()
    for array in arrays:
        checksum.update(f"{array.shape}{array.dtype.str}".encode())
        checksum.update(bytes_of(array))
    return checksum.hexdigest()


def _path(case: Case, digest: str, folder: str) -> str:
    return storage.join(folder, xxhash.xxh3_128_hexdigest(f"{digest} {case.case_id}".encode()))
