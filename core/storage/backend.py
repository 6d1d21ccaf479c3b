"""What a kind of storage provides. `voxelbeam.storage` documents each operation."""

import functools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import BinaryIO, Protocol

import google_crc32c

from voxelbeam.errors import StorageError

Buffer = bytes | memoryview


@dataclass(frozen=True, slots=True)
class Entry:
    """A listed file. `version` is its generation or modification time; a broken link has none."""

    path: str
    size: int
    version: str


@dataclass(frozen=True, slots=True)
class Stored:
    size: int
    crc32c: int

    @classmethod
    def of(cls, chunks: Iterable[Buffer]) -> "Stored":
        """The size and checksum of a file that holds these `chunks`."""
        return functools.reduce(cls.extended, chunks, cls(0, 0))

    @classmethod
    def of_stream(cls, stream: BinaryIO, chunk_bytes: int = 1 << 22) -> "Stored":
        return cls.of(iter(lambda: stream.read(chunk_bytes), b""))

    def extended(self, chunk: Buffer) -> "Stored":
        return Stored(self.size + len(chunk), google_crc32c.extend(self.crc32c, chunk))


@dataclass(frozen=True, slots=True)
class Snapshot:
    data: bytes
    token: str


def changed(path: str) -> StorageError:
    return StorageError(f"{path} changed while the build ran. Run the same command again.")


class Backend(Protocol):
    """Every failure is a `StorageError`, or a `BadFile` where one source file alone is to blame."""

    def resolve(self, path: str) -> str: ...
    def walk(self, root: str, skip: Callable[[str], bool]) -> Iterator[Entry]: ...
    def stat(self, path: str) -> Entry | None: ...
    def open(self, path: str, listed: Entry | None) -> BinaryIO: ...
    def read_range(self, entry: Entry, start: int, stop: int) -> bytes: ...
    def snapshot(self, path: str) -> Snapshot | None: ...
    def checksum(self, path: str) -> Stored | None: ...
    def create(self, path: str, chunks: Iterable[Buffer]) -> Stored: ...
    def write(self, path: str, data: bytes) -> None: ...
    def swap(self, path: str, data: bytes, expected: str | None) -> bool: ...
    def flush(self, path: str) -> None: ...
    def delete(self, root: str, paths: list[str]) -> None: ...
