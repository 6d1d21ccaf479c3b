"""From the frames of a tiled record to a box of normalised voxels, in TensorFlow's own ops."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple, Protocol

import numpy as np
import tensorflow as tf

from voxelbeam import schema
from voxelbeam.geometry import Shape
from voxelbeam.loaders.shards import require
from voxelbeam.loaders.volumes import DecodedVolume, Patch, Region, power_of_two
from voxelbeam.manifest import Manifest
from voxelbeam.tiles.coding import NUMBER_BYTES, blank_tile
from voxelbeam.tiles.head import SIDE, Conversion

# TensorFlow's threads take a float32 below 2^-126 for zero, so those are converted by way of their bits.
_LEAST_NORMAL, _LEAST_FLOAT32 = 2.0**-126, 2.0**-149
_SIGN_BIT = -(1 << 31)


class TileForm(NamedTuple):
    """What a graph must know of a case's tiles as it is built."""

    depth: int
    types: tuple[str, ...]


class Frames(Protocol):
    """The frames of one record."""

    @property
    def path(self) -> tf.Tensor:
        """Of its shard."""

    def payloads(self, starts: tf.Tensor, stops: tf.Tensor, ranks: tf.Tensor) -> tf.Tensor:
        """Of the frames between these bytes, which have `ranks` frames before them, in order.

        Others may be among them. Any that cannot be read, or fail their checksum, are lacking.
        """


class TiledCase(NamedTuple):
    """What `cases.jsonl` says of a case's tiles."""

    case_id: tf.Tensor
    head_bytes: tf.Tensor
    stamp: tf.Tensor
    form: tf.Tensor
    """Its place among the `Decoding`'s."""


@dataclass(frozen=True)
class Decoding:
    manifest: Manifest
    forms: Sequence[TileForm]
    label: bool
    compiled: bool

    @cached_property
    def summed(self) -> Callable[..., tf.Tensor]:
        return self._kernel(_summed)

    @cached_property
    def normalised(self) -> Callable[..., tf.Tensor]:
        return self._kernel(_normalised)

    def _kernel(self, function: Callable[..., tf.Tensor]) -> Callable[..., tf.Tensor]:
        """XLA is four to ten times as fast here, and compiles once for each shape that it is given."""
        kernel: Callable[..., tf.Tensor] = tf.function(function, jit_compile=self.compiled, autograph=False)
        return kernel


