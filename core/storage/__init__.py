"""All file access, for local paths and `gs://`. A path is a plain string, and never a pattern."""

import functools
import os
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import BinaryIO, TypeVar

from voxelbeam.errors import BadFile, UsageError
from voxelbeam.storage.access import Access, accessing
from voxelbeam.storage.backend import Backend, Buffer, Entry, Snapshot, Stored
from voxelbeam.threads import in_order

__all__ = ["Access", "Buffer", "Entry", "Snapshot", "Stored", "accessing"]

Path = str | os.PathLike[str]
"""As a user gives it. `resolve` makes the plain string."""
_REQUESTS_AT_ONCE = 8
T = TypeVar("T")


def is_remote(path: str) -> bool:
    return path.startswith("gs://")


def is_partial(path: str) -> bool:
    """Whether it is a local file that was still being written when its writer was killed."""
    return bool(re.fullmatch(r"\..*\.[0-9a-f]{12}\.partial", posixpath.basename(path), re.DOTALL))


def join(folder: str, *names: str) -> str:
    return posixpath.join(folder, *names)


def common_folder(paths: Iterable[str]) -> str:
    """The deepest folder that holds all these files."""
    # Not os.path.commonpath, which would make gs:// into gs:/.
    folders = {path.rpartition("/")[0] for path in paths}
    return "/".join(os.path.commonprefix([folder.split("/") for folder in folders]))  # noqa: RUF071


def check_utf8(paths: Iterable[str]) -> None:
    """Raise `BadFile` for the first of `paths` that could not be written down as UTF-8."""
    for path in paths:
        try:
            path.encode()
        except UnicodeEncodeError:
            raise BadFile(ascii(path), "Its name is not valid UTF-8.", "Rename it.") from None


def resolve(path: object) -> str:
    """The one spelling of a path as the user gave it: absolute, without links or a trailing slash."""
    text = str(path)
    # `pathlib` turns gs://bucket into gs:/bucket, which must not become a local folder.
    if not text or (("://" in text or text.startswith("gs:/")) and not is_remote(text)):
        raise UsageError(f"{text!r} is not a path that voxelbeam reads. Give a local path or gs://bucket/….")
    return _backend(text).resolve(text)


def walk(root: str, skip: Callable[[str], bool] = lambda name: False) -> Iterator[Entry]:
    """Every file at or below `root`, in no fixed order, but for files and folders whose name is skipped."""
    return _backend(root).walk(root, skip)


def stat(path: str) -> Entry | None:
    return _backend(path).stat(path)


def open(file: str | Entry) -> BinaryIO:
    """A seekable reader. Given an `Entry`, it refuses a file that has changed since it was listed."""
    path, listed = (file, None) if isinstance(file, str) else (file.path, file)
    return _backend(path).open(path, listed)


def read(file: str | Entry) -> bytes:
    with open(file) as stream:
        return stream.read()


def read_range(entry: Entry, start: int, stop: int) -> bytes:
    """The bytes from `start` up to `stop`, or to the file's end, in one request and with no read-ahead."""
    stop = min(stop, entry.size)
    return _backend(entry.path).read_range(entry, min(start, stop), stop)


def read_each(read: Callable[[Entry], T], files: Sequence[Entry]) -> Iterator[T]:
    """`read` of each of many small `files`, in order. In a bucket that is mostly waiting, so a few run ahead."""
    in_bucket = len(files) > 1 and is_remote(files[0].path)
    return in_order(read, files, _REQUESTS_AT_ONCE if in_bucket else 1)


def snapshot(path: str) -> Snapshot | None:
    """A small file's bytes, with the token that `swap` needs."""
    return _backend(path).snapshot(path)


def checksum(path: str) -> Stored | None:
    return _backend(path).checksum(path)


def create(path: str, chunks: Iterable[Buffer]) -> Stored:
    """Stream out a file that appears whole or not at all, and is never replaced.

    If another writer gets there first, the result describes that writer's file. A chunk's memory may be
    reused as soon as the next one is asked for.
    """
    return _backend(path).create(path, chunks)


def write(path: str, data: bytes) -> None:
    """Put a whole file in place at once, over any that is there."""
    _backend(path).write(path, data)


def swap(path: str, data: bytes, expected: str | None) -> bool:
    """Write `path` only if its snapshot token is still `expected`, where None stands for no file."""
    return _backend(path).swap(path, data, expected)


def flush(paths: Iterable[str]) -> None:
    """Return once these files would outlast a power cut."""
    for path in paths:
        _backend(path).flush(path)


def delete(root: str, paths: Iterable[str]) -> None:
    """Delete files below `root`, and the folders that this empties. A missing file is no error."""
    _backend(root).delete(root, list(paths))


def delete_folder(root: str, folder: str) -> None:
    """`delete` every file in `folder`, which is `root` or lies below it."""
    delete(root, [entry.path for entry in walk(folder)])


def _backend(path: str) -> Backend:
    return _gcs() if is_remote(path) else _local()


@functools.cache
def _local() -> Backend:
    from voxelbeam.storage.local import LocalStorage

    return LocalStorage()


@functools.cache
def _gcs() -> Backend:
    from voxelbeam.storage.gcs import GcsStorage

    return GcsStorage()


os.register_at_fork(after_in_child=_gcs.cache_clear)  # A child must not share its parent's connections.
