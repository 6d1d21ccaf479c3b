"""How a patch is cut from a volume, in TensorFlow."""

import numpy as np
import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla

from voxelbeam.dataset.window import WindowShape
from voxelbeam.loaders.volumes import DecodedVolume, Patch, StoredVolume


class Window(WindowShape):
    def centered(self, extent: tf.Tensor) -> tf.Tensor:
        return (extent - self.core) // 2

    def limits(self, extent: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The first and the last start of the core. A volume that is too small lies in the middle."""
        first = tf.minimum(self.centered(extent), 0)
        return first, tf.maximum(extent - self.core, first)

    def never_pads(self, volume: DecodedVolume) -> bool:
        """Whether the volume's static shape shows that every patch lies inside it."""
        extent = volume.image.shape[:3]
        return extent.is_fully_defined() and not self.margin and all(np.array(extent) >= self.shape)

    def cut(self, volume: StoredVolume, start: tf.Tensor) -> Patch:
        """The float32 patch whose core begins at `start`. A 2-D one has no depth axis."""
        image, label = self.cut_stored(volume, start)
        return tf.cast(image, tf.float32), label

    def cut_stored(self, volume: StoredVolume, start: tf.Tensor) -> Patch:
        """`cut`, with the image still of its stored type."""
        corner = start - (self.margin, 0, 0)
        first = tf.maximum(corner, 0)
        size = tf.minimum(corner + self.shape, volume.extent) - first
        inside = volume.box(first, size, self.shape)
        image, label = tf.cond(
            tf.reduce_all(size == self.shape),
            lambda: inside,
            lambda: self._padded(*inside, first - corner, size, volume.background),
        )
        return self._as_patch(image, label, volume)

    def cut_in_xla(self, volume: DecodedVolume, start: tf.Tensor) -> Patch:
        """`cut_stored`, where `never_pads`. With `tf.slice`, XLA would compile again for every start."""
        image = xla.dynamic_slice(
            volume.image, tf.pad(start, [[0, 1]]), [*self.shape, volume.image.shape[-1]]
        )
        label = None if volume.label is None else xla.dynamic_slice(volume.label, start, self.shape)
        return self._as_patch(image, label, volume)

    def _as_patch(self, image: tf.Tensor, label: tf.Tensor | None, volume: StoredVolume) -> Patch:
        image = tf.reshape(image, [*self.sides, volume.background.shape[0]])
        return image, None if label is None else tf.reshape(label, self.sides)

    def core_of(self, label: tf.Tensor) -> tf.Tensor:
        return label[self.margin] if self.center_slice else label

    def _padded(
        self,
        image: tf.Tensor,
        label: tf.Tensor | None,
        before: tf.Tensor,
        size: tf.Tensor,
        background: tf.Tensor,
    ) -> Patch:
        if self.pad == "edge":
            for axis, side in enumerate(self.shape):
                nearest = tf.clip_by_value(tf.range(side) - before[axis], 0, size[axis] - 1)
                image = tf.gather(image, nearest, axis=axis)
                label = None if label is None else tf.gather(label, nearest, axis=axis)
            return image, label
        widths = tf.stack([before, self.shape - before - size], axis=1)
        channels = zip(tf.unstack(image, axis=-1), tf.unstack(background), strict=True)
        padded = [tf.pad(channel, widths, constant_values=value) for channel, value in channels]
        return tf.stack(padded, axis=-1), None if label is None else tf.pad(label, widths)
