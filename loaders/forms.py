"""The last step: images and labels in the form that the model takes."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from voxelbeam.dataset.labels import CheckedLabels, Labels, checked_labels, region_members
from voxelbeam.dataset.selection import Selection
from voxelbeam.dataset.window import check_rgb, float_name
from voxelbeam.loaders import channels
from voxelbeam.loaders.targets import of_cases


@dataclass(frozen=True)
class ImageForm:
    dtype: tf.DType
    standardize: bool
    rgb: bool
    channels_first: bool

    @classmethod
    def checked(
        cls, selection: Selection, *, dtype: str, standardize: bool, rgb: bool, channels_first: bool
    ) -> Self:
        check_rgb(rgb, len(selection.manifest.channels), "dataset")
        return cls(float_type(dtype), standardize, rgb, channels_first)

    def __call__(self, image: tf.Tensor) -> tf.Tensor:
        """One float32 patch."""
        if self.standardize:
            mean, std = channels.moments(image)
            gain = tf.math.reciprocal_no_nan(std)
            image = channels.per_channel(lambda x, mean, gain: (x - mean) * gain, image, mean, gain)
        image = tf.cast(image, self.dtype)
        if self.rgb:
            image = tf.concat([image] * 3, axis=-1)
        return _move_channels(image, to=0) if self.channels_first else image


@dataclass(frozen=True)
class LabelForm:
    """Applied to whole batches, after every buffer: a one-hot label is many times the size of its indices."""

    labels: CheckedLabels
    classes: int
    image: ImageForm
    ignore_index: int | None
    has_weight: NDArray[np.float32]
    """0 for each case that trains without a label, and so weighs nothing where it is padded either."""

    @classmethod
    def checked(cls, selection: Selection, labels: Labels, image: ImageForm) -> Self:
        manifest = selection.manifest
        has_weight = np.array([not case.is_weightless for case in selection.cases], np.float32)
        return cls(
            checked_labels(selection, labels), len(manifest.labels), image, manifest.ignore_index, has_weight
        )

    def weight(self, batch: tf.Tensor, cases: tf.Tensor) -> tf.Tensor | None:
        """0 where nobody annotated, and 1 elsewhere. None in a dataset without such voxels."""
        if self.ignore_index is None:
            return None
        weight = tf.cast(tf.cast(batch, tf.int32) != self.ignore_index, tf.float32)
        if self.has_weight.all():
            return weight
        return weight * tf.reshape(
            of_cases(self.has_weight, cases, filler=0), [-1] + [1] * (batch.shape.rank - 1)
        )

    def __call__(self, batch: tf.Tensor) -> tf.Tensor:
        """From stored labels. Voxels that nobody annotated become class 0."""
        index, dtype = tf.cast(batch, tf.int32), self.image.dtype
        if self.ignore_index is not None:
            index = tf.where(index == self.ignore_index, 0, index)
        match self.labels:
            case "index":
                return index
            case "one_hot":
                masks = tf.one_hot(index, self.classes, dtype=dtype)
            case "one_hot_no_background":
                masks = tf.one_hot(index - 1, self.classes - 1, dtype=dtype)
            case "binary":
                masks = tf.cast(index > 0, dtype)[..., None]
            case regions:
                members = region_members(regions, self.classes, "bool").T
                masks = tf.gather(tf.cast(members, dtype), index)
        return _move_channels(masks, to=1) if self.image.channels_first else masks


def float_type(dtype: Any) -> tf.DType:
    return tf.as_dtype(float_name(dtype))


def _move_channels(tensor: tf.Tensor, to: int) -> tf.Tensor:
    *others, last = range(tensor.shape.rank)
    return tf.transpose(tensor, [*others[:to], last, *others[to:]])
