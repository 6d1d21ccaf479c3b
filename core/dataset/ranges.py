"""Ranges of a shard's bytes: from a local file, from a bucket, or from a record in memory."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import BinaryIO, ClassVar, Protocol

from voxelbeam import storage
from voxelbeam.records import Span
from voxelbeam.storage import Buffer
from voxelbeam.threads import in_order

_REQUESTS_AT_ONCE = 16


class Ranges(Protocol):
    least_gap: ClassVar[int]
    """Fewer unwanted bytes than this are cheaper to read than to skip."""
    piece_bytes: ClassVar[int]
    """About the most to read at once."""

    def read(self, offset: int, size: int) -> Buffer:
        """Fewer bytes than `size` only at the end of the file."""

    def read_each(self, spans: Sequence[Span]) -> Iterator[Buffer]:
        """In order. A buffer may be reused as soon as the next is asked for."""


@dataclass(frozen=True)
class FileRanges:
    """Reads and does not map, since a process dies if a mapped file is cut short, as `cp` does to its target."""

    stream: BinaryIO
    least_gap: ClassVar[int] = 8 << 10
    piece_bytes: ClassVar[int] = 256 << 10  # Stays in the processor's cache until its rows are copied out.

    def read(self, offset: int, size: int) -> Buffer:
        self.stream.seek(offset)
        return self.stream.read(size)

    def read_each(self, spans: Sequence[Span]) -> Iterator[Buffer]:
        buffer = memoryview(bytearray(max(span.size for span in spans)))
        for span in spans:
            self.stream.seek(span.start)
            yield buffer[: self.stream.readinto(buffer[: span.size])]  # type: ignore[attr-defined]


@dataclass(frozen=True)
class BucketRanges:
    """One request for each range, and all of one generation of the object."""

    entry: storage.Entry
    least_gap: ClassVar[int] = 512 << 10
    piece_bytes: ClassVar[int] = 4 << 20

    def read(self, offset: int, size: int) -> Buffer:
        return storage.read_range(self.entry, offset, offset + size)

    def read_each(self, spans: Sequence[Span]) -> Iterator[Buffer]:
        return in_order(lambda span: self.read(*span), spans, _REQUESTS_AT_ONCE)


@dataclass(frozen=True)
class MemoryRanges:
    data: Buffer
    least_gap: ClassVar[int] = 1 << 62
    piece_bytes: ClassVar[int] = 1 << 62

    def read(self, offset: int, size: int) -> Buffer:
        return memoryview(self.data)[offset : offset + size]

    def read_each(self, spans: Sequence[Span]) -> Iterator[Buffer]:
        return (self.read(*span) for span in spans)
