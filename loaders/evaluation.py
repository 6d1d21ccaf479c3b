"""`eval_input`: tiles that weigh every voxel once."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from voxelbeam.dataset import checks
from voxelbeam.dataset.labels import Labels
from voxelbeam.dataset.selection import Selection
from voxelbeam.errors import UsageError
from voxelbeam.loaders.draws import Draw, Draws
from voxelbeam.loaders.forms import ImageForm, LabelForm
from voxelbeam.loaders.hosts import Host, Input, threads
from voxelbeam.loaders.shards.choice import volume_reader
from voxelbeam.loaders.targets import Targets, rows_of
from voxelbeam.loaders.volumes import StoredVolume
from voxelbeam.loaders.window import Window
from voxelbeam.storage import Path

_Tensors = tuple[tf.Tensor, ...]


def eval_input(
    path: Path,
    split: str | Sequence[str] = "validation",
    *,
    batch_size: int,
    patch: Sequence[int] | None = None,
    fold: int | None = None,
    tiles: str = "all",
    with_case: bool = False,
    dtype: str = "bfloat16",
    labels: Labels = "index",
    targets: Sequence[str] | None = None,
    rescale_weight: bool = False,
    standardize: bool = False,
    center_slice: bool = False,
    rgb: bool = False,
    channels_first: bool = False,
    pad: str = "background",
) -> Input:
    """One pass of patches that tile each case. `docs/loaders.md` is the manual.

    Args:
        path: The dataset's folder, local or `gs://`.
        split: A split, or a list of them.
        batch_size: Patches in a step, over all replicas.
        patch: `(d, h, w)`, `(h, w)` for 2-D batches, or None for the whole record.
        fold: In a dataset with folds, the one that is `validation`. The others are `train`.
        tiles: `all`, or `center` for one patch from the middle of each case, or of each slice in 2-D.
        with_case: Add each patch's row in `cases.jsonl`, last. It is -1 where a patch only fills a batch.
        dtype: Of the image, and of labels with channels: `bfloat16`, `float16` or `float32`.
        labels: `index`, `one_hot`, `one_hot_no_background`, `binary`, or regions such as `[[1, 2], [2]]`.
        targets: Names of the dataset's targets. The label's place then holds a dict of them, with `"label"`
            where the cases have one. `annotated` and `present` are named here too.
        rescale_weight: Multiply every weight by one number, so that their mean over the pass is 1. Keras
            divides a loss by all voxels, whatever they weigh, so its `val_loss` is right only with this.
        standardize: Z-score each channel of each patch.
        center_slice: 2.5-D: an odd number of slices in, and the middle one's label out.
        rgb: Repeat a single channel to three.
        channels_first: Put the channel axis after the batch axis.
        pad: What lies outside a case: `background` or `edge`.

    Returns:
        An `Input` of `(image, label, weight)`, in `.steps` batches on every host. `weight` is 1 exactly once
        for each voxel, and 0 on padding, on repeats, and where nobody annotated.

    Raises:
        UsageError: An argument is wrong. The message has the choices.
        DataError: The dataset is missing or damaged.
    """
    selection = Selection.open(path, split, fold)
    labelled, chosen_targets = selection.labelled, Targets.checked(selection, targets)
    if not labelled and not chosen_targets.values:
        raise UsageError(f"split={split!r} has cases without labels to evaluate against. Use predict.")
    window = Window(selection.patch_sides(patch), center_slice, pad)
    tiling = _Tiling(window, center_only=checks.one_of("tiles", tiles, ["all", "center"]) == "center")
    form = ImageForm.checked(
        selection, dtype=dtype, standardize=standardize, rgb=rgb, channels_first=channels_first
    )
    label_form = LabelForm.checked(selection, labels, form)
    selection.warn_of_dropped_labels()
    counts = tiling.counts(np.array([case.record_shape for case in selection.cases], np.int32))
    each = counts.prod(axis=1) * list(map(selection.takes, selection.cases))
    draws = Draws(selection, volume_reader(selection, label=labelled), each=each)
    weighed = tiling.weighed_voxels(selection) if rescale_weight else None

    def cut(volume: StoredVolume, draw: Draw) -> _Tensors:
        place = tf.unravel_index(tf.cast(draw.within_record, tf.int32), tf.gather(counts, draw.case))
        start, weight = tiling.tile(volume.extent, tf.ensure_shape(place, [3]))
        image, label = window.cut(volume, start)
        image = form(image)
        return (
            (draw.case, image, weight) if label is None else (draw.case, image, weight, window.core_of(label))
        )

    def finish(cases: tf.Tensor, image: tf.Tensor, weight: tf.Tensor, stored: tf.Tensor | None = None) -> Any:
        if stored is not None and (annotated := label_form.weight(stored, cases)) is not None:
            weight *= annotated
        if weighed:
            weight *= batches.steps * batch_size * math.prod(window.core) / weighed
        label = chosen_targets.with_label(None if stored is None else label_form(stored), cases)
        return (image, label, weight, rows_of(selection, cases)) if with_case else (image, label, weight)

    def build(host: Host) -> tf.data.Dataset:
        borders = np.unique(np.clip(draws.borders(), host.first, host.stop))
        runs = tf.data.Dataset.from_tensor_slices((borders[:-1], borders[1:], np.zeros_like(borders[1:])))
        patches = draws.patches(cut, lambda read_runs: read_runs(runs, 1))
        filled = patches.concatenate(_blanks(patches)).take(host.draws)
        finished = filled.batch(host.batch_size, drop_remainder=True).map(finish, threads(4))
        steps = host.draws // host.batch_size
        return finished.apply(tf.data.experimental.assert_cardinality(steps)).prefetch(2)

    batches = Input(build, draws=draws.total, batch_size=batch_size)
    return batches


@dataclass(frozen=True)
class _Tiling:
    window: Window
    center_only: bool

    @property
    def _tiled(self) -> tuple[bool, bool, bool]:
        """The axes that are covered whole. A 2-D or 2.5-D patch visits every slice in any case."""
        return (len(self.window.label_sides) == 2, False, False) if self.center_only else (True, True, True)

    def counts(self, extents: NDArray[np.int32]) -> NDArray[np.int32]:
        return np.where(self._tiled, -(-extents // self.window.core), 1).astype(np.int32)

    def weighed_voxels(self, selection: Selection) -> int:
        """The sum of the weights of one pass."""
        cases = [case for case in selection.chosen if not case.is_weightless]
        ignored = sum(case.ignored_voxels for case in cases) if selection.labelled else 0
        if ignored and self.center_only:
            demand = "it is not known ahead how many ignored voxels the centres hold. Give tiles='all'."
            raise checks.refusal("rescale_weight", True, demand)
        extents = np.array([case.record_shape for case in cases], np.int64).reshape(-1, 3)
        covered = np.where(self._tiled, extents, np.minimum(extents, self.window.core)).prod(axis=1)
        return int(covered @ [case.records for case in cases]) - ignored

    def tile(self, extent: tf.Tensor, place: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """A tile's start and weight. The last along an axis moves back, to see voxels rather than padding."""
        own = place * self.window.core
        inside = tf.clip_by_value(own, *self.window.limits(extent))
        start = tf.where(self._tiled, inside, self.window.centered(extent))
        voxels = [start[axis] + tf.range(side) for axis, side in enumerate(self.window.core)]
        d, h, w = (
            tf.cast((v >= own[axis]) & (v < extent[axis]), tf.float32) for axis, v in enumerate(voxels)
        )
        return start, tf.reshape(d[:, None, None] * h[:, None] * w, self.window.label_sides)


def _blanks(patches: tf.data.Dataset) -> tf.data.Dataset:
    """Patches of no weight and no case, without end."""
    _, *arrays = patches.element_spec
    return tf.data.Dataset.counter().map(
        lambda _: (-1, *(tf.zeros(spec.shape, spec.dtype) for spec in arrays))
    )
