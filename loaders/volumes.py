"""A record of a volume or a slice, as the samplers see it: a place to read boxes of voxels from."""

from typing import NamedTuple, Protocol

import tensorflow as tf

from voxelbeam import schema
from voxelbeam.dataset.selection import Selection
from voxelbeam.geometry import Shape

Patch = tuple[tf.Tensor, tf.Tensor | None]
"""An image with its channels last, and its label of class indices or None."""


class Region(NamedTuple):
    """A box of any size, flat, and filled up to a power of two, so that XLA meets few shapes.

    Voxel (d, h, w) of a box of height H is `image[(d * H + h) * pitch + w]`.
    """

    image: tf.Tensor
    label: tf.Tensor | None
    pitch: tf.Tensor


class StoredVolume(Protocol):
    """Its voxels keep their stored types: only a patch is ever cast."""

    @property
    def extent(self) -> tf.Tensor:
        """Its D, H and W."""

    @property
    def background(self) -> tf.Tensor:
        """What pads each channel, rounded as the stored voxels were."""

    def box(self, corner: tf.Tensor, size: tf.Tensor, most: Shape) -> Patch:
        """The voxels from `corner` on. They lie inside the volume, and `size` is no more than `most`."""

    def region(self, corner: tf.Tensor, size: tf.Tensor, least: int) -> Region:
        """The voxels from `corner` on, which lie inside the volume, with room for `least` or more."""

    def foreground(self) -> tuple[tf.Tensor, tf.Tensor]:
        """The flat positions of some labelled voxels, and the class at each."""


class DecodedVolume(NamedTuple):
    """A `StoredVolume` that lies whole in memory. What was not asked for is None."""

    image: tf.Tensor
    background: tf.Tensor
    label: tf.Tensor | None = None
    foreground_index: tf.Tensor | None = None
    foreground_class: tf.Tensor | None = None

    @property
    def extent(self) -> tf.Tensor:
        return tf.shape(self.image)[:3]

    def box(self, corner: tf.Tensor, size: tf.Tensor, most: Shape | None = None) -> Patch:
        sides = tf.unstack(size)
        image = tf.slice(self.image, [*tf.unstack(corner), 0], [*sides, self.image.shape[-1]])
        return image, None if self.label is None else tf.slice(self.label, corner, sides)

    def region(self, corner: tf.Tensor, size: tf.Tensor, least: int) -> Region:
        image, label = self.box(corner, size)
        voxels = tf.reduce_prod(tf.cast(size, tf.int64))
        filling = [0, power_of_two(tf.maximum(voxels, least)) - voxels]
        return Region(
            image=tf.pad(tf.reshape(image, [-1, self.image.shape[-1]]), [filling, [0, 0]]),
            label=None if label is None else tf.pad(tf.reshape(label, [-1]), [filling]),
            pitch=size[2],
        )

    def foreground(self) -> tuple[tf.Tensor, tf.Tensor]:
        return self.foreground_index, self.foreground_class


def decode_volume(
    selection: Selection, record: tf.Tensor, *, label: bool, foreground: bool = False
) -> DecodedVolume:
    manifest = selection.manifest
    channels = len(manifest.channels)
    features = {
        schema.IMAGE: tf.io.FixedLenFeature([], tf.string),
        schema.SHAPE: tf.io.FixedLenFeature([4], tf.int64),
        schema.BACKGROUND: tf.io.FixedLenFeature([channels], tf.float32),
    }
    if label:
        features[schema.LABEL] = tf.io.FixedLenFeature([], tf.string)
    if foreground:
        any_length = tf.io.FixedLenSequenceFeature([], tf.int64, allow_missing=True)
        features |= {schema.FOREGROUND_INDEX: any_length, schema.FOREGROUND_CLASS: any_length}
    parsed = tf.io.parse_single_example(record, features)
    extent = selection.record_shape or tf.unstack(tf.cast(parsed[schema.SHAPE][:3], tf.int32))

    def voxels(feature: str, dtype: str | None, *channel_axis: int) -> tf.Tensor:
        return tf.reshape(tf.io.decode_raw(parsed[feature], dtype), [*extent, *channel_axis])

    return DecodedVolume(
        image=voxels(schema.IMAGE, manifest.dtype, channels),
        background=tf.cast(parsed[schema.BACKGROUND], manifest.dtype),
        label=voxels(schema.LABEL, manifest.label_dtype) if label else None,
        foreground_index=parsed.get(schema.FOREGROUND_INDEX),
        foreground_class=parsed.get(schema.FOREGROUND_CLASS),
    )


def power_of_two(least: tf.Tensor) -> tf.Tensor:
    """The first that is not below the int64 `least`."""
    powers = tf.constant([1 << exponent for exponent in range(62)], tf.int64)
    return tf.reduce_min(tf.where(powers >= least, powers, powers[-1]))
