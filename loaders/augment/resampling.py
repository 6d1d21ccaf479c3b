"""One resampling for all warps of a patch. It reads from the case, so a turned corner holds real voxels."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import tensorflow as tf

from voxelbeam.loaders.augment.base import ByChance, along
from voxelbeam.loaders.volumes import DecodedVolume, Patch, Region, StoredVolume
from voxelbeam.loaders.window import Window


class WarpFrame(NamedTuple):
    """What a warp knows of its patch. Axes are D, H, W, also for a 2-D patch."""

    spacing: tf.Tensor
    flat: tf.Tensor
    """Whether the patch or its record is a single slice, which a warp must not leave."""


@dataclass(frozen=True, kw_only=True)
class Warp(ByChance):
    """Says where each voxel of a patch is read from, in millimetres from the patch's middle.

    That place is `matrix @ (x + displacement(x))`. Called by itself, a warp has only the patch to read
    from: voxels count as 1 mm, and a border repeats the edge.
    """

    p: float = 0.2

    def _matrix(self, frame: WarpFrame, seed: tf.Tensor) -> tf.Tensor:
        return tf.eye(3)

    def _displacement(self, axes: Sequence[tf.Tensor], frame: WarpFrame, seed: tf.Tensor) -> tf.Tensor | None:
        """`[3, d, h, w]`, for the grid whose coordinates along each axis are `axes`."""
        return None

    @property
    def _reach(self) -> float:
        """The longest displacement."""
        return 0

    def __call__(self, image: tf.Tensor, label: tf.Tensor | None, seed: tf.Tensor) -> Patch:
        window = Window(tuple(image.shape[:-1]), center_slice=False, pad="edge")
        volume = DecodedVolume(
            image=tf.reshape(image, [*window.shape, image.shape[-1]]),
            background=tf.zeros(image.shape[-1:]),
            label=None if label is None else tf.reshape(label, window.shape),
        )
        return Resampling((self,), window).cut(volume, tf.zeros([3], tf.int32), tf.ones([3]), seed)


class _Motion(NamedTuple):
    """All that was drawn for one patch."""

    frame: WarpFrame
    coins: tf.Tensor
    seeds: tf.Tensor
    matrix: tf.Tensor
    """From millimetres in the patch to voxels in the case."""


@dataclass(frozen=True)
class Resampling:
    warps: tuple[Warp, ...]
    window: Window
    compiled: Callable[[Callable[..., Patch]], Callable[..., Patch]] = lambda function: function

    def cut(self, volume: StoredVolume, start: tf.Tensor, spacing: tf.Tensor, seed: tf.Tensor) -> Patch:
        """`Window.cut`, under the warps that are drawn. Without any, no more than the patch is read."""
        seeds = tf.random.split(seed, 1 + len(self.warps))
        coins = tf.random.stateless_uniform([len(self.warps)], seeds[0]) < [warp.p for warp in self.warps]

        def warped() -> Patch:
            frame = WarpFrame(spacing, flat=(volume.extent[0] == 1) | (self.window.shape[0] == 1))
            matrix = tf.linalg.diag(1 / spacing)
            for number, warp in enumerate(self.warps):
                matrix @= tf.where(coins[number], warp._matrix(frame, seeds[1 + number]), tf.eye(3))
            return self._warped(volume, start, _Motion(frame, coins, seeds[1:], matrix))

        patch: Patch = tf.cond(tf.reduce_any(coins), warped, lambda: self.window.cut(volume, start))
        return patch

    def _warped(self, volume: StoredVolume, start: tf.Tensor, motion: _Motion) -> Patch:
        """Read the box that holds every place that the patch needs, as far as the case has it."""
        half = (tf.constant(self.window.shape, tf.float32) - 1) / 2
        middle = tf.cast(start - (self.window.margin, 0, 0), tf.float32) + half
        reach = tf.reduce_sum(tf.where(motion.coins, [float(warp._reach) for warp in self.warps], 0))
        radius = tf.linalg.matvec(tf.abs(motion.matrix), half * motion.frame.spacing + reach)
        first, last = (
            tf.clip_by_value(tf.cast(end, tf.int32), 0, volume.extent - 1)
            for end in (tf.floor(middle - radius), tf.math.ceil(middle + radius))
        )
        size = last - first + 1
        region = volume.region(first, size, least=2 * math.prod(self.window.shape))
        middle -= tf.cast(first, tf.float32)
        return self.compiled(self._resample)(region, size, volume.background, middle, motion)

    def _resample(
        self, region: Region, size: tf.Tensor, background: tf.Tensor, middle: tf.Tensor, motion: _Motion
    ) -> Patch:
        places = self._places(middle, motion)
        strides = size[1] * region.pitch, region.pitch, 1

        def find(axis: int, index: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            """An index's part in the flat position, and whether there is a voxel to read."""
            nearest = tf.minimum(tf.maximum(index, 0), size[axis] - 1)
            return nearest * strides[axis], tf.equal(nearest, index) | (self.window.pad == "edge")

        def neighbours(axis: int) -> list[tuple[tf.Tensor, tf.Tensor]]:
            below = tf.floor(places[axis])
            share, index = places[axis] - below, tf.cast(below, tf.int32)
            pairs = (find(axis, index), 1 - share), (find(axis, index + 1), share)
            return [(position, tf.where(inside, weight, 0)) for (position, inside), weight in pairs]

        # Linear, as offsets from the background, so that what lies outside the case adds nothing.
        background = tf.cast(background, tf.float32)
        image = background
        for (d, d_weight), (h, h_weight), (w, w_weight) in itertools.product(*map(neighbours, range(3))):
            voxels = tf.cast(tf.gather(region.image, d + h + w), tf.float32)
            image += (voxels - background) * (d_weight * h_weight * w_weight)[..., None]
        image = tf.reshape(image, [*self.window.sides, background.shape[0]])
        if region.label is None:
            return image, None
        (d, in_d), (h, in_h), (w, in_w) = (
            find(axis, tf.cast(tf.floor(place + 0.5), tf.int32)) for axis, place in enumerate(places)
        )
        label = tf.where(
            in_d & in_h & in_w, tf.gather(region.label, d + h + w), tf.zeros([], region.label.dtype)
        )
        return image, tf.reshape(label, self.window.sides)

    def _places(self, middle: tf.Tensor, motion: _Motion) -> list[tf.Tensor]:
        """Along each axis of the region, where each voxel of the patch is read from."""
        axes = [
            (tf.range(side, dtype=tf.float32) - (side - 1) / 2) * motion.frame.spacing[axis]
            for axis, side in enumerate(self.window.shape)
        ]
        offsets = [along(values, axis, 3) for axis, values in enumerate(axes)]
        for number, warp in enumerate(self.warps):
            if (field := warp._displacement(axes, motion.frame, motion.seeds[number])) is not None:
                drawn = tf.cast(motion.coins[number], tf.float32)
                offsets = [offset + drawn * field[axis] for axis, offset in enumerate(offsets)]
        return [
            middle[row] + sum(motion.matrix[row, column] * offset for column, offset in enumerate(offsets))
            for row in range(3)
        ]
