"""Shards as memory maps, so that a patch costs only its own rows. Each shard's CRC is checked once."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from voxelbeam import storage
from voxelbeam.dataset.layout import RecordLayout
from voxelbeam.dataset.selection import Selection
from voxelbeam.dataset.shards import ShardFile
from voxelbeam.errors import DataError
from voxelbeam.geometry import Shape
from voxelbeam.loaders.hosts import threads
from voxelbeam.loaders.shards import Cutting, path_of, require, wrong_case
from voxelbeam.loaders.shards.memory_map import map_file, read_pieces, read_varints
from voxelbeam.loaders.volumes import Patch, Region, power_of_two
from voxelbeam.records import FOOTER_BYTES
from voxelbeam.threads import in_order

_PIECE_VOXELS = 32  # A region's rows are read in pieces of this width, as XLA needs a fixed one.


class MappedVolume(NamedTuple):
    """A `StoredVolume` that is a place in a mapped shard. What was not asked for is None."""

    shard: tf.Tensor
    extent: tf.Tensor
    background: tf.Tensor
    image_start: tf.Tensor
    label_start: tf.Tensor | None
    label_background: tf.Tensor | None
    foreground_spans: tf.Tensor | None

    def box(self, corner: tf.Tensor, size: tf.Tensor, most: Shape) -> Patch:
        # Always `most` is read, for XLA's sake. The rows that are not wanted read the first again.
        sides = tf.unstack(size)
        d, h = (
            tf.range(side) * tf.cast(tf.range(side) < sides[n], tf.int32) for n, side in enumerate(most[:2])
        )
        image, label = self._pieces(tf.reshape(self._row_starts(corner, d, h), [-1]), most[2])
        channels = self.background.shape[0]
        image = tf.slice(tf.reshape(image, [*most, channels]), [0, 0, 0, 0], [*sides, channels])
        return image, None if label is None else tf.slice(tf.reshape(label, most), [0, 0, 0], sides)

    def region(self, corner: tf.Tensor, size: tf.Tensor, least: int) -> Region:
        within_row = tf.range(0, size[2], _PIECE_VOXELS)
        rows = self._row_starts(corner, tf.range(size[0]), tf.range(size[1]))
        starts = tf.reshape(rows[..., None] + tf.cast(within_row, tf.int64), [-1])
        count = tf.size(starts, tf.int64)
        filling = power_of_two(tf.maximum(count, least // _PIECE_VOXELS)) - count
        image, label = self._pieces(tf.pad(starts, [[0, filling]], constant_values=starts[0]), _PIECE_VOXELS)
        return Region(image, label, pitch=tf.size(within_row) * _PIECE_VOXELS)

    def foreground(self) -> tuple[tf.Tensor, tf.Tensor]:
        index, classes = (
            read_varints(self.shard, span[0], span[1]) for span in tf.unstack(self.foreground_spans)
        )
        return index, classes

    def _row_starts(self, corner: tf.Tensor, d: tf.Tensor, h: tf.Tensor) -> tf.Tensor:
        """The flat position of the voxel at `corner + (d, h, 0)`, for each d and each h."""
        rows = (corner[0] + d)[:, None] * self.extent[1] + corner[1] + h
        return tf.cast(rows * self.extent[2] + corner[2], tf.int64)

    def _pieces(self, positions: tf.Tensor, voxels: int) -> Patch:
        """So many voxels from each flat position, end to end."""

        def read(start: tf.Tensor, like: tf.Tensor) -> tf.Tensor:
            item_bytes = like.dtype.size
            voxel_bytes = item_bytes * like.shape.num_elements()
            data = read_pieces(self.shard, start + positions * voxel_bytes, voxels * voxel_bytes)
            items = tf.bitcast(tf.reshape(data, [-1, item_bytes]), like.dtype)
            return tf.reshape(items, [-1, *like.shape])

        label = None if self.label_start is None else read(self.label_start, self.label_background)
        return read(self.image_start, self.background), label


class _Places(NamedTuple):
    """Where each record lies, as one array for each fact."""

    shard: NDArray[np.int32]
    extent: NDArray[np.int32]
    background: NDArray[np.float32]
    image_start: NDArray[np.int64]
    label_start: NDArray[np.int64]
    foreground_spans: NDArray[np.int64]
    crc_start: NDArray[np.int64]
    crc: NDArray[np.uint8]


@dataclass(frozen=True)
class MappedReader:
    """Reads uncompressed volumes and slices on a local disk, in any order, with the parts that are asked for."""

    selection: Selection
    label: bool
    foreground: bool = False

    def map(self, draws: tf.data.Dataset, cut: Cutting) -> tf.data.Dataset:
        # More calls than cores, so that one slow patch does not hold up the others.
        return tf.data.Dataset.zip(self._maps(), draws).map(
            lambda maps, draw: cut(partial(self._volume, maps), draw), 2 * threads(16), deterministic=True
        )

    def _maps(self) -> tf.data.Dataset:
        """The same mapped shards, without end. Each iterator maps them anew."""
        once = tf.data.Dataset.range(1).map(lambda _: self._map_shards())
        return once.flat_map(lambda maps: tf.data.Dataset.from_tensors(maps).repeat())

    def _map_shards(self) -> tf.Tensor:
        """A list, from which a tensor's number can pick a shard without copying it."""
        maps = tf.raw_ops.EmptyTensorList(element_shape=[-1], max_num_elements=-1, element_dtype=tf.uint8)
        for file in self.selection.files:
            maps = tf.raw_ops.TensorListPushBack(
                input_handle=maps, tensor=map_file(file.path, file.shard.bytes)
            )
        return maps

    def _volume(self, maps: tf.Tensor, number: tf.Tensor) -> MappedVolume:
        """The record of that number. The first call checks every shard, in Python."""
        manifest = self.selection.manifest
        place = _Places(*(tf.gather(column, number) for column in self._places))
        shard = tf.raw_ops.TensorListGetItem(
            input_handle=maps, index=place.shard, element_shape=[-1], element_dtype=tf.uint8
        )
        # A later iterator maps whatever has the shard's name by then. The stored CRC tells if it is the same.
        same = tf.reduce_all(tf.slice(shard, [place.crc_start], [FOOTER_BYTES]) == place.crc)
        path = path_of(self.selection, place.shard)
        fault = " was replaced after it had been checked. Call the loader again."
        with tf.control_dependencies([require(same, "The shard ", path, fault)]):
            return MappedVolume(
                shard=tf.ensure_shape(shard, [None]),
                extent=place.extent,
                background=tf.cast(place.background, manifest.dtype),
                image_start=place.image_start,
                label_start=place.label_start if self.label else None,
                label_background=tf.zeros([], manifest.label_dtype) if self.label else None,
                foreground_spans=place.foreground_spans if self.foreground else None,
            )

    @cached_property
    def _places(self) -> _Places:
        shards = list(in_order(_checked_records, self.selection.files, threads(8)))
        records = [(shard, *record) for shard, found in enumerate(shards) for record in found]
        listed = [case for case in self.selection.cases for _ in range(case.records)]
        rows: list[tuple[Any, ...]] = []
        for (shard, layout, crc), case in zip(records, listed, strict=True):
            if layout.case_id != case.case_id:
                raise DataError(
                    "".join(wrong_case(self.selection.paths[shard], layout.case_id, case.case_id))
                )
            if self.label and not layout.has_label:
                raise self.selection.files[shard].damaged(f"{case.case_id} has no label")
            foreground = [span or (0, 0) for span in (layout.foreground_index, layout.foreground_class)]
            starts = layout.image.start, layout.label.start if layout.label else 0
            rows.append(
                (shard, layout.shape, layout.background, *starts, foreground, layout.example.stop, [*crc])
            )
        types = np.int32, np.int32, np.float32, np.int64, np.int64, np.int64, np.int64, np.uint8
        columns: list[NDArray[Any]] = list(map(np.array, zip(*rows, strict=True), types))
        return _Places(*columns)


def _checked_records(file: ShardFile) -> list[tuple[RecordLayout, bytes]]:
    """The layout of each record, and the CRC that is stored after it."""
    entry = file.check()
    return [
        (layout, bytes(storage.read_range(entry, layout.example.stop, layout.example.stop + FOOTER_BYTES)))
        for layout in file.layouts()
    ]
