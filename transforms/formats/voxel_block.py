"""What NRRD and MetaImage share: a header of text lines, then one block of voxels, there or in a data file."""

import posixpath
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from math import prod
from typing import Any, BinaryIO

import numpy as np

from voxelbeam import storage
from voxelbeam.errors import BadFile
from voxelbeam.geometry import Grid, Shape, shape_text, triple
from voxelbeam.recipe import MAX_CLASS, Recipe
from voxelbeam.transforms.case import Source
from voxelbeam.transforms.formats.byte_stream import MOST_RATIO, ByteStream, Compression
from voxelbeam.transforms.formats.scan import (
    OWN_FILES,
    FindFile,
    Scan,
    check_case_size,
    check_download,
    claims_too_much,
    decoding,
)
from voxelbeam.transforms.voxels.arrays import Array, slabs

_MOST_HEADER_BYTES = 1 << 24  # Slicer writes about 600 for each segment.
_MOST_SKIPPED_LINES = 1 << 16
_MOST_UNTOLD_BYTES = 1 << 28  # Before voxels that are found from the end of compressed data.


@dataclass(frozen=True)
class VoxelBlock:
    """How a header says that its voxels are stored."""

    sides: tuple[int, ...]
    """Of every axis, the fastest first."""
    spatial: tuple[int, ...]
    """Which two or three of those axes are i, j and k. The others hold channels."""
    dtype: np.dtype[Any]
    compression: Compression = "none"
    is_text: bool = False
    data_file: str = ""
    """As the header spells it, where the voxels do not follow the header."""
    skipped_lines: int = 0
    skipped_bytes: int = 0
    """Before any compressed data. -1 means that the voxels are the file's last bytes, -2 that one follows, …"""
    skipped_inflated_bytes: int = 0
    """The same, within the compressed data."""

    def __post_init__(self) -> None:
        if min(self.sides) < 1 or len(self.spatial) < 2:
            raise ValueError(f"its header gives the shape {list(self.sides)}")
        if not 0 <= self.skipped_lines <= _MOST_SKIPPED_LINES:
            raise ValueError("its header skips an impossible amount")
        if self.skipped_bytes < 0 and (self.compression != "none" or self.is_text):
            raise ValueError("its header skips an impossible amount")

    @property
    def shape(self) -> Shape:
        return triple([*(self.sides[axis] for axis in self.spatial), 1][2::-1])

    @property
    def channel_axes(self) -> list[int]:
        return [axis for axis, side in enumerate(self.sides) if axis not in self.spatial and side > 1]

    @property
    def size(self) -> int:
        """The fewest bytes that the voxels take before any compression."""
        return 2 * prod(self.sides) - 1 if self.is_text else prod(self.sides) * self.dtype.itemsize


