"""One record of a volume or a slice, from which any box of voxels can be read."""

from dataclasses import dataclass
from math import prod
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from voxelbeam.dataset.layout import RecordLayout
from voxelbeam.dataset.ranges import MemoryRanges, Ranges
from voxelbeam.dataset.tiled_record import TiledRecord
from voxelbeam.geometry import Box, Shape
from voxelbeam.manifest import Manifest
from voxelbeam.records import Span, numpy_dtype
from voxelbeam.storage import Buffer


class Record(Protocol):
    """Its methods raise ValueError where the bytes are not what the manifest describes."""

    @property
    def manifest(self) -> Manifest: ...

    @property
    def case_id(self) -> str: ...

    @property
    def shape(self) -> Shape: ...

    @property
    def origin(self) -> Shape: ...

    @property
    def has_label(self) -> bool: ...

    @property
    def background(self) -> NDArray[Any]:
        """Each channel's value, rounded as the stored voxels were."""

    def foreground(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Flat positions of some labelled voxels, and the class at each. Both are empty without a label."""

    def read(self, box: Box, image: NDArray[Any], label: NDArray[Any] | None) -> None:
        """Fill `image`, which is `[*box.shape, C]` of any type and strides, and `label`, of the box's shape."""


def record_in_memory(manifest: Manifest, example: Buffer) -> Record:
    if manifest.kind == "tiles":
        return TiledRecord.in_memory(manifest, example)
    ranges = MemoryRanges(example)
    return PlainRecord(manifest, RecordLayout.locate(ranges.read, Span(0, len(example)), manifest), ranges)


@dataclass(frozen=True)
class PlainRecord:
    """A `Record` whose voxels lie normalised, row after row."""

    manifest: Manifest
    layout: RecordLayout
    ranges: Ranges

    @property
    def case_id(self) -> str:
        return self.layout.case_id

    @property
    def shape(self) -> Shape:
        return self.layout.shape

    @property
    def origin(self) -> Shape:
        return self.layout.origin

    @property
    def has_label(self) -> bool:
        return self.layout.label is not None

    @property
    def background(self) -> NDArray[Any]:
        return np.array(self.layout.background, np.float32).astype(numpy_dtype(str(self.manifest.dtype)))

    def foreground(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        return self.layout.foreground(self.ranges.read)

    def read(self, box: Box, image: NDArray[Any], label: NDArray[Any] | None) -> None:
        self._read_rows(self.layout.image, str(self.manifest.dtype), box, image)
        if label is None:
            return
        if self.layout.label is None:
            raise ValueError(f"the record of {self.case_id} has no label")
        self._read_rows(self.layout.label, str(self.manifest.label_dtype), box, label)

    def _read_rows(self, array: Span, dtype: str, box: Box, out: NDArray[Any]) -> None:
        """Read the band of whole rows that the box crosses in each plane, and copy the box's columns."""
        stored, (_, height, width) = numpy_dtype(dtype), self.layout.shape
        row_shape = (width, *out.shape[3:])
        row_bytes = prod(row_shape) * stored.itemsize
        plane_bytes, band_bytes = height * row_bytes, box.shape[1] * row_bytes
        skips = plane_bytes - band_bytes >= self.ranges.least_gap
        step = 1 if skips else max(self.ranges.piece_bytes // plane_bytes, 1)
        parts = [out[depth : depth + step] for depth in range(0, len(out), step)]
        first = array.start + box.start[0] * plane_bytes + box.start[1] * row_bytes
        spans = [
            Span(first + number * step * plane_bytes, (len(part) - 1) * plane_bytes + band_bytes)
            for number, part in enumerate(parts)
        ]
        strides = (plane_bytes, row_bytes, row_bytes // width, stored.itemsize)[: out.ndim]
        columns = slice(box.start[2], box.stop[2])
        for part, span, data in zip(parts, spans, self.ranges.read_each(spans), strict=True):
            if len(data) != span.size:
                raise ValueError(f"it ends in the middle of {self.layout.case_id}")
            bands: NDArray[Any] = np.ndarray((*part.shape[:2], *row_shape), stored, data, 0, strides)
            part[...] = bands[:, :, columns]
