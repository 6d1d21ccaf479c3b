"""`predict`: whole cases through a model, by sliding windows."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from voxelbeam.dataset import checks
from voxelbeam.dataset.cases import checked_records
from voxelbeam.dataset.selection import Path, Selection
from voxelbeam.errors import BadFile, DataError, UsageError
from voxelbeam.geometry import Box, triple
from voxelbeam.loaders.forms import ImageForm
from voxelbeam.loaders.shards import wrong_case
from voxelbeam.loaders.shards.choice import can_map
from voxelbeam.loaders.shards.mapped import MappedReader
from voxelbeam.loaders.volumes import DecodedVolume, StoredVolume, case_id_of, decode_volume
from voxelbeam.loaders.window import Window
from voxelbeam.records import numpy_dtype, read_records

Model = Callable[[tf.Tensor], Any]
Floats = NDArray[np.float32]
_ACTIVATIONS = {"softmax": tf.nn.softmax, "sigmoid": tf.nn.sigmoid}
_SIGMA = 1 / 8  # Of a window's side: a model sees least at the border, so the border counts least.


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
    window = Window.checked(selection, patch, center_slice=center_slice, pad=pad, whole_cases=True)
    form = ImageForm.checked(
        selection, dtype=dtype, standardize=standardize, rgb=rgb, channels_first=channels_first
    )
    models = [model] if callable(model) else checks.listed(model)
    if not models or not all(map(callable, models)):
        raise checks.refusal("model", model, "give a model or a function, or a list of them.")
    if activation is not None:
        checks.one_of("activation", activation, _ACTIVATIONS)
    if checks.number("overlap", overlap, most=1) == 1:
        raise checks.refusal("overlap", overlap, "the windows would never move. Give less than 1.")
    ensemble = _Ensemble(models, window, form, checks.whole("batch_size", batch_size), activation, mirror)
    return ((case_id, _slide(ensemble, volume, overlap)) for case_id, volume in _cases(selection))


@dataclass(frozen=True)
class _Ensemble:
    """The mean answer of all models under all flips."""

    models: Sequence[Model]
    window: Window
    form: ImageForm
    batch_size: int
    activation: str | None
    mirror: bool

    def __call__(self, patches: list[tf.Tensor]) -> Floats:
        """From up to `batch_size` float32 patches to `[patches, *core, K]`."""
        images = [self.form(patch) for patch in patches]
        batch = tf.stack(images + images[-1:] * (self.batch_size - len(images)))
        # Spatial axes count from the last, so that they also hold for a 2.5-D answer, which lacks the depth.
        axes = range(-len(self.window.sides), 0) if self.mirror else range(0)
        flips = [flip for count in range(len(axes) + 1) for flip in itertools.combinations(axes, count)]
        total = sum(self._answer(model, batch, flip) for model in self.models for flip in flips)
        mean: Floats = np.asarray(total / (len(self.models) * len(flips)))
        return mean.reshape(self.batch_size, *self.window.core, -1)[: len(patches)]

    def _answer(self, model: Model, batch: tf.Tensor, flip: Sequence[int]) -> tf.Tensor:
        first, sides = self.form.channels_first, self.window.label_sides
        output = model(tf.reverse(batch, [axis if first else axis - 1 for axis in flip]))
        shape = tuple(getattr(output, "shape", ()))
        if shape[:1] != (self.batch_size,) or (shape[2:] if first else shape[1:-1]) != sides:
            wanted = (self.batch_size, "K", *sides) if first else (self.batch_size, *sides, "K")
            raise UsageError(
                f"The model returned {shape or type(output).__name__} for a batch of {tuple(batch.shape)}. "
                f"predict needs one array of ({', '.join(map(str, wanted))}): wrap the model in a function."
            )
        output = tf.cast(output, tf.float32)
        if first:
            output = tf.transpose(output, [0, *range(2, len(shape)), 1])
        if self.activation:
            output = _ACTIVATIONS[self.activation](output)
        return tf.reverse(output, [axis - 1 for axis in flip if axis >= -len(sides)])


class _Stop(NamedTuple):
    """A window's place along one axis, and its share of each voxel that it covers there."""

    start: int
    shares: Floats


