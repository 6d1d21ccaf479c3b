"""Augmentations that read the patch from other places in its case. They work in millimetres."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from voxelbeam.dataset import checks
from voxelbeam.loaders.augment.base import Range, smooth_field, within
from voxelbeam.loaders.augment.resampling import Warp, WarpFrame

_THICK = 3  # Slices over so many times as thick as the voxels are wide hold too little to mix with others.


@dataclass(frozen=True, kw_only=True)
class Rotate(Warp):
    """Turn about each axis, through the patch's middle. Thick slices turn in their own plane alone.

    Args:
        p: The probability that a patch is turned.
        degrees: The largest angle about each axis, either way.
        in_plane: Turn in the plane of h and w alone, whatever the spacing.
    """

    degrees: float = 30.0
    in_plane: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.number("Rotate degrees", self.degrees, most=180)

    def _matrix(self, frame: WarpFrame, seed: tf.Tensor) -> tf.Tensor:
        most, normal = math.radians(self.degrees), _slice_axis(frame, self.in_plane)
        angles = within((-most, most), tf.random.stateless_uniform([3], seed))
        angles = tf.where(normal | ~tf.reduce_any(normal), angles, 0)
        matrix = tf.eye(3)
        for axis in range(3):
            cross = np.cross(np.eye(3), np.eye(3)[axis]).astype(np.float32)  # Rodrigues' formula.
            matrix @= tf.eye(3) + tf.sin(angles[axis]) * cross + (1 - tf.cos(angles[axis])) * (cross @ cross)
        return matrix


@dataclass(frozen=True, kw_only=True)
class Scale(Warp):
    """Widen or narrow the patch's field of view, by one factor for all axes.

    Args:
        p: The probability that a patch is scaled.
        scale: The range of the factor. Above 1, the patch shows more of the case, and things look smaller.
        in_plane: Scale h and w alone.
    """

    scale: Range = (0.7, 1.4)
    in_plane: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.positive_range("Scale scale", self.scale)

    def _matrix(self, frame: WarpFrame, seed: tf.Tensor) -> tf.Tensor:
        factor = within(self.scale, tf.random.stateless_uniform([], seed))
        return tf.linalg.diag([tf.where(frame.flat | bool(self.in_plane), 1.0, factor), factor, factor])


@dataclass(frozen=True, kw_only=True)
class Elastic(Warp):
    """Bend the patch by a smooth random field. Thick slices bend in their own plane alone.

    Args:
        p: The probability that a patch is bent.
        displacement: The range of the longest shift in a patch, in millimetres.
        smoothness: The distance over which the field changes, in millimetres. Keep it over twice the
            displacement, or tissue may fold over itself.
        in_plane: Shift along h and w alone, whatever the spacing.
    """

    displacement: Range = (2.0, 8.0)
    smoothness: float = 20.0
    in_plane: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.positive_range("Elastic displacement", self.displacement)
        if not checks.number("Elastic smoothness", self.smoothness):
            raise checks.refusal("Elastic smoothness", self.smoothness, "give a number above 0.")

    @property
    def _reach(self) -> float:
        return self.displacement[1]

    def _displacement(self, axes: Sequence[tf.Tensor], frame: WarpFrame, seed: tf.Tensor) -> tf.Tensor:
        length_seed, field_seed = tf.unstack(tf.random.split(seed))
        field = smooth_field([values / self.smoothness for values in axes], 3, field_seed)
        field *= tf.cast(~_slice_axis(frame, self.in_plane), tf.float32)[:, None, None, None]
        longest = tf.sqrt(tf.reduce_max(field[0] ** 2 + field[1] ** 2 + field[2] ** 2))
        length = within(self.displacement, tf.random.stateless_uniform([], length_seed))
        return field * tf.math.divide_no_nan(length, longest)


def _slice_axis(frame: WarpFrame, in_plane: bool) -> tf.Tensor:
    """For each axis, whether a warp must keep to the planes across it. Sagittal slices are thick along W."""
    others = tf.maximum(tf.roll(frame.spacing, 1, 0), tf.roll(frame.spacing, 2, 0))
    return tf.where(frame.flat | bool(in_plane), [True, False, False], frame.spacing > _THICK * others)
