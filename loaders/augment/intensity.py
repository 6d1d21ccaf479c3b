"""Augmentations that change the image's values, and never the label."""

from dataclasses import dataclass

import tensorflow as tf

from voxelbeam.dataset import checks
from voxelbeam.loaders import channels
from voxelbeam.loaders.augment.base import ImageChange, Range, smooth_field, within


@dataclass(frozen=True, kw_only=True)
class Brightness(ImageChange):
    """Add one number from N(0, `std`).

    Args:
        p: The probability that a patch is changed.
        std: The standard deviation of that number.
    """

    p: float = 0.25
    std: float = 0.1

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.number("Brightness std", self.std)

    def _change(self, image: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        return image + tf.random.stateless_normal([], seed, stddev=self.std)


@dataclass(frozen=True, kw_only=True)
class Contrast(ImageChange):
    """Stretch about each channel's mean, by one factor from `scale`.

    Args:
        p: The probability that a patch is changed.
        scale: The range of the factor.
    """

    p: float = 0.25
    scale: Range = (0.9, 1.1)

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.positive_range("Contrast scale", self.scale)

    def _change(self, image: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        factor = within(self.scale, tf.random.stateless_uniform([], seed))
        mean = channels.reduce(tf.reduce_mean, image)
        return channels.per_channel(lambda x, mean: (x - mean) * factor + mean, image, mean)


@dataclass(frozen=True, kw_only=True)
class Gamma(ImageChange):
    """`gain * x ** gamma`, where x runs from 0 to 1 over each channel's own range in the patch.

    Args:
        p: The probability that a patch is changed.
        gamma: The range of the exponent.
        gain: The range of the factor.
    """

    p: float = 0.25
    gamma: Range = (0.9, 1.1)
    gain: Range = (0.95, 1.05)

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.positive_range("Gamma gamma", self.gamma)
        checks.positive_range("Gamma gain", self.gain)

    def _change(self, image: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        shares = tf.random.stateless_uniform([2], seed)
        gamma, gain = within(self.gamma, shares[0]), within(self.gain, shares[1])
        low, high = channels.reduce(tf.reduce_min, image), channels.reduce(tf.reduce_max, image)

        def curve(x: tf.Tensor, low: tf.Tensor, span: tf.Tensor) -> tf.Tensor:
            # XLA may compute x twice, rounded in two ways, so that it falls just below its own minimum.
            share = tf.maximum(tf.math.divide_no_nan(x - low, span), 0.0)
            return low + share**gamma * (gain * span)

        return channels.per_channel(curve, image, low, high - low)


@dataclass(frozen=True, kw_only=True)
class Intensity(ImageChange):
    """Shift each channel by up to ±`shift` of its std, then multiply it by its own factor from `scale`.

    Args:
        p: The probability that a patch is changed.
        shift: The largest shift, as a share of the channel's std.
        scale: The range of the factor.
    """

    p: float = 1.0
    shift: float = 0.1
    scale: Range = (0.9, 1.1)

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.number("Intensity shift", self.shift)
        checks.positive_range("Intensity scale", self.scale)

    def _change(self, image: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        shares = tf.random.stateless_uniform([2, image.shape[-1]], seed)
        _, std = channels.moments(_thinned(image))
        shift, factor = within((-self.shift, self.shift), shares[0]) * std, within(self.scale, shares[1])
        return (image + shift) * factor  # Not by rows: a reshape stops XLA from fusing this with a flip.


@dataclass(frozen=True, kw_only=True)
class BiasField(ImageChange):
    """Multiply the signal by a smooth gain, as an MR coil does. Each channel has its own.

    A stored image is normalised, so the signal is counted from the channel's lowest value in the patch.

    Args:
        p: The probability that a patch is changed.
        strength: The gain stays between exp(-strength) and exp(strength).
    """

    p: float = 0.2
    strength: float = 0.3

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.number("BiasField strength", self.strength)

    def _change(self, image: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        *sides, count = image.shape
        strength_seed, field_seed = tf.unstack(tf.random.split(seed))
        # In units of half the patch, so that the gain rises and falls about once across it.
        fields = smooth_field([tf.linspace(-1.0, 1.0, side) for side in sides], count, field_seed)
        fields = tf.transpose(fields, [*range(1, len(sides) + 1), 0])
        peaks = channels.reduce(tf.reduce_max, tf.abs(fields))
        factors = tf.math.divide_no_nan(
            self.strength * tf.random.stateless_uniform([count], strength_seed), peaks
        )
        low = channels.reduce(tf.reduce_min, image)
        return low + (image - low) * tf.exp(fields * factors)


def _thinned(image: tf.Tensor) -> tf.Tensor:
    """Every fourth voxel along each side of 128 or more: enough for a std that only scales a random shift."""
    return image[tuple(slice(None, None, 4 if side >= 128 else 1) for side in image.shape[:-1])]
