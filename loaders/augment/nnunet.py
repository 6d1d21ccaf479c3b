"""`augment="nnunet"`: the default augmentation of nnU-Net v2 (Isensee et al., Nature Methods 18, 2021).

The order, the probabilities and the ranges are those of its `nnUNetTrainer.get_training_transforms`.
"""

from dataclasses import dataclass

import tensorflow as tf

from voxelbeam.loaders import channels
from voxelbeam.loaders.augment.base import Augmentation, ImageChange, Range, within
from voxelbeam.loaders.augment.degradation import Blur, GaussianNoise, LowResolution
from voxelbeam.loaders.augment.spatial import Flip
from voxelbeam.loaders.augment.warps import Rotate, Scale


def nnunet_steps(sides: tuple[int, ...]) -> list[Augmentation]:
    """The steps for a patch of `sides`. nnU-Net treats a thin 3-D patch as a stack of 2-D ones."""
    thin = len(sides) == 3 and max(sides) > 3 * sides[0]
    degrees = 180 if thin else 30
    if len(sides) == 2:
        degrees = 15 if max(sides) > 1.5 * min(sides) else 180
    return [
        Rotate(p=0.2, degrees=degrees, in_plane=thin),
        Scale(p=0.2, scale=(0.7, 1.4), in_plane=thin),
        GaussianNoise(p=0.1, max_std=0.1),
        Blur(p=0.2, sigma=(0.5, 1.0), channel_p=0.5),
        ChannelGain(p=0.15, scale=(0.75, 1.25)),
        ClippedContrast(p=0.15, scale=(0.75, 1.25)),
        LowResolution(p=0.25, scale=(0.5, 1.0), channel_p=0.5, axes=(1, 2) if thin else None),
        SteadyGamma(p=0.1, gamma=(0.7, 1.5), inverted=True),
        SteadyGamma(p=0.3, gamma=(0.7, 1.5), inverted=False),
        Flip(p=0.5),
    ]


@dataclass(frozen=True, kw_only=True)
class ChannelGain(ImageChange):
    """nnU-Net's brightness: a factor for each channel."""

    scale: Range

    def _change(self, image: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        return channels.per_channel(tf.multiply, image, _either_side_of_one(self.scale, image, seed))


@dataclass(frozen=True, kw_only=True)
class ClippedContrast(ImageChange):
    """nnU-Net's contrast: each channel is stretched about its mean, and kept within its range."""

    scale: Range

    def _change(self, image: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        def stretch(
            x: tf.Tensor, factor: tf.Tensor, mean: tf.Tensor, low: tf.Tensor, high: tf.Tensor
        ) -> tf.Tensor:
            return tf.minimum(tf.maximum((x - mean) * factor + mean, low), high)

        statistics = (channels.reduce(how, image) for how in (tf.reduce_mean, tf.reduce_min, tf.reduce_max))
        return channels.per_channel(stretch, image, _either_side_of_one(self.scale, image, seed), *statistics)


@dataclass(frozen=True, kw_only=True)
class SteadyGamma(ImageChange):
    """nnU-Net's gamma: an exponent for each channel, which then gets its mean and std back."""

    gamma: Range
    inverted: bool
    """Whether the curve starts from the highest value, and not from the lowest."""

    def _change(self, image: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        low, high = channels.reduce(tf.reduce_min, image), channels.reduce(tf.reduce_max, image)
        start, span = (high, low - high) if self.inverted else (low, high - low)

        def curve(x: tf.Tensor, start: tf.Tensor, span: tf.Tensor, gamma: tf.Tensor) -> tf.Tensor:
            share = tf.maximum((x - start) * tf.math.reciprocal_no_nan(span), 0.0)
            return (
                tf.exp(gamma * tf.math.log(share)) * span
            )  # XLA has vector code for these, and not for pow.

        curved = channels.per_channel(curve, image, start, span, _either_side_of_one(self.gamma, image, seed))
        (mean, std), (curved_mean, curved_std) = channels.moments(image), channels.moments(curved)
        gain = tf.math.divide_no_nan(std, curved_std)
        return channels.per_channel(
            lambda x, old, gain, new: (x - old) * gain + new, curved, curved_mean, gain, mean
        )


def _either_side_of_one(ends: Range, image: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    """A number for each channel, which is as likely to lie below 1 as above."""
    side, share = tf.unstack(tf.random.stateless_uniform([2, image.shape[-1]], seed))
    return tf.where(side < 0.5, within((ends[0], 1), share), within((1, ends[1]), share))
