"""The numbers that cases are compared by, from their rows alone, and the cases that lie far from the others."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from enum import Enum
from math import prod
from typing import NamedTuple

import numpy as np

from voxelbeam.manifest import CaseRow, Channel, Manifest
from voxelbeam.transforms.voxels.arrays import Array
from voxelbeam.transforms.voxels.orientation import orient_grid

OUTLIER_FROM = 4.0
"""Robust standard deviations from the median."""
_STD_PER_MAD = 1.4826
_FEWEST_CASES = 4
_POPULATION_CASES, _POPULATION_SHARE, _POPULATION_REACH = 5, 0.02, 2.0
_USUAL_CLASS_SHARE = 0.9
_AXES = ("depth", "height", "width")


class Topic(Enum):
    MEAN = "mean"
    STD = "std"
    CONTRAST = "contrast"
    COUNTED = "voxels counted"
    LABEL = "label volume"
    SHAPE = "shape"
    SPACING = "spacing"
    STORED = "stored shape"


class Measure(NamedTuple):
    """One number that cases are compared by. `position` is that of its channel, class or axis."""

    topic: Topic
    position: int
    name: str
    unit: str = ""


Measures = dict[Measure, dict[int, float]]
"""For each case that has the measure, by its number."""


class Outlier(NamedTuple):
    number: int
    measure: Measure
    value: float
    median: float
    is_ratio: bool
    """Whether it was compared by its logarithm."""
    score: float


def measures_of(row: CaseRow, manifest: Manifest) -> Iterator[tuple[Measure, float]]:
    return _picture_measures(row) if manifest.kind == "images" else _volume_measures(row, manifest)


def far_from_median(
    measure: Measure, measures: Measures, least: float, channels: Sequence[Channel]
) -> Iterator[Outlier]:
    """Where most cases are alike the MAD is 0, and without a `least` spread any difference would be infinite."""
    by_case = measures[measure]
    if len(by_case) < _FEWEST_CASES:
        return
    numbers, values = list(by_case), np.array(list(by_case.values()), float)
    median = float(np.median(values))
    if measure.topic is Topic.MEAN and (values.min() <= 0 or channels[measure.position].ct):
        # Where 0 is no natural origin, ratios mean nothing, and the channel's own std is the yardstick.
        compared, is_ratio = values, False
        least *= _usual_std(measures, measure) or 1.0
    else:
        compared, is_ratio = np.log(values.clip((median or 1.0) * 1e-6)), median > 0
    offsets = compared - np.median(compared)
    scores = offsets / max(_STD_PER_MAD * float(np.median(np.abs(offsets))), least)
    far = np.abs(scores) >= OUTLIER_FROM
    # A second scanner's cases are no outliers, unless their own scale reaches the model.
    if measure.topic not in (Topic.MEAN, Topic.STD) or channels[measure.position].normalize == "case":
        far &= ~_in_second_population(scores)
    for place in np.flatnonzero(far):
        yield Outlier(numbers[place], measure, values[place], median, is_ratio, abs(float(scores[place])))


def lacking_a_usual_class(measures: Measures) -> Iterator[tuple[int, int, int]]:
    """Each such case's number, the class, and how many cases have it. An empty label has a warning of its own."""
    having: dict[int, set[int]] = defaultdict(set)
    for measure, by_case in measures.items():
        if measure.topic is Topic.LABEL:
            having[measure.position].update(by_case)
    marked = set().union(*having.values())
    for index, numbers in having.items():
        if len(numbers) >= _USUAL_CLASS_SHARE * len(marked):
            yield from ((number, index, len(numbers)) for number in marked - numbers)


def _in_second_population(scores: Array) -> Array:
    """Whether many of the other far cases lie close by."""
    far = np.sort(scores[np.abs(scores) >= OUTLIER_FROM - _POPULATION_REACH / 2])
    near = far.searchsorted(scores + _POPULATION_REACH) - far.searchsorted(scores - _POPULATION_REACH)
    return near > max(_POPULATION_CASES, _POPULATION_SHARE * len(scores))


def _usual_std(measures: Measures, mean: Measure) -> float:
    (stds,) = (
        by_case
        for measure, by_case in measures.items()
        if (measure.topic, measure.position) == (Topic.STD, mean.position)
    )
    return float(np.median(list(stds.values())))


def _picture_measures(row: CaseRow) -> Iterator[tuple[Measure, float]]:
    short, long = sorted(row.shape[1:3])  # Upright or on its side, a picture is as good.
    yield Measure(Topic.SHAPE, 0, "short side", "px"), short
    yield Measure(Topic.SHAPE, 1, "long side", "px"), long
    yield Measure(Topic.SHAPE, 2, "long / short side"), long / short
    yield Measure(Topic.STORED, 0, "draws an epoch"), row.duplicates or 1


def _volume_measures(row: CaseRow, manifest: Manifest) -> Iterator[tuple[Measure, float]]:
    for index, (channel, own) in enumerate(zip(manifest.channels, row.statistics, strict=False)):
        if index in row.missing_channels:
            continue
        if own.count:
            yield Measure(Topic.MEAN, index, f"{channel.name} mean"), own.mean
            yield Measure(Topic.STD, index, f"{channel.name} std"), own.std
        if own.mean > 0 and not channel.ct:
            yield Measure(Topic.CONTRAST, index, f"{channel.name} std / mean"), own.std / own.mean
        has_label = row.label_voxels is not None and not row.unlabelled
        if own.count or has_label:  # A mask of the label counts nothing without one.
            yield Measure(Topic.COUNTED, index, f"{channel.name} tissue", "voxels"), own.count

    spacing = row.grid.spacing if row.grid else None
    unit, size = ("mm³", prod(spacing)) if spacing else ("voxels", 1)
    for index, count in (row.label_voxels or {}).items():
        if 0 < index < len(manifest.labels) and count:
            yield Measure(Topic.LABEL, index, manifest.labels[index].name, unit), count * size

    if row.source:
        scan = orient_grid(row.source.grid, row.source.axes)
        for axis, side in enumerate(scan.shape):
            yield Measure(Topic.SHAPE, axis, f"scan {_AXES[axis]}", "voxels"), side
        for axis, length in enumerate(scan.spacing or ()):
            yield Measure(Topic.SPACING, axis, f"spacing along {_AXES[axis]}", "mm"), length
    for axis, side in enumerate(row.shape[:3]):
        yield Measure(Topic.STORED, axis, f"stored {_AXES[axis]}", "voxels"), side
