"""The first pass over a volume: its box, its statistics and its classes."""

from collections.abc import Callable, Iterator
from typing import TypeVar

import numpy as np

from voxelbeam.errors import BadFile, some
from voxelbeam.geometry import EMPTY_BOX, Box
from voxelbeam.manifest import Scaling
from voxelbeam.normalising import Normaliser
from voxelbeam.transforms.case import Case
from voxelbeam.transforms.plausibility.profile import Profile, tissue_outside
from voxelbeam.transforms.scan.memory import alone_if_refused
from voxelbeam.transforms.scan.reader import open_volume
from voxelbeam.transforms.scan.settings import ChannelSpec, ScanSettings
from voxelbeam.transforms.scan.summary import ChannelSummary, Summary, split_at
from voxelbeam.transforms.scan.volume import Volume, class_name
from voxelbeam.transforms.statistics.histogram import Histogram
from voxelbeam.transforms.statistics.moments import Moments
from voxelbeam.transforms.voxels.arrays import SLAB_VOXELS, Array, every_value, is_16_bit, nonzero_box, slabs
from voxelbeam.transforms.voxels.labels import count_classes, foreground_box, is_foreground

T = TypeVar("T")


def read_and_measure(case: Case, settings: ScanSettings, finish: Callable[[Volume, Summary], T]) -> T:
    """Call `finish` while the case is still in memory. Raises `BadFile` or `FaultyCases` if it is faulty."""

    def attempt(alone: bool) -> T:
        with open_volume(case, settings, alone) as volume:
            return finish(volume, _measure(case, volume, settings))

    return alone_if_refused(attempt)


def _measure(case: Case, volume: Volume, settings: ScanSettings) -> Summary:
    """Raises `BadFile` if the settings cannot store these voxels."""
    label, ignored = volume.voxels.label, volume.voxels.ignored(settings)
    window = settings.window(volume.grid.shape) & Box.whole(volume.grid.shape)
    label_box, label_voxels, cut = EMPTY_BOX, None, 0
    if label is not None:
        _check_classes(case, volume, settings)
        label_box, label_voxels, cut = _count_label(volume, label, window, settings)
        if not volume.source_voxels and not case.unlabelled:
            volume.warn("empty_label", "no foreground")

    box, channels, histograms = label_box, [], []
    for index, (spec, channel) in enumerate(zip(settings.channels, volume.voxels.channels, strict=True)):
        if index in case.missing_channels:
            channels.append(ChannelSummary(Moments(), 0, 0, Profile(), is_missing=True))
            histograms.append(Histogram())
            continue
        own_box = nonzero_box(channel) & window
        box |= own_box
        inner = channel[own_box.slices()]
        if spec.mask != "label":
            moments, histogram = _measure_nonzero(inner, spec), Histogram()
        elif label is not None and label_voxels:
            parts = _labelled(channel[label_box.slices()], label[label_box.slices()], ignored)
            moments, histogram = _measure_labelled(parts, sum(label_voxels.values()), channel, spec)
        else:
            moments, histogram = Moments(), Histogram()
        low, high = _extremes(inner, has_margin=own_box != window)
        _check_storable(case, moments, low, high, spec, settings)
        profile = Profile.of(
            inner,
            high,
            volume.units[index] or spec.unit,
            volume.grid.spacing,
            spec.clip,
            tissue_outside(channel, window),
        )
        channels.append(ChannelSummary(moments, low, high, profile))
        histograms.append(histogram)

    within, beyond = (0, "") if label is None or ignored is None else split_at(label, ignored, box)
    descriptions = tuple(" ".join(text.split()) for text in volume.descriptions)
    return Summary(
        grid=volume.grid,
        digest=volume.voxels.digest(),
        source=volume.source,
        box=box,
        channels=tuple(channels),
        histograms=tuple(histograms),
        label_voxels=label_voxels,
        label_voxels_cut=cut,
        ignored_voxels=within,
        ignored_beyond=beyond,
        label_values=volume.label_values,
        descriptions=descriptions if any(descriptions) else (),
        structures=volume.structures,
        overlap_voxels=volume.overlap_voxels,
        annotated=_annotated(volume, settings) if settings.recipe.absent_class == "unknown" else (),
        masks=volume.masks,
        warnings=volume.warnings,
    )


