"""One record of a volume or a slice, from which any box of voxels can be read."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from voxelbeam.dataset.layout import RecordLayout
from voxelbeam.dataset.ranges import Ranges
from voxelbeam.geometry import Box
from voxelbeam.manifest import Manifest
from voxelbeam.records import Span, numpy_dtype, parse_integers
from voxelbeam.tiles.head import Head


@dataclass(frozen=True)
class Record(ABC):
    """Its methods raise ValueError where the bytes are not what the manifest describes."""

    manifest: Manifest
    head: RecordLayout | Head
    """All but its voxels: the `case_id`, `shape` and `origin`, and whether it `has_label`."""
    ranges: Ranges

    @property
    def background(self) -> NDArray[Any]:
        """Each channel's value, rounded as the stored voxels were."""
        return np.array(self.head.background, np.float32).astype(numpy_dtype(str(self.manifest.dtype)))

    def read(self, box: Box, image: NDArray[Any], label: NDArray[Any] | None) -> None:
        """Fill `image`, which is `[*box.shape, C]` of any type and strides, and `label`, of the box's shape."""
        if label is not None and not self.head.has_label:
            raise ValueError(f"the record of {self.head.case_id} has no label")
        self._read(box, image, label)

    @abstractmethod
    def foreground(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Flat positions of some labelled voxels, and the class at each. Both are empty without a label."""

    @abstractmethod
    def _read(self, box: Box, image: NDArray[Any], label: NDArray[Any] | None) -> None: ...


@dataclass(frozen=True)
class PlainRecord(Record):
    """Its voxels lie normalised, row after row."""

    head: RecordLayout

    def foreground(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        index, classes = (
            parse_integers(self.ranges.read(*span) if span else b"")
            for span in (self.head.foreground_index, self.head.foreground_class)
        )
        return index, classes

    def _read(self, box: Box, image: NDArray[Any], label: NDArray[Any] | None) -> None:
        self._read_rows(self.head.image, str(self.manifest.dtype), box, image)
        if label is not None and self.head.label:
            self._read_rows(self.head.label, str(self.manifest.label_dtype), box, label)

    def _read_rows(self, array: Span, dtype: str, box: Box, out: NDArray[Any]) -> None:
        """Read the band of whole rows that the box crosses in each plane, and copy the box's columns."""
        stored, (_, height, width) = numpy_dtype(dtype), self.head.shape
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
                raise ValueError(f"it ends in the middle of {self.head.case_id}")
            bands: NDArray[Any] = np.ndarray((*part.shape[:2], *row_shape), stored, data, 0, strides)
            part[...] = bands[:, :, columns]
