"""Augmentations that move image and label together, within the patch that was cut."""

from collections.abc import Callable
from dataclasses import dataclass

import tensorflow as tf

from voxelbeam.dataset import checks
from voxelbeam.loaders.augment.base import (
    Augmentation,
    ByChance,
    Range,
    along,
    check_axes,
    chosen_axes,
    take,
    within,
)
from voxelbeam.loaders.volumes import Patch


@dataclass(frozen=True, kw_only=True)
class Flip(ByChance):
    """Mirror image and label.

    Args:
        p: The probability for each axis.
        axes: The patch's axes that may be mirrored, counted from 0. None is all of them.
    """

    p: float = 0.5
    axes: tuple[int, ...] | None = None

    def check(self, sides: tuple[int, ...]) -> None:
        check_axes("Flip axes", self.axes, sides)

    def __call__(self, image: tf.Tensor, label: tf.Tensor | None, seed: tf.Tensor) -> Patch:
        axes = chosen_axes(self.axes, image.shape.rank - 1)
        coins = tf.unstack(tf.random.stateless_uniform([len(axes)], seed) < self.p)

        def flip(array: tf.Tensor) -> tf.Tensor:
            # XLA folds these selections into the next pass over the patch. It could not fold branches.
            for axis, coin in zip(axes, coins, strict=True):
                array = tf.where(coin, tf.reverse(array, [axis]), array)
            return array

        return _both(flip, image, label)


@dataclass(frozen=True, kw_only=True)
class Rot90(Augmentation):
    """0 to 3 quarter turns in the plane of h and w, all equally likely."""

    def check(self, sides: tuple[int, ...]) -> None:
        if sides[-1] != sides[-2]:
            raise checks.refusal("augment", "rot90", f"it needs h = w, and the patch is {sides}.")

    def __call__(self, image: tf.Tensor, label: tf.Tensor | None, seed: tf.Tensor) -> Patch:
        h, w = image.shape.rank - 3, image.shape.rank - 2
        turns = tf.random.stateless_uniform([], seed, 0, 4, tf.int32)

        def turn(array: tf.Tensor) -> tf.Tensor:
            swapped = [*range(h), w, h, *range(w + 1, array.shape.rank)]
            return tf.switch_case(
                turns,
                [
                    lambda: array,
                    lambda: tf.transpose(tf.reverse(array, [w]), swapped),
                    lambda: tf.reverse(array, [h, w]),
                    lambda: tf.transpose(tf.reverse(array, [h]), swapped),
                ],
            )

        return _both(turn, image, label)


@dataclass(frozen=True, kw_only=True)
class Zoom(ByChance):
    """Magnify in the plane, about the middle, by a random factor. A border repeats the edge.

    Args:
        p: The probability that a patch is changed.
        scale: The range of the factor.
    """

    p: float = 1.0
    scale: Range = (0.96, 1.04)

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.positive_range("Zoom scale", self.scale)

    def __call__(self, image: tf.Tensor, label: tf.Tensor | None, seed: tf.Tensor) -> Patch:
        coin, share = tf.unstack(tf.random.stateless_uniform([2], seed))
        factor = tf.where(coin < self.p, within(self.scale, share), 1.0)
        for axis in (image.shape.rank - 3, image.shape.rank - 2):
            last = image.shape[axis] - 1
            offsets = tf.range(last + 1, dtype=tf.float32) - last / 2
            places = tf.clip_by_value(last / 2 + offsets / factor, 0, last)
            below, above = (take(image, step(places), axis) for step in (tf.floor, tf.math.ceil))
            weights = along(places - tf.floor(places), axis, image.shape.rank)
            image = below + (above - below) * weights
            label = None if label is None else take(label, tf.round(places), axis)
        return image, label


def _both(move: Callable[[tf.Tensor], tf.Tensor], image: tf.Tensor, label: tf.Tensor | None) -> Patch:
    return move(image), None if label is None else move(label)
