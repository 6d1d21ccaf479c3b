"""Where a training patch lies: the rules of `dataset.sampling`, in TensorFlow."""

from dataclasses import dataclass

import tensorflow as tf

from voxelbeam.loaders.volumes import StoredVolume
from voxelbeam.loaders.window import Window


@dataclass(frozen=True)
class PatchPlacement:
    window: Window
    sampling: str
    foreground_share: float

    def start(self, volume: StoredVolume, seed: tf.Tensor) -> tf.Tensor:
        """The first voxel of the patch's core."""
        first, last = self.window.limits(volume.extent)
        sampling_seed, foreground_seed = tf.unstack(tf.random.split(seed))
        start = self._sampled(volume.extent, first, last, sampling_seed)
        if self.foreground_share:
            start = self._on_foreground(volume, start, foreground_seed)
        return tf.clip_by_value(start, first, last)

    def _sampled(self, extent: tf.Tensor, first: tf.Tensor, last: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        if self.sampling == "center":
            return self.window.centered(extent)
        if self.sampling == "normal":
            middle = tf.cast(extent, tf.float32) / 2
            center = tf.random.stateless_normal([3], seed, middle, middle / 4)
            return tf.cast(tf.round(center - tf.constant(self.window.core, tf.float32) / 2), tf.int32)
        return first + random_integers(3, seed) % (last - first + 1)

    def _on_foreground(self, volume: StoredVolume, otherwise: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        coin, class_choice, voxel_choice = tf.unstack(random_integers(3, seed))

        def around_a_voxel(positions: tf.Tensor, class_at: tf.Tensor) -> tf.Tensor:
            classes, _ = tf.unique(class_at)
            voxels = tf.boolean_mask(positions, tf.equal(class_at, classes[class_choice % tf.size(classes)]))
            voxel = tf.cast(voxels[voxel_choice % tf.size(voxels)], tf.int32)
            return tf.unravel_index(voxel, volume.extent) - tf.constant(self.window.core) // 2

        positions, class_at = volume.foreground()
        wanted = (coin < int(self.foreground_share * tf.int32.max)) & (tf.size(positions) > 0)
        return tf.ensure_shape(
            tf.cond(wanted, lambda: around_a_voxel(positions, class_at), lambda: otherwise), [3]
        )


def random_integers(count: int, seed: tf.Tensor) -> tf.Tensor:
    """Large enough that any remainder of them is uniform."""
    return tf.random.stateless_uniform([count], seed, 0, tf.int32.max, tf.int32)
