"""`voxelbeam.predict`: one image through a model of any framework, from NumPy to NumPy."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from voxelbeam.dataset import checks
from voxelbeam.dataset.cases import background_of
from voxelbeam.dataset.sliding_window import Floats, Model, SlidingWindow, checked_models
from voxelbeam.dataset.window import WindowShape, check_rgb, float_name
from voxelbeam.errors import UsageError
from voxelbeam.records import numpy_dtype


def predict(
    model: Model | Sequence[Model],
    image: ArrayLike,
    *,
    patch: Sequence[int] | None,
    overlap: float = 0.5,
    batch_size: int = 1,
    activation: str | None = None,
    mirror: bool = False,
    dtype: str = "float32",
    standardize: bool = False,
    center_slice: bool = False,
    rgb: bool = False,
    channels_first: bool = False,
    pad: str = "background",
    background: ArrayLike | None = None,
) -> Floats:
    """Run a model over one image, by sliding windows that are blended with Gaussian weights.

    Args:
        model: Maps a NumPy batch to one array of its spatial shape, with a channel axis. A list is averaged.
        image: `[D, H, W, C]`, as a `Preprocessor` and `voxelbeam.open` give it.
        patch: The window: `(d, h, w)`, `(h, w)`, or None for the whole image.
        overlap: The least share of a window that the next one covers too.
        batch_size: Windows in a call of the model. The last call is filled.
        activation: `softmax` or `sigmoid`, for a model that returns logits. It comes before any averaging.
        mirror: Average over every flip.
        dtype: Of the model's input: `float32`, `float16` or `bfloat16`.
        standardize: Z-score each channel of each window.
        center_slice: 2.5-D: an odd number of slices in, and an answer for the middle one out.
        rgb: Repeat a single channel to three.
        channels_first: The model's input and output have the channel axis after the batch axis.
        pad: What lies outside the image: `background` or `edge`.
        background: Its value in each channel. The `image` of a scan or a case knows its own, and a copy does not.

    Returns:
        float32 probabilities `[D, H, W, K]`, with their channels last whatever `channels_first` says.

    Raises:
        UsageError: An argument is wrong, or the model returns another shape.
    """
    voxels = np.asarray(image)
    if voxels.ndim != 4 or not voxels.size or not np.can_cast(voxels.dtype, np.float64):
        raise UsageError(
            f"The image is {voxels.dtype} of the shape {voxels.shape}. Give numbers [D, H, W, C], as scan.image has."
        )
    extent, channels = voxels.shape[:3], voxels.shape[3]
    check_rgb(rgb, channels, "image")
    sides = extent if patch is None else checks.sides("patch", patch, "dhw", "hw")
    tensors = _Arrays(numpy_dtype(float_name(dtype)), standardize, rgb, channels_first)
    window = WindowShape(sides, center_slice, pad)
    slide = SlidingWindow(checked_models(model), tensors, window, overlap, batch_size, activation, mirror)
    values = background_of(voxels) if background is None else _checked_background(background, channels)
    if values is None and slide.pads_with_background(extent):
        values = voxels.min(axis=(0, 1, 2))
        warnings.warn(
            "The window reaches outside the image, whose background is not known, so each channel is padded with "
            'its least value. Give background=scan.background, or pad="edge" if the model was trained so.',
            stacklevel=2,
        )
    return slide(voxels, values)


def _checked_background(background: ArrayLike, channels: int) -> Floats:
    try:
        return np.broadcast_to(np.asarray_chkfinite(background, np.float32), channels)
    except (TypeError, ValueError):
        raise checks.refusal("background", background, f"give one number, or {channels}.") from None


@dataclass(frozen=True)
class _Arrays:
    """`Tensors` in NumPy."""

    dtype: np.dtype[Any]
    standardize: bool
    rgb: bool
    channels_first: bool

    def batch(self, patches: Sequence[Floats]) -> NDArray[Any]:
        batch = np.stack(
            [_z_scored(patch) if self.standardize else patch for patch in patches], dtype=np.float32
        )
        batch = batch.astype(self.dtype, copy=False)
        if self.rgb:
            batch = batch.repeat(3, axis=-1)
        return np.moveaxis(batch, -1, 1) if self.channels_first else batch

    def flip(self, batch: NDArray[Any], axes: Sequence[int]) -> NDArray[Any]:
        """Always a copy: PyTorch takes no negative strides, and a model may reuse its input's or output's memory."""
        return np.flip(batch, tuple(axes)).copy()

    def scores(self, output: Any, activation: str | None) -> Floats:
        scores: Floats = np.asarray(output).astype(np.float32, copy=False)
        if activation:
            from scipy import special  # Slow to import.

            axis = 1 if self.channels_first else -1
            scores = special.softmax(scores, axis) if activation == "softmax" else special.expit(scores)
        return np.moveaxis(scores, 1, -1) if self.channels_first else scores


def _z_scored(patch: Floats) -> NDArray[Any]:
    """A constant channel becomes 0."""
    wide, axes = patch.astype(np.float64), tuple(range(patch.ndim - 1))
    std = wide.std(axes)
    scored: NDArray[Any] = (wide - wide.mean(axes)) / np.where(std, std, np.inf)
    return scored
