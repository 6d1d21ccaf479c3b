"""What the rows of `cases.jsonl` say of all cases, gathered in one pass as a few numbers each."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from enum import Enum
from math import prod
from typing import NamedTuple

from voxelbeam.manifest import CaseRow, Manifest
from voxelbeam.transforms.voxels.orientation import orient_grid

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


@dataclass(frozen=True, slots=True)
class CaseFacts:
    case_id: str
    split: str
    labelled: bool
    label_voxels_cut: int
    label_voxels_kept: int
    ignored_voxels: int
    warnings: dict[str, str]
    targets: dict[str, int | float | None]


@dataclass
class Census:
    cases: list[CaseFacts] = field(default_factory=list)
    measures: dict[Measure, dict[int, float]] = field(default_factory=lambda: defaultdict(dict))
    """For each case that has the measure, by its place in `cases`."""
    subjects: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    class_cases: dict[int, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    """How many cases of each split have a class."""
    duplicates: dict[str, list[CaseFacts]] = field(default_factory=lambda: defaultdict(list))
    """The cases that have the same voxels as another, by the digest of their image."""

    @classmethod
    def take(cls, manifest: Manifest, rows: Iterable[CaseRow]) -> "Census":
        census = cls()
        for number, row in enumerate(rows):
            voxels = row.label_voxels or {}
            kept = sum(count for index, count in voxels.items() if index)
            case = CaseFacts(
                case_id=row.case_id,
                split=row.split,
                labelled=bool(voxels),
                label_voxels_cut=row.label_voxels_cut,
                label_voxels_kept=kept,
                ignored_voxels=row.ignored_voxels,
                warnings=row.warnings,
                targets=row.targets,
            )
            census.cases.append(case)
            census.subjects[row.split].add(row.subject)
            for index, count in voxels.items():
                census.class_cases[index][row.split] += bool(count)
            if row.warnings.keys() & {"duplicate", "duplicate_across_splits"}:
                census.duplicates[row.digest.partition("-")[0]].append(case)
            measured = (
                _picture_measures(row) if manifest.kind == "images" else _volume_measures(row, manifest)
            )
            for measure, value in measured:
                census.measures[measure][number] = value
        return census


def _picture_measures(row: CaseRow) -> Iterator[tuple[Measure, float]]:
    short, long = sorted(row.shape[1:3])  # Upright or on its side, a picture is as good.
    yield Measure(Topic.SHAPE, 0, "short side", "px"), short
    yield Measure(Topic.SHAPE, 1, "long side", "px"), long
    yield Measure(Topic.SHAPE, 2, "long / short side"), long / short
    yield Measure(Topic.STORED, 0, "draws an epoch"), row.duplicates or 1


def _volume_measures(row: CaseRow, manifest: Manifest) -> Iterator[tuple[Measure, float]]:
    for index, (channel, own) in enumerate(zip(manifest.channels, row.statistics, strict=False)):
        if own.count:
            yield Measure(Topic.MEAN, index, f"{channel.name} mean"), own.mean
            yield Measure(Topic.STD, index, f"{channel.name} std"), own.std
        if own.mean > 0 and not channel.ct:
            yield Measure(Topic.CONTRAST, index, f"{channel.name} std / mean"), own.std / own.mean
        if own.count or row.label_voxels is not None:  # A mask of the label counts nothing without one.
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