class TiledVolume:
    """A `StoredVolume` that reads its head at once, and tiles when a box is asked for."""

    def __init__(self, decoding: Decoding, case: TiledCase, frames: Frames) -> None:
        self._decoding, self._case, self._frames = decoding, case, frames
        zero = tf.zeros([1], tf.int64)
        content = self._contents(zero, case.head_bytes[None], ranks=zero, numbers=zero)[0]
        self._head = head = _parsed_head(content, len(decoding.manifest.channels))
        listed = tf.gather([f"{depth} {','.join(types)}" for depth, types in decoding.forms], case.form)
        found = tf.strings.join([tf.as_string(head[schema.TILE_SHAPE][0]), head[schema.TYPES]], " ")
        with tf.control_dependencies([self._require(found == listed)]):
            self.extent = tf.cast(head[schema.SHAPE][:3], tf.int32)
        self.background = tf.cast(head[schema.BACKGROUND], decoding.manifest.dtype)

    def foreground(self) -> tuple[tf.Tensor, tf.Tensor]:
        return self._head[schema.FOREGROUND_INDEX], self._head[schema.FOREGROUND_CLASS]

    def box(self, corner: tf.Tensor, size: tf.Tensor, most: Shape) -> Patch:
        return self._decoded(corner, size, most)

    def region(self, corner: tf.Tensor, size: tf.Tensor, least: int) -> Region:
        image, label = self._decoded(corner, size, None)
        return DecodedVolume(image, self.background, label).region(tf.zeros_like(corner), size, least)

    def _decoded(self, corner: tf.Tensor, size: tf.Tensor, most: Shape | None) -> Patch:
        decoding = self._decoding
        branches = [partial(self._decoded_as, form, corner, size, most) for form in decoding.forms]
        image, *label = branches[0]() if len(branches) == 1 else tf.switch_case(self._case.form, branches)
        first, stop = tf.unstack(tf.reshape(tf.cast(self._head[schema.SCANNED], tf.int32), [2, 3]) - corner)

        def padded() -> tf.Tensor:
            d, h, w = ((tf.range(size[n]) >= first[n]) & (tf.range(size[n]) < stop[n]) for n in range(3))
            return tf.where((d[:, None, None] & h[:, None] & w)[..., None], image, self.background)

        image = tf.cond(tf.reduce_all((first <= 0) & (stop >= size)), lambda: image, padded)
        return tf.ensure_shape(image, [None, None, None, len(decoding.manifest.channels)]), (
            label[0] if label else None
        )

    def _decoded_as(
        self, form: TileForm, corner: tf.Tensor, size: tf.Tensor, most: Shape | None
    ) -> list[tf.Tensor]:
        """The image of a box and, if it is wanted, the label."""
        decoding, tile = self._decoding, (form.depth, SIDE, SIDE)
        channels = len(decoding.manifest.channels)
        types = form.types[: channels + decoding.label]
        start = corner - tf.cast(self._head[schema.TILE_ORIGIN], tf.int32)
        first = start // tile
        counts, within = (start + size - 1) // tile + 1 - first, start - first * tile
        tiles = self._tiles(first, counts, len(form.types))[:, : len(types)]
        voxels = tf.reduce_prod(size)
        if not decoding.compiled:
            tile_room, voxel_room = tf.shape(tiles)[0], voxels
        elif most:
            most_tiles = (-((1 - length) // side) + 1 for length, side in zip(most, tile, strict=True))
            tile_room, voxel_room = math.prod(most_tiles), math.prod(most)
        else:
            tile_room, voxel_room = _rounded_up(tf.shape(tiles)[0]), _rounded_up(voxels)

        compressed = self._compressed(tiles)
        rows = _rows(within, size, counts, form.depth)
        arrays = []
        for index, dtype in enumerate(types):
            planes = self._inflated(compressed[:, index], tile_room, np.dtype(dtype).itemsize, form.depth)
            words = tf.gather(tf.reshape(decoding.summed(planes), [-1, SIDE]), rows)
            words = tf.reshape(words, [size[0], size[1], -1])
            arrays.append(tf.slice(words, [0, 0, within[2]], size))

        flat = [tf.pad(tf.reshape(words, [-1]), [[0, voxel_room - voxels]]) for words in arrays[:channels]]
        conversions = tf.reshape(tf.io.decode_raw(self._head[schema.CONVERSIONS], tf.float64), [channels, -1])
        normalised = decoding.normalised(types[:channels], decoding.manifest.dtype, flat, conversions)
        image = tf.reshape(normalised[:voxels], [*tf.unstack(size), channels])
        return [image, *(_label(words, decoding.manifest) for words in arrays[channels:])]

    def _tiles(self, first: tf.Tensor, counts: tf.Tensor, arrays: int) -> tf.Tensor:
        """`[tile, array]`: the place of each frame of these tiles, or -1 where the grid has no such tile."""
        sides = tf.cast(self._head[schema.TILE_COUNTS], tf.int32)
        d, h, w = (first[n] + tf.range(counts[n]) for n in range(3))
        h, w = h[:, None, None], w[:, None]
        inside = (d >= 0) & (d < sides[0]) & (h >= 0) & (h < sides[1]) & (w >= 0) & (w < sides[2])
        places = ((h * sides[2] + w) * sides[0] + d)[..., None] * arrays + tf.range(arrays)
        return tf.reshape(tf.where(inside[..., None], places, -1), [-1, arrays])

    def _compressed(self, places: tf.Tensor) -> tf.Tensor:
        """The compressed tile at each place, which is no bytes for an empty one."""
        # With the head as frame 0, these go by a frame's number. No tile stands for the head.
        sizes = tf.concat([self._case.head_bytes[None], self._head[schema.FRAME_BYTES]], 0)
        stops, ranks = tf.cumsum(sizes), tf.cumsum(tf.sign(sizes), exclusive=True)
        numbers = tf.cast(places, tf.int64) + 1
        is_stored = (numbers > 0) & (tf.gather(sizes, numbers) > 0)
        wanted = tf.where(is_stored)
        numbers = tf.gather_nd(numbers, wanted)
        sizes, stops, ranks = (tf.gather(column, numbers) for column in (sizes, stops, ranks))
        contents = self._contents(stops - sizes, stops, ranks, numbers)
        return tf.tensor_scatter_nd_update(tf.fill(tf.shape(places), b""), wanted, contents)

    def _contents(
        self, starts: tf.Tensor, stops: tf.Tensor, ranks: tf.Tensor, numbers: tf.Tensor
    ) -> tf.Tensor:
        """Of the frames with these numbers, which rise."""
        payloads = self._frames.payloads(starts, stops, ranks)
        found = tf.io.decode_raw(payloads, tf.int64, fixed_length=NUMBER_BYTES)
        found, sought = tf.reshape(found, [-1]), self._case.stamp + numbers
        places = tf.searchsorted(found, sought)
        all_there = tf.reduce_all(tf.gather(tf.pad(found, [[0, 1]], constant_values=-1), places) == sought)
        with tf.control_dependencies([self._require(all_there)]):
            return tf.strings.substr(tf.gather(payloads, places), NUMBER_BYTES, -1)

    def _inflated(self, tiles: tf.Tensor, room: Any, width: int, depth: int) -> tf.Tensor:
        """int8 `[room, width, depth, voxel]`."""
        blank, header = blank_tile(width * depth * SIDE * SIDE)
        tiles = tf.concat([tiles, tf.fill([room - tf.size(tiles)], b"")], 0)
        tiles = tf.where(tiles == b"", blank, tiles)
        # TensorFlow takes as much memory as a header claims.
        claims_its_size = tf.reduce_all(tf.strings.substr(tiles, 0, len(header)) == header)
        fault = " is damaged: a tile does not claim the size that it must have. Build the dataset again."
        with tf.control_dependencies([require(claims_its_size, "The shard ", self._frames.path, fault)]):
            planes = tf.io.decode_raw(tf.io.decode_compressed(tiles, "ZSTD"), tf.int8)
        return tf.reshape(planes, [room, width, depth, SIDE * SIDE])

    def _require(self, condition: tf.Tensor) -> tf.Operation:
        fault = " is damaged, missing or unreadable, or was replaced: it lacks the tiles of "
        remedy = " that cases.jsonl lists. voxelbeam verify lists all damage."
        return require(condition, "The shard ", self._frames.path, fault, self._case.case_id, remedy)


def _parsed_head(content: tf.Tensor, channels: int) -> dict[str, tf.Tensor]:
    integers = {
        schema.SHAPE: 4,
        schema.SCANNED: 6,
        schema.TILE_ORIGIN: 3,
        schema.TILE_SHAPE: 3,
        schema.TILE_COUNTS: 3,
    }
    any_length = tf.io.FixedLenSequenceFeature([], tf.int64, allow_missing=True)
    features = {
        **{name: tf.io.FixedLenFeature([count], tf.int64) for name, count in integers.items()},
        **dict.fromkeys([schema.FRAME_BYTES, schema.FOREGROUND_INDEX, schema.FOREGROUND_CLASS], any_length),
        **dict.fromkeys([schema.TYPES, schema.CONVERSIONS], tf.io.FixedLenFeature([], tf.string)),
        schema.BACKGROUND: tf.io.FixedLenFeature([channels], tf.float32),
    }
    head: dict[str, tf.Tensor] = tf.io.parse_single_example(content, features)
    return head


def _rounded_up(count: tf.Tensor) -> tf.Tensor:
    """To a power of two, or three quarters of one, so that XLA meets few shapes."""
    step = tf.maximum(tf.cast(power_of_two(tf.cast(count, tf.int64)), tf.int32) // 4, 1)
    return -(-count // step) * step


def _rows(within: tf.Tensor, size: tf.Tensor, counts: tf.Tensor, depth: int) -> tf.Tensor:
    """`[D, H, tile along W]`: the rows that a box crosses, of tiles that lie in the order of their frames."""
    d, h = (within[0] + tf.range(size[0]))[:, None, None], (within[1] + tf.range(size[1]))[:, None]
    planes_in_a_column = counts[0] * depth
    return ((h // SIDE * counts[2] + tf.range(counts[2])) * planes_in_a_column + d) * SIDE + h % SIDE


def _summed(planes: tf.Tensor) -> tf.Tensor:
    """The bits of the tiles' voxels, as signed integers `[tile, depth, voxel]`."""
    *lower, highest = tf.unstack(planes, axis=1)
    dtype = tf.as_dtype(f"int{8 * planes.shape[1]}")
    differences = tf.cast(highest, dtype)
    for digits in reversed(lower):
        differences = differences * 256 + tf.cast(digits, dtype)
    return tf.stack(list(itertools.accumulate(tf.unstack(differences, axis=1))), axis=1)  # cumsum is slower.


def _normalised(
    types: Sequence[str], dtype: str, arrays: Sequence[tf.Tensor], conversions: tf.Tensor
) -> tf.Tensor:
    """`Conversion.apply` of each channel's bits, as `[voxel, channel]`."""
    channels = []
    for index, (stored, words) in enumerate(zip(types, arrays, strict=True)):
        own = Conversion(*tf.unstack(conversions[index], len(Conversion._fields)))
        values = _widened(words, stored)
        is_zero = (words * 2 if stored.startswith("float") else words) == 0  # Without a float's sign.
        if stored == "uint16":
            values = tf.where(is_zero, tf.zeros([], tf.float64), own.offset + own.step * values)
        values = tf.where(values < own.low, own.low, tf.where(values > own.high, own.high, values))
        values = (values - own.shift) / own.scale
        values = tf.where(is_zero & (own.keep_zeros != 0), tf.zeros([], tf.float64), values)
        channels.append(_narrowed(values))
    return tf.cast(tf.bitcast(tf.stack(channels, axis=-1), tf.float32), dtype)


def _widened(words: tf.Tensor, stored: str) -> tf.Tensor:
    """The float64 of numbers with these bits."""
    values = tf.cast(tf.bitcast(words, stored), tf.float64)
    if stored != "float32":
        return values
    magnitude, least = words & ~_SIGN_BIT, tf.constant(_LEAST_FLOAT32, tf.float64)
    tiny = tf.cast(magnitude, tf.float64) * tf.where(words < 0, -least, least)
    return tf.where(magnitude < 1 << 23, tiny, values)


def _narrowed(values: tf.Tensor) -> tf.Tensor:
    """The bits of the nearest float32."""
    bits, magnitude = tf.bitcast(tf.cast(values, tf.float32), tf.int32), tf.abs(values)
    tiny = tf.cast(tf.round(tf.minimum(magnitude, _LEAST_NORMAL) * (1 / _LEAST_FLOAT32)), tf.int32)
    return tf.where(magnitude < _LEAST_NORMAL, bits & _SIGN_BIT | tiny, bits)


def _label(words: tf.Tensor, manifest: Manifest) -> tf.Tensor:
    """A case keeps its label in its own width, where an ignored voxel has every bit set."""
    label = tf.cast(tf.bitcast(words, f"u{words.dtype.name}"), manifest.label_dtype)
    if manifest.ignore_index is None or words.dtype.size == label.dtype.size:
        return label
    return tf.where(words == -1, tf.constant(manifest.ignore_index, label.dtype), label)
