"""A tiled record, of which only the tiles that a box touches are read and checked."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from voxelbeam import storage
from voxelbeam.dataset.ranges import MemoryRanges, Ranges
from voxelbeam.dataset.record import Record
from voxelbeam.geometry import Box
from voxelbeam.manifest import Manifest, TilesPlace
from voxelbeam.records import Span, numpy_dtype
from voxelbeam.storage import Buffer
from voxelbeam.tiles.coding import TileDecoder, frame_content
from voxelbeam.tiles.head import LEAST_GAP, Conversion, Head, locate_tiles, values_of


class _Column(NamedTuple):
    """Tiles that follow each other along D, and so in the file too."""

    box: Box
    frames: range


@dataclass(frozen=True)
class TiledRecord(Record):
    head: Head
    place: TilesPlace

    @classmethod
    def in_file(cls, manifest: Manifest, file: storage.Entry, place: TilesPlace, ranges: Ranges) -> Self:
        return cls(manifest, _head_in(file, place), ranges, place)

    @classmethod
    def in_memory(cls, manifest: Manifest, example: Buffer) -> Self:
        ranges = MemoryRanges(example)
        place = locate_tiles(ranges.read, Span(0, len(example)))
        head = Head.parse(frame_content(ranges.read(place.start, place.head_bytes), place.stamp))
        return cls(manifest, head, ranges, place)

    def __post_init__(self) -> None:
        if len(self.head.conversions) != len(self.manifest.channels):
            raise ValueError(f"the record of {self.head.case_id} lacks the manifest's channels")

    def foreground(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        return self.head.foreground_index.astype(np.int64), self.head.foreground_class.astype(np.int64)

    def _read(self, box: Box, image: NDArray[Any], label: NDArray[Any] | None) -> None:
        head = self.head
        scanned = box & head.scanned
        tiled = scanned & head.grid.box
        if scanned != box:
            image[...] = self.background
        if tiled != scanned:
            zero = [own.apply(np.zeros(1), str(self.manifest.dtype)) for own in head.conversions]
            image[scanned.slices(box.start)] = np.concatenate(zero)
        if label is not None and tiled != box:
            label[...] = 0

        for index, stored, place in self._pieces(tiled, image.shape[-1] + (label is not None)):
            target = place.slices(box.start)
            if label is not None and index == len(head.conversions):
                self._put_label(stored, label[target])
            else:
                self._put_channel(stored, head.conversions[index], image[target][..., index])

    def source_arrays(self, fills: Sequence[float]) -> list[NDArray[Any]]:
        """Each whole channel as it was before normalising, padded with its fill, and then any label."""
        head, arrays = self.head, []
        for conversion, name, fill in zip(head.conversions, head.types, fills, strict=False):
            if head.scanned == Box.whole(head.shape):
                fill = 0
            needs_floats = fill or conversion[:2] != (0, 1)
            arrays.append(
                np.full(head.shape, fill, np.result_type(name, np.float32) if needs_floats else name)
            )
            arrays[-1][head.scanned.slices()] = 0
        if head.has_label:
            arrays.append(np.zeros(head.shape, numpy_dtype(str(self.manifest.label_dtype))))
        for index, stored, place in self._pieces(head.scanned & head.grid.box, len(arrays)):
            if index == len(head.conversions):
                self._put_label(stored, arrays[index][place.slices()])
            else:
                arrays[index][place.slices()] = values_of(stored, *head.conversions[index][:2])
        return arrays

    def _pieces(self, box: Box, arrays: int) -> Iterator[tuple[int, NDArray[Any], Box]]:
        """The stored numbers of the first `arrays` within a box: each piece's array, its numbers and its place."""
        types, decoder = self.head.types, TileDecoder(self.head.grid.tile)
        for column, tiles in self._columns(box):
            wanted = column.box & box
            depths, rows, columns = wanted.slices(column.box.start)
            for index, dtype in enumerate(types[:arrays]):
                yield index, decoder.column(tiles[index :: len(types)], dtype, rows, columns)[depths], wanted

    def _columns(self, box: Box) -> Iterator[tuple[_Column, list[Buffer]]]:
        """Each column that holds a part of the box, with its compressed tiles, checked."""
        if not box.voxels:
            return
        place, starts, runs = self.place, self.head.frame_starts, self._runs(box)
        borders = [starts[[run[0].frames.start, run[-1].frames.stop]].tolist() for run in runs]
        spans = [Span(place.start + place.head_bytes + first, stop - first) for first, stop in borders]
        for run, (first, _), data in zip(runs, borders, self.ranges.read_each(spans), strict=True):
            for column in run:
                ends = (starts[column.frames.start : column.frames.stop + 1] - first).tolist()
                tiles = [
                    frame_content(memoryview(data)[start:stop], place.stamp + 1 + number)
                    if start != stop
                    else b""
                    for number, (start, stop) in zip(column.frames, itertools.pairwise(ends), strict=True)
                ]
                yield column, tiles

    def _runs(self, box: Box) -> list[list[_Column]]:
        """The columns that hold a box, with those together that are read at once."""
        grid, starts, arrays = self.head.grid, self.head.frame_starts, len(self.head.types)
        depths, rows, columns = grid.touching(box)
        least_gap = min(self.ranges.least_gap, LEAST_GAP)
        runs: list[list[_Column]] = []
        for h in rows:
            for w in columns:
                top = (h * grid.counts[2] + w) * grid.counts[0]
                frames = range((top + depths.start) * arrays, (top + depths.stop) * arrays)
                if (
                    not runs
                    or starts[frames.start] - starts[runs[-1][-1].frames.stop] >= least_gap
                    or starts[frames.stop] - starts[runs[-1][0].frames.start] > self.ranges.piece_bytes
                ):
                    runs.append([])
                runs[-1].append(
                    _Column(grid.tiles((depths.start, h, w), (depths.stop, h + 1, w + 1)), frames)
                )
        return runs

    def _put_channel(self, stored: NDArray[Any], conversion: Conversion, out: NDArray[Any]) -> None:
        dtype = str(self.manifest.dtype)
        if stored.itemsize == 2:
            table = _table(np.array(conversion).tobytes(), stored.dtype, dtype, out.dtype)
            out[...] = table.take(stored.view(np.uint16), mode="wrap")
        else:
            out[...] = conversion.apply(stored, dtype)

    def _put_label(self, stored: NDArray[Any], out: NDArray[Any]) -> None:
        out[...] = stored
        if self.manifest.ignore_index is not None and stored.dtype != out.dtype:
            out[stored == np.iinfo(stored.dtype).max] = self.manifest.ignore_index


@functools.lru_cache(256)
def _head_in(file: storage.Entry, place: TilesPlace) -> Head:
    frame = storage.read_range(file, place.start, place.start + place.head_bytes)
    return Head.parse(frame_content(frame, place.stamp))


@functools.lru_cache(64)
def _table(conversion: bytes, stored: np.dtype[Any], dtype: str, out: np.dtype[Any]) -> NDArray[Any]:
    """The result for each 16-bit number. The key is bytes, since as floats 0 and -0 would be one."""
    every_number = np.arange(1 << 16, dtype=np.uint16).view(stored)
    return Conversion._make(np.frombuffer(conversion).tolist()).apply(every_number, dtype).astype(out)
