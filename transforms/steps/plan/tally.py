"""What the manifest says of all rows together. It adds up in any order, in a fixed amount of memory."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

import xxhash

from voxelbeam.geometry import Box
from voxelbeam.manifest import CaseRow

_NAMES_SHOWN = 5


@dataclass
class Tally:
    warned: Counter[str] = field(default_factory=Counter)
    """How many cases have each kind of warning."""
    first_warned: dict[str, list[tuple[str, str]]] = field(default_factory=dict)
    """The first few of them by name, each with its detail."""
    class_voxels: Counter[int] = field(default_factory=Counter)
    missing_targets: Counter[str] = field(default_factory=Counter)
    cut_voxels: int = 0
    overlap_voxels: int = 0
    shapes: set[tuple[int, int, int, int]] = field(default_factory=set)
    """The stored shapes, but no more once two have shown that they differ."""
    boxes: set[Box | None] = field(default_factory=set)
    contents: int = 0
    """Changes with any case's voxels or grid."""

    def add_row(self, row: CaseRow) -> None:
        for kind, detail in row.warnings.items():
            self.warn(kind, row.case_id, detail)
        self.class_voxels.update(row.label_voxels)
        self.missing_targets.update(name for name, value in row.targets.items() if _is_missing(value))
        self.cut_voxels += row.label_voxels_cut
        self.overlap_voxels += row.overlap_voxels or _format_1_overlap(row)
        self._add_forms([row.shape], [row.box])
        contents = (row.case_id, row.digest, row.grid, row.source and row.source.grid, row.label_values)
        self.contents ^= xxhash.xxh3_128_intdigest(repr(contents).encode())

    def add(self, other: "Tally") -> None:
        self.warned.update(other.warned)
        for kind, cases in other.first_warned.items():
            self._keep_first(kind, cases)
        self.class_voxels.update(other.class_voxels)
        self.missing_targets.update(other.missing_targets)
        self.cut_voxels += other.cut_voxels
        self.overlap_voxels += other.overlap_voxels
        self._add_forms(other.shapes, other.boxes)
        self.contents ^= other.contents

    def warn(self, kind: str, case_id: str, detail: str) -> None:
        self.warned[kind] += 1
        self._keep_first(kind, [(case_id, detail)])

    def _keep_first(self, kind: str, cases: Iterable[tuple[str, str]]) -> None:
        self.first_warned[kind] = sorted([*self.first_warned.get(kind, ()), *cases])[:_NAMES_SHOWN]

    def _add_forms(self, shapes: Iterable[tuple[int, int, int, int]], boxes: Iterable[Box | None]) -> None:
        self.shapes.update(shapes if len(self.shapes) < 2 else ())
        self.boxes.update(boxes if len(self.boxes) < 2 else ())


def _is_missing(target: int | float | None) -> bool:
    """A number is a float, so only a word's index is the integer -1."""
    return target is None or (isinstance(target, int) and target < 0)


def _format_1_overlap(row: CaseRow) -> int:
    """Release 0.1.0 kept the number only in the warning's detail, as in `12 voxels`."""
    return int(row.warnings["overlap"].split()[0]) if "overlap" in row.warnings else 0
