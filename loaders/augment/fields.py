"""Smooth random fields, for elastic warps and bias fields."""

import math
from collections.abc import Sequence

import tensorflow as tf

_WAVES = 4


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
