"""Where the parts of a volume's or a slice's record lie."""

from dataclasses import dataclass
from math import prod
from typing import Self

import numpy as np

from voxelbeam import schema
from voxelbeam.geometry import Shape, triple
from voxelbeam.manifest import Manifest
from voxelbeam.records import ReadAt, Span, locate_features, numpy_dtype, parse_integers

_BLOCK_BYTES = 4 << 10


@dataclass(frozen=True, slots=True)
class RecordLayout:
    """A record's small features, and the places of its large ones. The last three are None without a label."""

    case_id: str
    shape: Shape
    origin: Shape
    background: tuple[float, ...]
    example: Span
    image: Span
    label: Span | None
    foreground_index: Span | None
    foreground_class: Span | None

    @classmethod
    def locate(cls, read: ReadAt, example: Span, manifest: Manifest) -> Self:
        """Find them in the Example at `example`. ValueError if it is no record of this dataset."""
        spans = locate_features(read, example)
        try:
            *shape, channels = parse_integers(read(*spans[schema.SHAPE])).tolist()
            layout = cls(
                case_id=bytes(read(*spans[schema.CASE_ID])).decode(),
                shape=triple(shape),
                origin=triple(parse_integers(read(*spans[schema.ORIGIN])).tolist()),
                background=tuple(np.frombuffer(read(*spans[schema.BACKGROUND]), "<f4").tolist()),
                example=example,
                image=spans[schema.IMAGE],
                label=spans.get(schema.LABEL),
                foreground_index=spans.get(schema.FOREGROUND_INDEX),
                foreground_class=spans.get(schema.FOREGROUND_CLASS),
            )
        except KeyError as error:
            raise ValueError(f"a record has no {error}") from None
        voxels = prod(shape)
        if (
            not channels == len(layout.background) == len(manifest.channels)
            or layout.image.size != voxels * channels * _item_bytes(manifest.dtype)
            or (layout.label and layout.label.size != voxels * _item_bytes(manifest.label_dtype))
        ):
            raise ValueError(f"the record of {layout.case_id} lacks the manifest's channels or types")
        return layout

    @property
    def has_label(self) -> bool:
        return self.label is not None


def buffered(read: ReadAt) -> ReadAt:
    """`read`, for many small reads that lie close together: it fetches blocks, and keeps them."""
    blocks: list[tuple[int, memoryview]] = []

    def read_from_blocks(offset: int, size: int) -> memoryview:
        for start, block in reversed(blocks):
            if start <= offset and offset + size <= start + len(block):
                return block[offset - start : offset - start + size]
        blocks.append((offset, block := memoryview(read(offset, max(size, _BLOCK_BYTES)))))
        return block[:size]

    return read_from_blocks


def _item_bytes(dtype: str | None) -> int:
    return numpy_dtype(dtype).itemsize if dtype else 0
