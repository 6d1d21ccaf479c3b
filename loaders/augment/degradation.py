"""Augmentations that make the image worse, as a poorer scanner would."""

import math
from abc import abstractmethod
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from voxelbeam.dataset import checks
from voxelbeam.loaders.augment.base import ImageChange, Range, along, check_axes, chosen_axes, take, within


@dataclass(frozen=True, kw_only=True)
class GaussianNoise(ImageChange):
    """Add noise to each voxel, of one std from U[0, `max_std`).

    Args:
        p: The probability that a patch is changed.
        max_std: The largest standard deviation, in stored units.
    """

    p: float = 0.15
    max_std: float = 0.1

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.number("GaussianNoise max_std", self.max_std)

    def _change(self, image: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        std_seed, noise_seed = tf.unstack(tf.random.split(seed))
        std = tf.random.stateless_uniform([], std_seed) * self.max_std
        return image + std * tf.random.stateless_normal(image.shape, noise_seed)


@dataclass(frozen=True, kw_only=True)
class _ChannelChange(ImageChange):
    """Changes each channel by itself, with probability `channel_p`, along each of `axes`."""

    channel_p: float = 1.0
    axes: tuple[int, ...] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.number(f"{type(self).__name__} channel_p", self.channel_p, most=1)

    def check(self, sides: tuple[int, ...]) -> None:
        check_axes(f"{type(self).__name__} axes", self.axes, sides)

    def _change(self, image: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        rank, count = image.shape.rank - 1, image.shape[-1]

        def change(inputs: tuple[tf.Tensor, tf.Tensor]) -> tf.Tensor:
            channel, shares = inputs
            chosen = shares[0] < self.channel_p
            return tf.cond(chosen, lambda: self._change_channel(channel, shares[1:]), lambda: channel)

        inputs = (
            tf.transpose(image, [rank, *range(rank)]),
            tf.random.stateless_uniform([count, 1 + rank], seed),
        )
        changed = tf.map_fn(change, inputs, fn_output_signature=tf.TensorSpec(image.shape[:-1]))
        return tf.transpose(changed, [*range(1, rank + 1), 0])

    @abstractmethod
    def _change_channel(self, channel: tf.Tensor, shares: tf.Tensor) -> tf.Tensor:
        """`shares` has a uniform number from 0 to 1 for each axis."""


@dataclass(frozen=True, kw_only=True)
class Blur(_ChannelChange):
    """A Gaussian blur, with its own σ for each channel and axis. The patch is mirrored at its border.

    Args:
        p: The probability that a patch is changed.
        sigma: The range of σ, in voxels.
        channel_p: The probability for each channel of such a patch.
        axes: The patch's axes to blur along, counted from 0. None is all of them.
    """

    p: float = 0.2
    sigma: Range = (0.5, 1.0)

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.positive_range("Blur sigma", self.sigma)

    def _change_channel(self, channel: tf.Tensor, shares: tf.Tensor) -> tf.Tensor:
        radius = math.ceil(3 * self.sigma[1])
        offsets = tf.range(-radius, radius + 1, dtype=tf.float32)
        for axis in chosen_axes(self.axes, channel.shape.rank):
            side = channel.shape[axis]
            weights = tf.nn.softmax(-0.5 * (offsets / within(self.sigma, shares[axis])) ** 2)
            padded = take(channel, np.pad(np.arange(side), radius, "reflect"), axis)
            before = (slice(None),) * axis
            shifted = (padded[(*before, slice(tap, tap + side))] for tap in range(2 * radius + 1))
            channel = tf.add_n([weights[tap] * values for tap, values in enumerate(shifted)])
        return channel


@dataclass(frozen=True, kw_only=True)
class LowResolution(_ChannelChange):
    """Shrink each channel by nearest neighbour, by a factor of its own, and enlarge it again linearly.

    Args:
        p: The probability that a patch is changed.
        scale: The range of the factor, up to 1.
        channel_p: The probability for each channel of such a patch.
        axes: The patch's axes to shrink, counted from 0. None is all of them.
    """

    p: float = 0.25
    scale: Range = (0.5, 1.0)

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.positive_range("LowResolution scale", self.scale)
        checks.number("LowResolution scale", self.scale[1], most=1)

    def _change_channel(self, channel: tf.Tensor, shares: tf.Tensor) -> tf.Tensor:
        factor = within(self.scale, shares[0])
        for axis in chosen_axes(self.axes, channel.shape.rank):
            # The small image is never made, as its shape would vary. Its voxels are taken from the large one.
            side = channel.shape[axis]
            small = tf.maximum(tf.round(side * factor), 1)
            places = tf.clip_by_value(
                (tf.range(side, dtype=tf.float32) + 0.5) * small / side - 0.5, 0, small - 1
            )
            below, above = (
                take(
                    channel,
                    (2 * tf.cast(step(places), tf.int32) + 1) * side // (2 * tf.cast(small, tf.int32)),
                    axis,
                )
                for step in (tf.floor, tf.math.ceil)
            )
            channel = below + (above - below) * along(places - tf.floor(places), axis, channel.shape.rank)
        return channel
