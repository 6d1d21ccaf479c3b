"""One record of a volume or a slice, from which any box of voxels can be read."""

from dataclasses import dataclass
from math import prod
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from voxelbeam.dataset.layout import RecordLayout
from voxelbeam.dataset.ranges import MemoryRanges, Ranges
from voxelbeam.geometry import Box
from voxelbeam.manifest import Manifest
from voxelbeam.records import Span, numpy_dtype
from voxelbeam.storage import Buffer


@dataclass(frozen=True)
class Record:
    """Its methods raise ValueError where the bytes are not what the manifest describes."""

    manifest: Manifest
    layout: RecordLayout
    ranges: Ranges

    @classmethod
    def in_memory(cls, manifest: Manifest, example: Buffer) -> Self:
        ranges = MemoryRanges(example)
        return cls(manifest, RecordLayout.locate(ranges.read, Span(0, len(example)), manifest), ranges)

    @property
    def background(self) -> NDArray[Any]:
        """Each channel's value, rounded as the stored voxels were."""
        return np.array(self.layout.background, np.float32).astype(numpy_dtype(str(self.manifest.dtype)))

    def foreground(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        return self.layout.foreground(self.ranges.read)

    def read_image(self, box: Box, out: NDArray[Any]) -> None:
        """Fill `out`, which is `[*box.shape, C]` of any type and strides."""
        self._read_rows(self.layout.image, str(self.manifest.dtype), box, out)

    def read_label(self, box: Box, out: NDArray[Any]) -> None:
        """Fill `out`, which has the box's shape."""
        if self.layout.label is None:
            raise ValueError(f"the record of {self.layout.case_id} has no label")
        self._read_rows(self.layout.label, str(self.manifest.label_dtype), box, out)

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
