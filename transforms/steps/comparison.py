"""The warnings that come from seeing a case among all others."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from voxelbeam.geometry import Shape, Spacing, same_spacing, shape_text
from voxelbeam.manifest import CaseRow

COMPARED_KINDS = ("duplicate_across_splits", "duplicate", "other_shape", "other_spacing", "other_axes")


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
        )


def compare_cases(cases: Sequence[Outline], *, resampled: bool) -> dict[str, dict[str, str]]:
    """The details by kind, for each case that has any such warning."""
    warnings: dict[str, dict[str, str]] = defaultdict(dict)
    copies = Counter(case.image_digest for case in cases)
    twins = defaultdict(list)
    for case in cases:
        if copies[case.image_digest] > 1:
            twins[case.image_digest].append(case)
    for group in twins.values():
        kind = "duplicate_across_splits" if len({twin.split for twin in group}) > 1 else "duplicate"
        for case in group:
            warnings[case.case_id][kind] = f"the same as {group[1 if case is group[0] else 0].case_id}"

    on_grids = [case for case in cases if case.shape]
    if on_grids:
        shape, count = Counter(case.shape for case in on_grids).most_common(1)[0]
        spacing = Counter(case.spacing for case in on_grids).most_common(1)[0][0]
        # Where no shape is the usual one, or after resampling, shapes differ as the bodies do.
        has_usual_shape = 2 * count >= len(on_grids) and not resampled
        for case in on_grids:
            if has_usual_shape and case.shape != shape:
                warnings[case.case_id]["other_shape"] = _instead(case.shape, shape)
            if not same_spacing(case.spacing, spacing):
                warnings[case.case_id]["other_spacing"] = _instead(case.spacing, spacing)
    return dict(warnings)


def other_axes(cases: Sequence[Outline], earlier: str | None) -> dict[str, str]:
    """The details for each case whose axes differ from the `earlier` dataset's, or else from most cases'."""
    codes = Counter(case.axis_code for case in cases if case.axis_code)
    usual = earlier or max(codes, key=codes.__getitem__, default=None)
    return {
        case.case_id: f"{case.axis_code}, not {usual}"
        for case in cases
        if case.axis_code not in (None, usual)
    }


def _instead(own: Sequence[float] | None, usual: Sequence[float] | None) -> str:
    return f"{shape_text(own) if own else 'unknown'}, not {shape_text(usual) if usual else 'unknown'}"
