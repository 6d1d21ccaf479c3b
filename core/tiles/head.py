"""The first frame of a tiled record: all that a reader must know to find its tiles and to normalise them."""

from dataclasses import dataclass
from functools import cached_property
from math import inf, prod
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from voxelbeam import schema
from voxelbeam.geometry import Box, Shape, triple
from voxelbeam.manifest import Scaling, TilesPlace
from voxelbeam.normalising import Normaliser
from voxelbeam.records import (
    FOOTER_BYTES,
    HEADER_BYTES,
    Feature,
    ReadAt,
    Span,
    encode_example,
    locate_example,
    locate_features,
    parse_example,
)
from voxelbeam.storage import Buffer
from voxelbeam.tiles.coding import NUMBER_BYTES, frame_content

SIDE = 64
_DEPTH = 16
IMAGE_TYPES, LABEL_TYPES = ("int16", "uint16", "float32", "float64"), ("uint8", "uint16")
LEAST_GAP = 384 << 10
"""Fewer unwanted bytes than this between two tiles are fetched, to save a request.

More would save time, but would take a CT's patch of 128³ past 6 MB.
"""


class TileGrid(NamedTuple):
    origin: Shape
    tile: Shape
    counts: Shape

    @classmethod
    def covering(cls, box: Box) -> Self:
        tile = (_DEPTH if box.shape[0] >= _DEPTH else 1, SIDE, SIDE)
        counts = (max(-(-length // side), 1) for length, side in zip(box.shape, tile, strict=True))
        return cls(box.start, tile, triple(counts))

    @property
    def box(self) -> Box:
        return self.tiles((0, 0, 0), self.counts)

    def tiles(self, first: Shape, stop: Shape) -> Box:
        """The voxels of the tiles from `first` up to, and without, `stop`."""
        (d, h, w), (depth, height, width) = self.origin, self.tile
        return Box(*((d + k * depth, h + j * height, w + i * width) for k, j, i in (first, stop)))

    def touching(self, box: Box) -> tuple[range, range, range]:
        """Along each axis, the tiles that hold a box which lies within this grid's."""
        axes = zip(box.start, box.stop, self.origin, self.tile, strict=True)
        return triple(range((start - at) // side, -((at - stop) // side)) for start, stop, at, side in axes)


class Conversion(NamedTuple):
    """From a channel's stored numbers to its normalised values. A head holds these as float64."""

    offset: float
    step: float
    """A uint16 other than 0 stands for `offset + step * number`. Other types hold the values themselves."""
    low: float
    high: float
    shift: float
    scale: float
    keep_zeros: float

    @classmethod
    def of(cls, offset: float, step: float, normaliser: Normaliser) -> Self:
        scaling = normaliser.scaling
        low, high = scaling.clip or (-inf, inf)
        return cls(offset, step, low, high, scaling.shift, scaling.scale, float(normaliser.keep_zeros))

    def apply(self, stored: NDArray[Any], dtype: str) -> NDArray[Any]:
        values = values_of(stored, self.offset, self.step)
        clip = None if (self.low, self.high) == (-inf, inf) else (self.low, self.high)
        scaling = Scaling(shift=self.shift, scale=self.scale, clip=clip)
        return Normaliser(scaling, dtype, bool(self.keep_zeros))(values)


def values_of(stored: NDArray[Any], offset: float, step: float) -> NDArray[Any]:
    """What a channel's stored numbers stand for, before any normalising."""
    return np.where(stored, offset + step * stored, 0) if stored.dtype == np.uint16 else stored


@dataclass(frozen=True, eq=False)
class Head:
    """Boxes and the grid count from the record's first voxel."""

    case_id: str
    shape: Shape
    origin: Shape
    background: NDArray[np.float32]
    scanned: Box
    """Outside it lies padding, which is `background`. Inside it, what no tile holds was 0."""
    grid: TileGrid
    types: tuple[str, ...]
    """Of each array: the channels, and then any label."""
    frame_bytes: NDArray[Any]
    """`[H, W, D, array]`, which is the order of the frames. An empty tile has none."""
    conversions: tuple[Conversion, ...]
    foreground_index: NDArray[Any]
    foreground_class: NDArray[Any]

    def encode(self) -> bytes:
        features: dict[str, Feature] = {
            schema.CASE_ID: self.case_id.encode(),
            schema.SHAPE: [*self.shape, len(self.conversions)],
            schema.ORIGIN: self.origin,
            schema.BACKGROUND: self.background,
            schema.SCANNED: [*self.scanned.start, *self.scanned.stop],
            schema.TILE_ORIGIN: self.grid.origin,
            schema.TILE_SHAPE: self.grid.tile,
            schema.TILE_COUNTS: self.grid.counts,
            schema.TYPES: ",".join(self.types).encode(),
            schema.FRAME_BYTES: self.frame_bytes.reshape(-1),
            schema.CONVERSIONS: np.array(self.conversions, "<f8").tobytes(),
            schema.FOREGROUND_INDEX: self.foreground_index,
            schema.FOREGROUND_CLASS: self.foreground_class,
        }
        return b"".join(encode_example(features).chunks)

    @classmethod
    def parse(cls, content: Buffer) -> Self:
        """ValueError if it is no head."""
        features: dict[str, Any] = parse_example(content)
        try:
            *shape, channels = features[schema.SHAPE].tolist()
            origin, *grid = (
                triple(features[name].tolist())
                for name in (schema.ORIGIN, schema.TILE_ORIGIN, schema.TILE_SHAPE, schema.TILE_COUNTS)
            )
            types = tuple(bytes(features[schema.TYPES][0]).decode().split(","))
            (depths, rows, columns), scanned = grid[2], features[schema.SCANNED].tolist()
            conversions = np.frombuffer(features[schema.CONVERSIONS][0], "<f8")
            head = cls(
                case_id=bytes(features[schema.CASE_ID][0]).decode(),
                shape=triple(shape),
                origin=origin,
                background=features[schema.BACKGROUND].reshape(channels).copy(),
                scanned=Box(triple(scanned[:3]), triple(scanned[3:])),
                grid=TileGrid(*grid),
                types=types,
                frame_bytes=features[schema.FRAME_BYTES].reshape(rows, columns, depths, len(types)),
                conversions=tuple(map(Conversion._make, conversions.reshape(channels, -1).tolist())),
                foreground_index=features[schema.FOREGROUND_INDEX].astype(np.int32),
                foreground_class=features[schema.FOREGROUND_CLASS].astype(np.uint16),
            )
        except (KeyError, IndexError, TypeError) as error:
            raise ValueError(f"a record's head cannot be read ({error})") from None
        if not are_known(types, channels, head.grid.tile[0]) or head.grid.tile[1:] != (SIDE, SIDE):
            raise ValueError(f"the tiles of {head.case_id} are of an unknown shape or type")
        return head

    @property
    def has_label(self) -> bool:
        return len(self.types) > len(self.conversions)

    @cached_property
    def frame_starts(self) -> NDArray[np.int64]:
        """Of each frame in order, and then of what follows them, from the end of the head's frame."""
        starts = np.zeros(prod(self.frame_bytes.shape) + 1, np.int64)
        np.cumsum(self.frame_bytes, out=starts[1:])
        return starts


def are_known(types: tuple[str, ...], channels: int, depth: int) -> bool:
    """Whether a build writes such tiles. A reader takes no others, which bounds the memory that one can claim."""
    return (
        depth in (1, _DEPTH)
        and channels <= len(types) <= channels + 1
        and set(types[:channels]) <= {*IMAGE_TYPES}
        and set(types[channels:]) <= {*LABEL_TYPES}
    )


def locate_tiles(read: ReadAt, example: Span) -> TilesPlace:
    """What a row says of the tiles in this Example. ValueError if it has none."""
    tiles = locate_features(read, example).get(schema.TILES)
    if tiles is None:
        raise ValueError("a record has no tiles")
    size = HEADER_BYTES + locate_example(read, tiles.start).size + FOOTER_BYTES
    frame = read(tiles.start, size)
    stamp = int.from_bytes(frame[HEADER_BYTES : HEADER_BYTES + NUMBER_BYTES], "little")
    head = Head.parse(frame_content(frame, stamp))
    return TilesPlace(
        start=tiles.start, head_bytes=size, stamp=stamp, depth=head.grid.tile[0], types=head.types
    )