class BlockScan(Scan):
    """A subclass parses the header."""

    KIND: str

    def __init__(self, source: Source, files: ExitStack, recipe: Recipe) -> None:
        super().__init__(source, files, recipe)
        self._raw = files.enter_context(storage.open(source.file))
        with decoding(self.path, self.KIND), np.errstate(all="ignore"):
            block, self.grid = self._parse(self._raw)
        self._block, self._data, self._start = block, source.file, self._raw.tell()
        if block.data_file:
            if not source.others:
                cause = f"Its voxels are in another file, {block.data_file}."
                raise BadFile(self.path, cause, "Give the header its own suffix: .nhdr or .mhd.")
            self._data, self._start = source.others[0], 0
            self._raw = files.enter_context(storage.open(self._data))

        extra = [block.sides[axis] for axis in block.channel_axes]
        self.channels, self.voxel_bytes = prod(extra), block.dtype.itemsize
        if len(extra) > 1:
            cause = f"It has several axes beside those of space, in the shape {block.sides}."
            raise BadFile(self.path, cause, OWN_FILES)
        room = self._data.size - self._start - _unused(block.skipped_bytes)
        if block.size + _unused(block.skipped_inflated_bytes) > room * MOST_RATIO[block.compression]:
            raise claims_too_much(self._data, f"{block.size:,} bytes (the shape {block.sides})")
        if self.channels > MAX_CLASS:
            cause = f"Its shape {shape_text(block.sides)} makes {self.channels:,} channels."
            raise BadFile(self.path, cause, OWN_FILES)
        check_case_size(self.path, self.grid.shape, self.channels)

    @abstractmethod
    def _parse(self, stream: BinaryIO) -> tuple[VoxelBlock, Grid]:
        """Read the header, and no further. Raises `ValueError` or `BadFile`."""

    def read_channels(self, take: Sequence[int]) -> list[Array]:
        block, path = self._block, self._data.path
        if block.is_text:
            with decoding(path, self.KIND):
                self._seek_voxels()
                runs = self._numbers().reshape(-1, self.channels, self._interleaving)
            return [np.ascontiguousarray(runs[:, index]).reshape(self.grid.shape) for index in take]
        before, after = block.skipped_inflated_bytes, 0
        if before < 0:
            after = _unused(before)
            before = self._inflated_size(_MOST_UNTOLD_BYTES + block.size) - block.size - after
        stream = self._stream()
        stream.skip(before)
        if self._interleaving == prod(self.grid.shape):
            channels = dict(stream.volumes(self.channels, self.grid.shape, block.dtype, set(take)))
        else:
            channels = self._interleaved(stream, set(take))
        stream.pass_over(after)
        stream.finish(most_trailing=0)
        return [channels[index] for index in take]

    def _interleaved(self, stream: ByteStream, wanted: set[int]) -> dict[int, Array]:
        """A slab at a time, so that one frame of many takes the memory of one."""
        dtype, length = self._block.dtype, self._interleaving
        runs = prod(self.grid.shape) // length
        channels = {index: np.empty((runs, length), dtype.newbyteorder("=")) for index in wanted}
        for part in slabs((runs, self.channels, length)):
            slab = stream.fill(np.empty((len(range(runs)[part]), self.channels, length), dtype))
            for index, channel in channels.items():
                channel[part] = slab[:, index]
        return {index: channel.reshape(self.grid.shape) for index, channel in channels.items()}

    def _stream(self) -> ByteStream:
        with decoding(self._data.path, self.KIND):
            self._seek_voxels()
        return ByteStream(self._raw, self._data.path, self.KIND, self._block.compression)

    def _inflated_size(self, most: int) -> int:
        """It takes a pass of its own, since gzip's stated size is that of its last member, modulo 2³²."""
        stream = self._stream()
        size = stream.skip(most)
        stream.finish(most_trailing=0)
        return size

    @property
    def _interleaving(self) -> int:
        """How many voxels of one channel follow each other."""
        axes = self._block.channel_axes
        return prod(self._block.sides[: axes[0] if axes else None])

    def _seek_voxels(self) -> None:
        block = self._block
        self._raw.seek(self._start)
        for _ in range(block.skipped_lines):
            self._raw.readline(_MOST_HEADER_BYTES)
        if block.skipped_bytes < 0:
            self._raw.seek(self._data.size - block.size - _unused(block.skipped_bytes))
            return
        self._raw.seek(self._raw.tell() + block.skipped_bytes)
        # A few bytes may trail. A whole row more means that the header has the wrong shape or type.
        spare = self._data.size - self._raw.tell() - block.size
        plane = block.size // block.sides[block.spatial[-1]]
        if block.compression == "none" and not block.is_text and spare >= max(plane, 64):
            cause = f"It holds {spare:,} bytes more than the shape {block.sides} of {block.dtype.name} takes."
            raise BadFile(
                self._data.path, cause, "Mend the header's sizes or type, or export the scan again."
            )

    def _numbers(self) -> Array:
        block = self._block
        numbers = np.fromstring(self._raw.read().replace(b",", b" ").strip(), np.float64, sep=" ")
        if numbers.size != prod(block.sides):
            raise ValueError(f"it lists {numbers.size:,} numbers for the shape {block.sides}")
        with np.errstate(all="ignore"):
            values = numbers.astype(block.dtype.newbyteorder("="))
        if values.dtype.kind != "f" and not np.array_equal(values, numbers):
            raise ValueError(f"it lists numbers that are no {values.dtype}")
        return values


def _unused(skipped: int) -> int:
    """The fewest bytes that a skip leaves beside the voxels."""
    return skipped if skipped >= 0 else -1 - skipped


def header_lines(stream: BinaryIO, path: str) -> Iterator[str]:
    """Each line without its ending. The stream stands just after the line last given."""
    check_download(path, stream.read(64))
    stream.seek(0)
    room = _MOST_HEADER_BYTES
    while line := stream.readline(room):
        room -= len(line)
        if not room:
            raise ValueError("its header does not end")
        yield line.decode("utf-8-sig", "replace").rstrip("\r\n")


def data_file_of(header: storage.Entry, written: str, find: FindFile) -> tuple[storage.Entry, ...]:
    """The file that a header names as `written`, if it names one. One outside the source is not followed."""
    if not written:
        return ()
    words = written.split()
    if words[0].upper() == "LIST" or ("%" in words[0] and len(words) >= 4):
        raise BadFile(header.path, "Its voxels are spread over many files.", "Save the scan as one file.")
    scheme = "gs://" if storage.is_remote(header.path) else ""
    folder = posixpath.dirname(header.path.removeprefix(scheme))
    path = posixpath.normpath(posixpath.join(folder, written.replace("\\", "/")))
    if "\0" not in path and scheme + path != header.path and (found := find(scheme + path)):
        return (found,)
    cause = f"Its data file {written} is missing, or lies outside the source, where it is not followed."
    raise BadFile(header.path, cause, "Put it beside the header, and name it there without a folder.")


def numbers_in(text: str, count: int, field: str) -> list[float]:
    """The `count` numbers of a header's field."""
    numbers = [float(word) for word in text.replace(",", " ").split()]
    if len(numbers) != count:
        raise ValueError(f"its {field} has {len(numbers)} numbers, not {count}")
    return numbers


def numbers_text(numbers: Array, separator: str = " ") -> str:
    return separator.join(repr(float(number)).removesuffix(".0") for number in numbers.flat)
