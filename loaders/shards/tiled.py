"""Shards of tiles, of which a patch reads only its own frames. TensorFlow's record reader checks each one's CRC."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from voxelbeam import schema, storage
from voxelbeam.dataset.selection import Selection
from voxelbeam.loaders.hosts import threads
from voxelbeam.loaders.shards import Cutting, ids_of, path_of
from voxelbeam.loaders.shards.stream import StreamReader, bytes_feature
from voxelbeam.loaders.tiles import Decoding, Frames, TiledCase, TiledVolume, TileForm
from voxelbeam.manifest import TilesPlace
from voxelbeam.records import FOOTER_BYTES, HEADER_BYTES
from voxelbeam.tiles.head import LEAST_GAP

COMPILE_FROM = 1 << 18  # Voxels of the largest case.
_MOST_CORES = 32  # Twice as many could exceed the 5,000 reads a second that a bucket starts with.
_REQUESTS_AT_ONCE = 16  # For one patch.
_PATCHES_AT_ONCE = 16  # From a bucket, where each waits for four answers in turn.
# TensorFlow tries a refused request again only if the refusal's text fits in its buffer.
_LEAST_READ = 8 << 10


class _FileFrames(NamedTuple):
    path: tf.Tensor
    start: tf.Tensor
    is_remote: bool

    def payloads(self, starts: tf.Tensor, stops: tf.Tensor, ranks: tf.Tensor) -> tf.Tensor:
        is_gap, end = starts[1:] - stops[:-1] >= LEAST_GAP, tf.ones_like(starts[:1], tf.bool)
        begins, ends = tf.concat([end, is_gap], 0), tf.concat([is_gap, end], 0)
        counts = ranks[ends] + 1 - ranks[begins]
        runs = tf.data.Dataset.from_tensor_slices((starts[begins], stops[ends], counts))
        total = tf.reduce_sum(counts)
        if self.is_remote:
            at_once = tf.clip_by_value(tf.size(counts, tf.int64), 1, _REQUESTS_AT_ONCE)
            frames = runs.interleave(self._run, at_once, total + 1, at_once, deterministic=True)
        else:
            frames = runs.flat_map(self._run)
        # One more, since a batch of none does not exist.
        return (
            frames.concatenate(tf.data.Dataset.from_tensors(b"")).batch(total + 1).get_single_element()[:-1]
        )

    def _run(self, start: tf.Tensor, stop: tf.Tensor, count: tf.Tensor) -> tf.data.Dataset:
        """Frames that follow each other, by one read. TensorFlow's errors name no file, so they are only logged."""
        variant = tf.raw_ops.TFRecordDatasetV2(
            filenames=self.path,
            compression_type="",
            buffer_size=tf.maximum(stop - start, _LEAST_READ),
            byte_offsets=self.start + start,
        )
        frames = tf.data.experimental.from_variant(variant, tf.TensorSpec([], tf.string))
        # The range bounds the attempts: a file that cannot be opened would be tried for ever.
        # `take` spares a second read, since a zip asks every input once more as it ends.
        attempts = tf.data.Dataset.zip(tf.data.Dataset.range(count), frames).take(count)
        return attempts.ignore_errors(log_warning=True).map(lambda _, frame: frame)


class _MemoryFrames(NamedTuple):
    """Those of a record whose own checksum has been checked."""

    path: tf.Tensor
    tiles: tf.Tensor

    def payloads(self, starts: tf.Tensor, stops: tf.Tensor, ranks: tf.Tensor) -> tf.Tensor:
        firsts = tf.minimum(starts + HEADER_BYTES, tf.cast(tf.strings.length(self.tiles), tf.int64))
        return tf.strings.substr(self.tiles, firsts, stops - starts - HEADER_BYTES - FOOTER_BYTES)


@dataclass(frozen=True)
class TiledReader:
    """Reads tiled cases in any order, from a disk or a bucket. It reads nothing until a patch is asked for."""

    selection: Selection
    label: bool

    def map(self, draws: tf.data.Dataset, cut: Cutting) -> tf.data.Dataset:
        is_remote = storage.is_remote(self.selection.folder)

        def volume(case: tf.Tensor) -> TiledVolume:
            start = tf.gather(np.array([place.start for place in self._places], np.int64), case)
            return self._volume(case, _FileFrames(self._path(case), start, is_remote))

        calls = max(2 * threads(_MOST_CORES), _PATCHES_AT_ONCE if is_remote else 1)
        return draws.map(lambda draw: cut(volume, draw), calls, deterministic=True)

    def as_stream(self) -> StreamReader:
        """For a TensorFlow that would fetch a whole block of a bucket for each small read."""

        def volume(tiles: tf.Tensor, case: tf.Tensor) -> TiledVolume:
            return self._volume(case, _MemoryFrames(self._path(case), tiles))

        return StreamReader(self.selection, lambda record: bytes_feature(record, schema.TILES), volume)

    def _volume(self, case: tf.Tensor, frames: Frames) -> TiledVolume:
        cases, places = self.selection.cases, self._places
        forms = [TileForm(place.depth, place.types) for place in places]
        numbers = {form: number for number, form in enumerate(sorted(set(forms)))}
        columns = [
            np.array([place.head_bytes for place in places], np.int64),
            np.array([place.stamp for place in places], np.int64),
            np.array([numbers[form] for form in forms], np.int32),
        ]
        compiled = max(math.prod(entry.record_shape) for entry in cases) >= COMPILE_FROM
        decoding = Decoding(self.selection.manifest, list(numbers), self.label, compiled)
        listed = TiledCase(ids_of(self.selection, case), *(tf.gather(column, case) for column in columns))
        return TiledVolume(decoding, listed, frames)

    def _path(self, case: tf.Tensor) -> tf.Tensor:
        shard = tf.gather(np.array([entry.shard for entry in self.selection.cases], np.int32), case)
        return path_of(self.selection, shard)

    @cached_property
    def _places(self) -> list[TilesPlace]:
        return [case.tiles for case in self.selection.cases if case.tiles]
