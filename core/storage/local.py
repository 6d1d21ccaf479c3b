"""Storage on a POSIX file system."""

import errno
import fcntl
import hashlib
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from stat import S_ISDIR, S_ISREG
from typing import BinaryIO

import google_crc32c

from voxelbeam.errors import BadFile, MissingFile, StorageError
from voxelbeam.storage.backend import Buffer, Entry, Snapshot, Stored, changed

_REMEDIES = {
    errno.ENOSPC: "Free some space and run the same command again: it carries on.",
    errno.EDQUOT: "Free some space and run the same command again: it carries on.",
    errno.EACCES: "Change its permissions, or choose another path.",
    errno.EPERM: "Change its permissions, or choose another path.",
    errno.EROFS: "Choose a path that is writable.",
    errno.ENOTDIR: "A file stands where a folder is needed. Choose another path.",
    errno.EEXIST: "A file stands where a folder is needed. Choose another path.",
    errno.ELOOP: "This is a symlink loop. Remove the link.",
}


class LocalStorage:
    def resolve(self, path: str) -> str:
        return os.path.realpath(os.path.expanduser(path))

    def walk(self, root: str, skip: Callable[[str], bool]) -> Iterator[Entry]:
        pending: list[tuple[str, frozenset[tuple[int, int]]]] = [(root, frozenset())]
        while pending:
            path, ancestors = pending.pop()
            status = _status(path)
            if status is None:
                if os.path.islink(path):
                    yield Entry(path, 0, "")
            elif S_ISREG(status.st_mode):
                yield _entry(path, status)
            elif S_ISDIR(status.st_mode):
                identity = (status.st_dev, status.st_ino)
                if identity in ancestors:
                    raise StorageError(f"Cannot list {path}. {_REMEDIES[errno.ELOOP]}")
                with _explained("list", path), suppress(FileNotFoundError):
                    names = [name for name in os.listdir(path) if not skip(name)]
                    pending += [(os.path.join(path, name), ancestors | {identity}) for name in names]

    def stat(self, path: str) -> Entry | None:
        status = _status(path)
        return _entry(path, status) if status and S_ISREG(status.st_mode) else None

    def open(self, path: str, listed: Entry | None) -> BinaryIO:
        if listed and not listed.version:
            raise BadFile(path, "This is a broken link.", "Point it at the file, or put the file here.")
        if listed and self.stat(path) != listed:
            raise changed(path)
        with _explained("read", path):
            return open(path, "rb")

    def read_range(self, entry: Entry, start: int, stop: int) -> bytes:
        with self.open(entry.path, entry) as stream, _explained("read", entry.path):
            stream.seek(start)
            return stream.read(stop - start)

    def snapshot(self, path: str) -> Snapshot | None:
        if self.stat(path):
            with suppress(MissingFile), _explained("read", path), open(path, "rb") as stream:
                data = stream.read()
                return Snapshot(data, hashlib.sha256(data).hexdigest())
        return None

    def checksum(self, path: str) -> Stored | None:
        if not self.stat(path):
            return None
        with _explained("read", path), open(path, "rb") as stream:
            return Stored.of_stream(stream, 1 << 20)

    def create(self, path: str, chunks: Iterable[Buffer]) -> Stored:
        with _staged(path, chunks) as (partial, stored), _locked(path):
            if not os.path.exists(path):
                os.rename(partial, path)
                return stored
        return self.checksum(path) or stored

    def write(self, path: str, data: bytes) -> None:
        with _staged(path, [data]) as (partial, _):
            os.replace(partial, path)

    def swap(self, path: str, data: bytes, expected: str | None) -> bool:
        with _staged(path, [data]) as (partial, _), _locked(path):
            current = self.snapshot(path)
            if (current and current.token) != expected:
                return False
            self.flush(partial)
            os.replace(partial, path)
            self.flush(os.path.dirname(path))
            return True

    def flush(self, path: str) -> None:
        with _explained("write", path), _descriptor(path) as descriptor:
            os.fsync(descriptor)

    def delete(self, root: str, paths: list[str]) -> None:
        for path in paths:
            with _explained("delete", path), suppress(FileNotFoundError):
                os.unlink(path)
        for folder in {os.path.dirname(path) for path in paths}:
            with suppress(OSError):  # Not empty: it holds someone else's files.
                while folder.startswith(root + "/"):
                    os.rmdir(folder)
                    folder = os.path.dirname(folder)


def _entry(path: str, status: os.stat_result) -> Entry:
    return Entry(path, status.st_size, str(status.st_mtime_ns))


def _status(path: str) -> os.stat_result | None:
    with _explained("read", path), suppress(FileNotFoundError, NotADirectoryError):
        return os.stat(path)
    return None


@contextmanager
def _explained(action: str, path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        kind = MissingFile if error.errno == errno.ENOENT and action == "read" else StorageError
        remedy = _REMEDIES.get(error.errno or 0, "")
        raise kind(f"Cannot {action} {path}: {error.strerror or error}. {remedy}".rstrip()) from error


@contextmanager
def _staged(path: str, chunks: Iterable[Buffer]) -> Iterator[tuple[str, Stored]]:
    """Write beside `path` under a hidden name, which is gone again on exit."""
    folder, name = os.path.split(path)
    partial = os.path.join(folder, f".{name[:40]}.{os.urandom(6).hex()}.partial")
    size = crc = 0
    try:
        with _explained("write", path):
            with _new_file(partial) as stream:
                for chunk in chunks:
                    size, crc = size + stream.write(chunk), google_crc32c.extend(crc, chunk)
            yield partial, Stored(size, crc)
    finally:
        with suppress(OSError):
            os.unlink(partial)


def _new_file(path: str, tries: int = 5) -> BinaryIO:
    """Make its folders too. Another build's `delete` may take them away again while they are empty."""
    try:
        os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
        return open(path, "xb")
    except (FileNotFoundError, FileExistsError):
        if tries == 1:
            raise
        return _new_file(path, tries - 1)


@contextmanager
def _descriptor(path: str) -> Iterator[int]:
    descriptor = os.open(path or ".", os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextmanager
def _locked(path: str) -> Iterator[None]:
    """Lock the folder itself: that leaves no file behind, and ends when the process is killed."""
    with _descriptor(os.path.dirname(path)) as descriptor:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