def _slide(ensemble: _Ensemble, volume: StoredVolume, overlap: float) -> Floats:
    window, whole = ensemble.window, Box.whole(triple(volume.extent.numpy().tolist()))
    firsts, lasts = np.array(window.limits(volume.extent)).tolist()
    axes = [_stops(*axis, overlap) for axis in zip(firsts, lasts, window.core, strict=True)]
    places, result = itertools.product(*axes), np.zeros(0, np.float32)
    while batch := list(itertools.islice(places, ensemble.batch_size)):
        starts = [triple(stop.start for stop in place) for place in batch]
        with tf.device("CPU:0"):  # Or a whole mapped shard would be copied to the accelerator.
            patches = [window.cut(volume, tf.constant(start))[0] for start in starts]
        answers = ensemble(patches)
        if not result.size:
            result = np.zeros((*whole.shape, answers.shape[-1]), np.float32)
        for (d, h, w), start, answer in zip(batch, starts, answers, strict=True):
            weighted = answer * (d.shares[:, None, None] * h.shares[:, None] * w.shares)[..., None]
            inside = whole & Box(start, triple(np.add(start, window.core).tolist()))
            result[inside.slices()] += weighted[inside.slices(start)]
    return result


def _stops(first: int, last: int, side: int, overlap: float) -> list[_Stop]:
    """Evenly spread windows. The shares of a voxel add up to 1 along each axis, and so in the volume too."""
    stride = max(int(side * (1 - overlap)), 1)
    offsets = np.linspace(0, last - first, -(-(last - first) // stride) + 1).round().astype(int).tolist()
    bell = np.exp(-0.5 * ((np.arange(side) - (side - 1) / 2) / (side * _SIGMA)) ** 2)
    total = np.zeros(last - first + side)
    for offset in offsets:
        total[offset : offset + side] += bell
    return [_Stop(first + at, (bell / total[at : at + side]).astype(np.float32)) for at in offsets]


def _cases(selection: Selection) -> Iterator[tuple[str, StoredVolume]]:
    """Whole cases, one at a time."""
    if selection.manifest.kind == "tiles":
        volumes = _tiled_volumes(selection)
    elif selection.manifest.kind == "volumes" and can_map(selection):
        volumes = _mapped_volumes(selection)
    else:
        volumes = _decoded_volumes(selection)
    return zip((case.case_id for case in selection.cases), volumes, strict=True)


@tf.autograph.experimental.do_not_convert  # type: ignore[untyped-decorator]
def _mapped_dataset(selection: Selection) -> tf.data.Dataset:
    reader = MappedReader(selection, label=False)
    return tf.data.Dataset.zip(reader.maps(), tf.data.Dataset.range(len(selection.cases))).map(reader.volume)


def _mapped_volumes(selection: Selection) -> Iterator[StoredVolume]:
    yield from _mapped_dataset(selection)


def _tiled_volumes(selection: Selection) -> Iterator[StoredVolume]:
    """Windows overlap, so each case is decoded once, whole."""
    dtype = numpy_dtype(str(selection.manifest.dtype))
    for case in selection.cases:
        with selection.files[case.shard].records(case.first_record, 1, case.tiles) as records:
            (record,) = checked_records(records, case.case_id, 1)
            image = np.empty((*record.shape, len(record.background)), dtype)
            record.read(Box.whole(record.shape), image, None)
        with tf.device("CPU:0"):
            volume = DecodedVolume(tf.constant(image), tf.constant(record.background))
        del image
        yield volume


def _decoded_volumes(selection: Selection) -> Iterator[StoredVolume]:
    """Slices are stacked again."""
    for shard, cases in itertools.groupby(selection.cases, key=lambda case: case.shard):
        path = selection.paths[shard]
        records = map(tf.constant, read_records(path, selection.manifest.compression))
        for case in cases:
            parts = []
            for record in itertools.islice(records, case.records):
                if (found := case_id_of(record).numpy().decode(errors="replace")) != case.case_id:
                    raise DataError("".join(wrong_case(path, found, case.case_id)))
                parts.append(decode_volume(selection, record, label=False))
            if len(parts) < case.records:
                raise BadFile(path, "It ends too early.", "Copy or build it again.")
            yield parts[0]._replace(image=tf.concat([part.image for part in parts], axis=0))
