"""What all built-in augmentations share."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import tensorflow as tf

from voxelbeam.dataset import checks
from voxelbeam.loaders.volumes import Patch

_WAVES = 4
Range = tuple[float, float]


class Augmentation(ABC):
    """A stateless change of one patch. It keeps to ops that XLA compiles, and takes labels of any integer type."""

    def check(self, sides: tuple[int, ...]) -> None:  # noqa: B027
        """Refuse a patch that this cannot work on.

        Args:
            sides: The patch's `(d, h, w)` or `(h, w)`.

        Raises:
            UsageError: The settings do not suit such a patch.
        """

    @abstractmethod
    def __call__(self, image: tf.Tensor, label: tf.Tensor | None, seed: tf.Tensor) -> Patch:
        """Change one patch.

        Args:
            image: Float32, 2-D or 3-D, of a static shape, with its channels last.
            label: Class indices of the image's spatial shape, or None.
            seed: Two integers, as TensorFlow's stateless random ops take them.

        Returns:
            The image and the label, in the shapes and types that they had.
        """


@dataclass(frozen=True, kw_only=True)
class ByChance(Augmentation):
    """Takes effect with probability `p`."""

    p: float

    def __post_init__(self) -> None:
        checks.number(f"{type(self).__name__} p", self.p, most=1)


@dataclass(frozen=True, kw_only=True)
class ImageChange(ByChance):
    """Changes the image alone."""

    def __call__(self, image: tf.Tensor, label: tf.Tensor | None, seed: tf.Tensor) -> Patch:
        if self.p == 1:
            return self._change(image, seed), label
        coin_seed, seed = tf.unstack(tf.random.split(seed))
        coin = tf.random.stateless_uniform([], coin_seed) < self.p
        return tf.cond(coin, lambda: self._change(image, seed), lambda: image), label

    @abstractmethod
    def _change(self, image: tf.Tensor, seed: tf.Tensor) -> tf.Tensor: ...


def within(ends: Range, share: tf.Tensor) -> tf.Tensor:
    return ends[0] + (ends[1] - ends[0]) * share


def take(array: tf.Tensor, places: tf.Tensor, axis: int) -> tf.Tensor:
    return tf.gather(array, tf.cast(places, tf.int32), axis=axis)


def along(values: tf.Tensor, axis: int, rank: int) -> tf.Tensor:
    """A vector, shaped to run along one axis of an array of `rank`."""
    return tf.reshape(values, [-1 if other == axis else 1 for other in range(rank)])


def check_axes(name: str, axes: tuple[int, ...] | None, sides: tuple[int, ...]) -> None:
    if not all(checks.is_whole(axis) and 0 <= axis < len(sides) for axis in chosen_axes(axes, len(sides))):
        raise checks.refusal(name, axes, f"the patch has axes 0 to {len(sides) - 1}.")


def chosen_axes(axes: tuple[int, ...] | None, rank: int) -> list[int]:
    return list(range(rank)) if axes is None else checks.listed(axes)


def smooth_field(places: Sequence[tf.Tensor], count: int, seed: tf.Tensor) -> tf.Tensor:
    """`count` fields on a grid, as `[count, *sides]`, of no particular height.

    `places` has the grid's coordinates along each axis. The fields are sums of products of random waves, one
    along each axis, and change as fast as noise that was blurred over about one unit. Unlike a grid of control
    points, they have one static shape at any spacing.
    """
    height_seed, *axis_seeds = tf.unstack(tf.random.split(seed, 1 + len(places)))
    field = tf.random.stateless_normal([count] + [_WAVES] * len(places), height_seed)
    for coordinates, axis_seed in zip(places, axis_seeds, strict=True):
        frequency, phase = tf.unstack(tf.random.stateless_uniform([2, _WAVES, 1], axis_seed))
        waves = tf.cos(math.pi / 2 * frequency * coordinates + 2 * math.pi * phase)
        field = tf.tensordot(field, waves, [[1], [0]])
    return field
