"""`predict`: whole cases through a model, by sliding windows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from voxelbeam.dataset import checks
from voxelbeam.dataset.cases import each_case
from voxelbeam.dataset.selection import Selection
from voxelbeam.dataset.sliding_window import Floats, Model, SlidingWindow, checked_models
from voxelbeam.dataset.window import WindowShape
from voxelbeam.loaders.forms import ImageForm
from voxelbeam.loaders.shards.choice import can_map
from voxelbeam.storage import Path

_ACTIVATIONS = {"softmax": tf.nn.softmax, "sigmoid": tf.nn.sigmoid}


def predict(
    model: Model | Sequence[Model],
    path: Path,
    split: str | Sequence[str],
    *,
    patch: Sequence[int] | None = None,
    overlap: float = 0.5,
    batch_size: int = 1,
    activation: str | None = None,
    mirror: bool = False,
    fold: int | None = None,
    dtype: str = "bfloat16",
    standardize: bool = False,
    center_slice: bool = False,
    rgb: bool = False,
    channels_first: bool = False,
    pad: str = "background",
) -> Iterator[tuple[str, Floats]]:
    """Run a model over whole cases, by sliding windows that are blended with Gaussian weights.

    The model gets batches of one static shape, in the form that `train_input` gives with the same options.

    Args:
        model: Maps a batch to one array of its spatial shape, with a channel axis. A list is averaged.
        path: The dataset's folder, local or `gs://`.
        split: A split, or a list of them.
        patch: The window: `(d, h, w)`, `(h, w)`, or None for the whole record.
        overlap: The least share of a window that the next one covers too.
        batch_size: Windows in a call of the model. The last call is filled.
        activation: `softmax` or `sigmoid`, for a model that returns logits. It comes before any averaging.
        mirror: Average over every flip.
        fold: In a dataset with folds, the one that is `validation`. The others are `train`.
        dtype: Of the model's input: `bfloat16`, `float16` or `float32`.
        standardize: Z-score each channel of each window.
        center_slice: 2.5-D: an odd number of slices in, and an answer for the middle one out.
        rgb: Repeat a single channel to three.
        channels_first: The model's input and output have the channel axis after the batch axis.
        pad: What lies outside a case: `background` or `edge`.

    Returns:
        Each case's id and float32 probabilities `[D, H, W, K]`, one at a time, as `voxelbeam.restore`
        takes them.

    Raises:
        UsageError: An argument is wrong, or the model returns another shape.
        DataError: The dataset is missing or damaged, or a record is not the case that is listed there.
    """
    selection = Selection.open(path, split, fold)
    # Whole cases are stacked again from their slices, so a patch of any depth can be cut from them.
    sides = selection.whole_record() if patch is None else checks.sides("patch", patch, "dhw", "hw")
    window = WindowShape(sides, center_slice, pad)
    form = ImageForm.checked(
        selection, dtype=dtype, standardize=standardize, rgb=rgb, channels_first=channels_first
    )
    slide = SlidingWindow(
        checked_models(model), _Tensors(form), window, overlap, batch_size, activation, mirror
    )
    return _predictions(slide, selection)


def _predictions(slide: SlidingWindow, selection: Selection) -> Iterator[tuple[str, Floats]]:
    if can_map(selection):  # On a local disk, damage is cheap to find early.
        for file in selection.files:
            file.check()
    for entry, case in each_case(selection, selection.chosen, with_labels=False):
        yield entry.case_id, slide(case.image, case.background)
        del case


@dataclass(frozen=True)
class _Tensors:
    """`Tensors` in TensorFlow. The input has its form from the very code that training uses."""

    form: ImageForm

    @property
    def channels_first(self) -> bool:
        return self.form.channels_first

    def batch(self, patches: Sequence[Floats]) -> tf.Tensor:
        return tf.stack([self.form(tf.constant(patch)) for patch in patches])

    def flip(self, batch: tf.Tensor, axes: Sequence[int]) -> tf.Tensor:
        return tf.reverse(batch, axes)

    def scores(self, output: Any, activation: str | None) -> tf.Tensor:
        output = tf.cast(output, tf.float32)
        if self.channels_first:
            output = tf.transpose(output, [0, *range(2, len(output.shape)), 1])
        return _ACTIVATIONS[activation](output) if activation else output
