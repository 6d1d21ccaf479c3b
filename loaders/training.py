"""`train_input`: random patches, for ever."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from voxelbeam.dataset import checks
from voxelbeam.dataset.balance import checked_balance, draws_of_each
from voxelbeam.dataset.labels import Labels
from voxelbeam.dataset.sampling import check_sampling
from voxelbeam.dataset.selection import Selection
from voxelbeam.loaders.augment.chain import Augment, Chain
from voxelbeam.loaders.augment.resampling import Resampling
from voxelbeam.loaders.draws import Draw, Draws
from voxelbeam.loaders.epochs import Epochs
from voxelbeam.loaders.forms import ImageForm, LabelForm
from voxelbeam.loaders.hosts import Host, Input, threads
from voxelbeam.loaders.placement import PatchPlacement
from voxelbeam.loaders.shards.choice import readers_within, volume_reader, warn_of_waste
from voxelbeam.loaders.shards.stream import StreamReader
from voxelbeam.loaders.targets import Targets, rows_of
from voxelbeam.loaders.volumes import DecodedVolume, Patch, StoredVolume
from voxelbeam.loaders.window import Window
from voxelbeam.storage import Path

# From this many voxels a patch outgrows the processor's cache, and each op is a trip through memory.
# XLA fuses the cut, the augmentations and the cast into one.
_COMPILE_FROM = 1 << 18


def train_input(
    path: Path,
    *,
    batch_size: int,
    patch: Sequence[int] | None = None,
    split: str | Sequence[str] = "train",
    fold: int | None = None,
    dtype: str = "bfloat16",
    labels: Labels = "index",
    targets: Sequence[str] | None = None,
    with_case: bool = False,
    patches_per_record: int = 1,
    foreground_share: float = 0,
    sampling: str = "uniform",
    augment: Augment = (),
    standardize: bool = False,
    center_slice: bool = False,
    rgb: bool = False,
    channels_first: bool = False,
    pad: str = "background",
    seed: int | None = None,
    start_epoch: int = 0,
    shuffle_bytes: int = 1 << 30,
    readers: int = 8,
    read_bytes: int = 4 << 30,
    balance: str | None = None,
    cases: Iterable[str] | None = None,
) -> Input:
    """Batches of random patches, without end. `docs/loaders.md` is the manual.

    Args:
        path: The dataset's folder, local or `gs://`.
        batch_size: Patches in a step, over all replicas.
        patch: `(d, h, w)`, `(h, w)` for 2-D batches, or None for the whole record.
        split: A split, or a list of them.
        fold: In a dataset with folds, the one that is `validation`. The others are `train`.
        dtype: Of the image, and of labels with channels: `bfloat16`, `float16` or `float32`.
        labels: `index`, `one_hot`, `one_hot_no_background`, `binary`, or regions such as `[[1, 2], [2]]`.
        targets: Names of the dataset's targets. The label's place then holds a dict of them, with `"label"`
            where the cases have one. `annotated` and `present` are named here too.
        with_case: Add each patch's row in `cases.jsonl`, last.
        patches_per_record: How many patches each record gives in an epoch.
        foreground_share: The share of patches that are centred on a labelled voxel of a random class.
        sampling: Where the other patches lie: `uniform`, `center` or `normal`.
        augment: `"nnunet"`, or a list of names, augmentations and functions. See `docs/loaders.md`.
        standardize: Z-score each channel of each patch, after augmentation.
        center_slice: 2.5-D: an odd number of slices in, and the middle one's label out.
        rgb: Repeat a single channel to three.
        channels_first: Put the channel axis after the batch axis.
        pad: What lies outside a case: `background` or `edge`.
        seed: Makes the batches repeat, within one release of voxelbeam. With None, each run draws other patches.
        start_epoch: The epoch to begin with, to resume a run.
        shuffle_bytes: Memory for the finished patches that wait to be shuffled.
        readers: The most stretches of the dataset that are read side by side.
        read_bytes: Memory for whole records, where they are streamed. Fewer readers keep to it.
        balance: A target. Cases of its rarer words are repeated, until an epoch has as many patches of each.
        cases: The ids of the only cases to draw from, which lie in `split`.

    Returns:
        An `Input` of `(image, label)`, or of `(image, label, weight)` where the dataset has ignored voxels.
        Cases without labels or `targets` give images alone.

    Raises:
        UsageError: An argument is wrong. The message has the choices.
        DataError: The dataset is missing or damaged.
    """
    selection = Selection.open(path, split, fold).of_cases(cases)
    labelled = selection.labelled
    window = Window(selection.patch_sides(patch), center_slice, pad)
    check_sampling(selection, sampling, foreground_share)
    placement = PatchPlacement(window, sampling, foreground_share)
    image = tf.TensorSpec([*window.sides, len(selection.manifest.channels)], tf.float32)
    chain = Chain.checked(augment, image, labelled=labelled, ignore_index=selection.manifest.ignore_index)
    form = ImageForm.checked(
        selection, dtype=dtype, standardize=standardize, rgb=rgb, channels_first=channels_first
    )
    label_form = LabelForm.checked(selection, labels, form)
    chosen_targets = Targets.checked(selection, targets)
    readers = readers_within(selection, readers, read_bytes)
    epochs = Epochs(seed=seed, start_epoch=start_epoch, shuffle_bytes=shuffle_bytes, readers=readers)
    each = checks.whole("patches_per_record", patches_per_record)
    selection.warn_of_dropped_labels()
    reader = volume_reader(selection, label=labelled, foreground=foreground_share > 0)
    if isinstance(reader, StreamReader) and each == 1:
        warn_of_waste(selection, math.prod(window.sides))
    balance = checked_balance(selection, balance)
    draws = Draws(selection, reader, each=draws_of_each(selection, balance, each, seed or 0))

    def finish(image: tf.Tensor, cases: tf.Tensor, stored: tf.Tensor | None = None) -> Any:
        label = None if stored is None else label_form(stored)
        weight = None if stored is None else label_form.weight(stored, cases)
        rows = rows_of(selection, cases) if with_case else None
        parts = [part for part in (chosen_targets.with_label(label, cases), weight, rows) if part is not None]
        return (image, *parts) if parts else image

    def build(host: Host) -> tf.data.Dataset:
        cutter = _PatchCutter(selection, placement, chain, form)
        batches = epochs.batches(draws, host, cutter, cutter.patch_bytes)
        return batches.map(finish, threads(4)).prefetch(2)

    return Input(build, draws=draws.total, batch_size=batch_size)


@dataclass(frozen=True)
class _PatchCutter:
    """From a volume, however it is read, to a finished image, its case, and its label as it is stored."""

    selection: Selection
    placement: PatchPlacement
    chain: Chain
    form: ImageForm

    def __call__(self, volume: StoredVolume, draw: Draw) -> tuple[tf.Tensor, ...]:
        place_seed, built_in_seed, rest_seed, warp_seed = tf.unstack(tf.random.split(draw.seed, 4))
        window, start = self.placement.window, self.placement.start(volume, place_seed)
        warps, built_in, rest = self.chain.parts()

        def augment(image: tf.Tensor, label: tf.Tensor | None, seed: tf.Tensor) -> Patch:
            patch = built_in(tf.cast(image, tf.float32), label, seed)
            return patch if rest.steps else self._finish(*patch)

        def cut_and_augment(volume: DecodedVolume, start: tf.Tensor, seed: tf.Tensor) -> Patch:
            return augment(*window.cut_in_xla(volume, start), seed)

        # XLA compiles once for each shape that it is given, and the user's functions may not compile at all.
        if warps:
            resampling = Resampling(warps, window, self._compiled)
            patch = resampling.cut(volume, start, self._spacing(draw.case), warp_seed)
            image, label = self._compiled(augment)(*patch, built_in_seed)
        elif self._large and isinstance(volume, DecodedVolume) and window.never_pads(volume):
            voxels = volume._replace(foreground_index=None, foreground_class=None)
            image, label = self._compiled(cut_and_augment)(voxels, start, built_in_seed)
        elif built_in.steps or rest.steps:
            image, label = self._compiled(augment)(*window.cut_stored(volume, start), built_in_seed)
        else:  # XLA would copy the label only to hand it back.
            image, label = window.cut_stored(volume, start)
            image, _ = self._compiled(augment)(image, None, built_in_seed)
            label = None if label is None else window.core_of(label)
        if rest.steps:
            image, label = self._finish(*rest(image, label, rest_seed))
        return (image, draw.case) if label is None else (image, draw.case, label)

    @property
    def patch_bytes(self) -> int:
        manifest, window = self.selection.manifest, self.placement.window
        channels = 3 if self.form.rgb else len(manifest.channels)
        label_bytes = tf.as_dtype(manifest.label_dtype).size if self.selection.labelled else 0
        return int(
            math.prod(window.sides) * channels * self.form.dtype.size + math.prod(window.core) * label_bytes
        )

    def _spacing(self, case: tf.Tensor) -> tf.Tensor:
        """In millimetres, taken as 1 where the files did not say."""
        unknown = self.selection.manifest.spacing or (1, 1, 1)
        spacings = [(case.grid and case.grid.spacing) or unknown for case in self.selection.cases]
        return tf.gather(np.array(spacings, np.float32), case)

    def _finish(self, image: tf.Tensor, label: tf.Tensor | None) -> Patch:
        return self.form(image), None if label is None else self.placement.window.core_of(label)

    @property
    def _large(self) -> bool:
        return math.prod(self.placement.window.sides) >= _COMPILE_FROM

    def _compiled(self, function: Callable[..., Patch]) -> Callable[..., Patch]:
        if self._large:
            function = tf.function(function, jit_compile=True, autograph=False)
        return function