def _count_label(
    volume: Volume, label: Array, window: Box, settings: ScanSettings
) -> tuple[Box, dict[int, int], int]:
    """The box of the foreground within `window`, each class's voxels there, and the voxels outside it."""
    ignored = volume.voxels.ignored(settings)

    def count(box: Box) -> dict[int, int]:
        return {
            index: count for index, count in count_classes(label[box.slices()]).items() if index != ignored
        }

    whole = foreground_box(label, ignored)
    box = whole & window
    on_grid = count(whole) if volume.label_step else dict(sorted(volume.source_voxels.items()))
    stored = on_grid if box == whole else count(box)
    for index in sorted(volume.source_voxels.keys() - stored.keys()):
        step = "the crop" if index in on_grid else volume.label_step
        volume.warn("class_lost", f"{class_name(index, volume.label_values, settings)}, to {step}")
    cut = sum(on_grid.values()) - sum(stored.values())
    if cut:
        volume.warn("label_cut", f"{cut} voxels")
    return box, stored, cut


def _annotated(volume: Volume, settings: ScanSettings) -> tuple[int, ...]:
    """As the source has them: a class that resampling or a crop has lost was annotated all the same."""
    label_map = settings.recipe.label_map or {}
    of_masks = (label_map.get(value, value) for value in range(1, volume.masks + 1))
    return tuple(sorted({*volume.source_voxels, *volume.structures, *of_masks}))


def _measure_nonzero(voxels: Array, spec: ChannelSpec) -> Moments:
    if is_16_bit(voxels) and not spec.clip:
        return Moments.of_nonzero_integers(voxels)
    parts = (voxels[run] for run in slabs(voxels.shape))
    return sum((Moments.of(part[part != 0], spec.clip) for part in parts), Moments())


def _labelled(channel: Array, label: Array, ignored: int | None) -> Iterator[Array]:
    for run in slabs(label.shape, 4 * SLAB_VOXELS):
        yield channel[run][is_foreground(label[run], ignored)]


def _measure_labelled(
    parts: Iterator[Array], count: int, channel: Array, spec: ChannelSpec
) -> tuple[Moments, Histogram]:
    """Of the `count` labelled voxels of `channel`, which come in `parts`."""
    if is_16_bit(channel) and not spec.clip and count > SLAB_VOXELS:
        values = every_value(channel.dtype)
        counts = np.zeros(len(values), np.int64)
        for part in parts:
            counts += np.bincount(part.view(np.uint16), minlength=len(values))
        (found,) = counts.nonzero()
        found = found[values[found].argsort()]
        histogram = Histogram.of_counts(values[found], counts[found]) if spec.method == "ct" else Histogram()
        return Moments.of_counts(values[found], counts[found]), histogram
    voxels, filled = np.empty(count, channel.dtype), 0
    for part in parts:
        voxels[filled : filled + part.size] = part
        filled += part.size
    histogram = Histogram.of(voxels, spec.clip) if spec.method == "ct" else Histogram()
    return Moments.of(voxels, spec.clip), histogram


def _extremes(voxels: Array, has_margin: bool) -> tuple[float, float]:
    low, high = (0.0, 0.0) if has_margin else (np.inf, -np.inf)
    for run in slabs(voxels.shape, 4 * SLAB_VOXELS):
        low, high = min(low, float(voxels[run].min())), max(high, float(voxels[run].max()))
    return low, high


def _check_storable(
    case: Case, moments: Moments, low: float, high: float, spec: ChannelSpec, settings: ScanSettings
) -> None:
    # The one scaling that is known by now, so that the case can stay out of the statistics.
    if spec.method == "none":
        Normaliser(Scaling(clip=spec.clip), settings.recipe.dtype).check_fits(
            case.place, spec.name, low, high
        )
    if spec.method == "case" and spec.mask == "label" and not moments.count:
        cause = "It has no labelled voxel to take its own statistics from."
        raise BadFile(case.place, cause, "Use --mask nonzero with --normalize case.")


def _check_classes(case: Case, volume: Volume, settings: ScanSettings) -> None:
    known = len(settings.inherited.labels)
    new = [value for value, index in volume.label_values.items() if index >= known]
    if known and new:
        cause = f"It has label values that the earlier dataset has no class for: {some(new)}."
        raise BadFile(
            case.labels[0].file.path, cause, "Mend the file, or build a new dataset from all cases."
        )
