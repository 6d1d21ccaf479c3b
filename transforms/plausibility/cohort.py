"""The rules for a case among all others. Each yields the cases that it finds, with what is the matter."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from voxelbeam.geometry import Grid, Shape, Spacing, same_spacing, shape_text, triple
from voxelbeam.manifest import CaseRow
from voxelbeam.transforms.voxels.orientation import orient_sides

_HARMLESS_STRETCH = 1.1


class Scanned(NamedTuple):
    """A case's own grid, oriented but not resampled."""

    shape: Shape
    spacing: Spacing
    is_placeholder: bool

    @classmethod
    def of(cls, row: CaseRow) -> "Scanned | None":
        """None for a case that states no spacing."""
        if not (row.source and row.grid and row.source.grid.spacing):
            return None
        grid, axes = row.source.grid, row.source.axes
        spacing = orient_sides(row.source.grid.spacing, axes)
        return cls(orient_sides(grid.shape, axes), spacing, is_placeholder(grid, "no_affine" in row.warnings))

    @property
    def lengths(self) -> Spacing:
        return triple(side * step for side, step in zip(self.shape, self.spacing, strict=True))


class Outline(NamedTuple):
    """All that one process holds of every case: enough to give it a shard and to compare it."""

    case_id: str
    split: str
    size: int
    records: int
    draws: int
    image_digest: str
    shape: Shape | None
    spacing: Spacing | None
    axis_code: str | None = None
    tile_bytes: int = 0
    """What it takes as tiles. Shards go by `size`, that of a plain record, so both hold the same cases."""
    scanned: Scanned | None = None

    @classmethod
    def of(cls, row: CaseRow, size: int = 0, tile_bytes: int = 0) -> "Outline":
        shape, spacing = (row.grid.shape, row.grid.spacing) if row.grid else (None, None)
        axis_code = row.grid.axis_code if row.grid else None
        image_digest = row.digest.partition("-")[0]
        draws = row.duplicates or 0
        return cls(
            row.case_id,
            row.split,
            size,
            row.records,
            draws,
            image_digest,
            shape,
            spacing,
            axis_code,
            tile_bytes,
            Scanned.of(row),
        )


@dataclass(frozen=True)
class Cohort:
    cases: Sequence[Outline]
    is_resampled: bool
    """By the spacing that each case states."""
    is_resized: bool
    keeps_axes: bool
    earlier_axes: str | None
    """Where most axes point in the dataset that is fitted from."""
    earlier_spacing: Spacing | None
    """What the scans of that dataset had, if these cases are resampled to suit it."""


def duplicate_across_splits(cohort: Cohort) -> Iterator[tuple[str, str]]:
    return _twins(cohort.cases, across_splits=True)


def duplicate(cohort: Cohort) -> Iterator[tuple[str, str]]:
    return _twins(cohort.cases, across_splits=False)


def placeholder_affine(cohort: Cohort) -> Iterator[tuple[str, str]]:
    """A scan may truly have 1 mm. It is believed where the real ones have too, or are about as large as it is."""
    if not (cohort.is_resampled or cohort.earlier_spacing):
        return
    real = [case.scanned for case in cohort.cases if case.scanned and not case.scanned.is_placeholder]
    spacing = _median(one.spacing for one in real) or cohort.earlier_spacing
    lengths = _median(one.lengths for one in real)
    for case in cohort.cases if spacing else ():
        own = case.scanned
        if (
            own
            and own.is_placeholder
            and not (_is_near(own.spacing, spacing) or _is_near(own.lengths, lengths))
        ):
            yield case.case_id, f"{shape_text(own.spacing)} mm, where others have {shape_text(spacing or ())}"


def other_shape(cohort: Cohort) -> Iterator[tuple[str, str]]:
    """Where no shape is the usual one, or after resampling, shapes differ as the bodies do."""
    shapes = Counter(case.shape for case in cohort.cases if case.shape)
    for usual, count in shapes.most_common(1):
        if 2 * count >= shapes.total() and not (cohort.is_resampled or cohort.is_resized):
            odd = (case for case in cohort.cases if case.shape not in (None, usual))
            yield from ((case.case_id, _instead(case.shape, usual)) for case in odd)


def other_spacing(cohort: Cohort) -> Iterator[tuple[str, str]]:
    on_grids = [case for case in cohort.cases if case.shape and not cohort.is_resized]
    for usual, _ in Counter(case.spacing for case in on_grids).most_common(1):
        odd = (case for case in on_grids if not same_spacing(case.spacing, usual))
        yield from ((case.case_id, _instead(case.spacing, usual)) for case in odd)


def other_axes(cohort: Cohort) -> Iterator[tuple[str, str]]:
    codes = Counter(case.axis_code for case in cohort.cases if case.axis_code)
    usual = cohort.earlier_axes or max(codes, key=codes.__getitem__, default=None)
    for case in cohort.cases if cohort.keeps_axes else ():
        if case.axis_code not in (None, usual):
            yield case.case_id, f"{case.axis_code}, not {usual}"


def is_placeholder(grid: Grid, states_no_position: bool = False) -> bool:
    """Whether a file has the affine of a program that knew of no geometry: the identity, but for signs and order."""
    if not grid.affine or grid.spacing != (1, 1, 1):
        return False
    return states_no_position or all(sorted(map(abs, row)) == [0, 0, 0, 1] for row in grid.affine[:3])


def one_is_placeholder(first: Grid, second: Grid) -> bool:
    """Whether two files of one case have one shape, and one of them has lost the spacing that the other states."""
    if not (first.spacing and second.spacing) or sorted(first.shape) != sorted(second.shape):
        return False
    return is_placeholder(first) != is_placeholder(second) and not _is_near(first.spacing, second.spacing)


def real_spacing(rows: Iterable[CaseRow]) -> Spacing | None:
    """The median of the cases' own, without placeholders."""
    return _median(one.spacing for one in map(Scanned.of, rows) if one and not one.is_placeholder)


def _twins(cases: Sequence[Outline], across_splits: bool) -> Iterator[tuple[str, str]]:
    copies = Counter(case.image_digest for case in cases)
    twins = defaultdict(list)
    for case in cases:
        if copies[case.image_digest] > 1:
            twins[case.image_digest].append(case)
    for group in twins.values():
        if (len({twin.split for twin in group}) > 1) == across_splits:
            for case in group:
                yield case.case_id, f"the same as {group[1 if case is group[0] else 0].case_id}"


def _median(triples: Iterable[Spacing]) -> Spacing | None:
    axes = list(zip(*triples, strict=True))
    return triple(map(statistics.median, axes)) if axes else None


def _is_near(own: Spacing, usual: Spacing | None) -> bool:
    return usual is not None and all(
        max(a / b, b / a) < _HARMLESS_STRETCH for a, b in zip(own, usual, strict=True)
    )


def _instead(own: Sequence[float] | None, usual: Sequence[float] | None) -> str:
    return f"{shape_text(own) if own else 'unknown'}, not {shape_text(usual) if usual else 'unknown'}"
