"""From the values in a label file to class indices."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from voxelbeam.errors import BadFile, some
from voxelbeam.geometry import EMPTY_BOX, Box
from voxelbeam.recipe import MAX_CLASS
from voxelbeam.transforms.voxels.arrays import Array, is_own, nonzero_box, slabs
from voxelbeam.transforms.voxels.runs import count_values

_ROUNDING = 1e-3
_FEW_CHANGES = 4


@dataclass(frozen=True)
class ClassMap:
    """A label as class indices."""

    voxels: Array
    """uint8 or uint16. In a build that ignores a value, the type's highest marks the ignored voxels."""
    classes: dict[int, int]
    """The class of 0, and of each source value that occurs, but for the ignored one."""
    counts: dict[int, int]
    """The voxels of each class from 1 up that occurs."""


def label_type(highest_class: int, ignoring: bool) -> np.dtype[Any]:
    """The narrowest type for these classes and, if `ignoring`, for the mark of an ignored voxel above them."""
    return np.dtype(np.uint8 if highest_class + ignoring < 256 else np.uint16)


def ignore_mark(dtype: np.dtype[Any]) -> int:
    """What a label of this type holds where nobody annotated."""
    return (1 << 8 * dtype.itemsize) - 1


def to_classes(
    values: Array,
    path: str,
    label_map: Mapping[int, int],
    declared: Collection[int],
    ignore_label: int | None = None,
    ignoring: bool = False,
) -> ClassMap:
    """A label file's voxels as classes. Raises `BadFile` for a value that can be no class.

    Args:
        values: The file's voxels, whose memory may be reused.
        path: The file, for messages.
        label_map: The class of a value. Any other value is its own class.
        declared: If there are any, no other value may occur unless it is mapped or ignored.
        ignore_label: The value of voxels that nobody annotated.
        ignoring: Whether other cases may have such voxels, even if there is no `ignore_label`.
    """
    box = nonzero_box(values)
    found = whole_values(values[box.slices()], path)
    occurring = [value for value in (0, *sorted(found.keys() - {0})) if value != ignore_label]
    _check(path, [value for value in occurring if value not in label_map], declared)
    classes = {value: label_map.get(value, value) for value in occurring}

    highest = max(classes.values(), default=0)
    ignoring |= ignore_label is not None
    dtype, stored = label_type(highest, ignoring), dict(classes)
    if ignoring and highest == ignore_mark(dtype):
        cause = f"It has the class {highest}, and that number is kept for ignored voxels."
        raise BadFile(path, cause, "Give it a lower number with --label-map.")
    if ignore_label is not None and (ignore_label == 0 or ignore_label in found):
        stored[ignore_label] = ignore_mark(dtype)

    counts: Counter[int] = Counter()
    found[0] += values.size - box.voxels
    for value, index in classes.items():
        if index and found[value]:
            counts[index] += found[value]
    return ClassMap(_mapped(values, box, stored, dtype), classes, dict(counts))


def whole_values(values: Array, path: str) -> Counter[int]:
    """How many voxels have each value. Raises `BadFile` if one is not a whole number, but for rounding."""
    distinct, counts = count_values(values)
    if distinct.dtype.kind == "f":
        with np.errstate(invalid="ignore"):
            fractional = distinct[~(np.abs(distinct - np.rint(distinct)) <= _ROUNDING)]
        if fractional.size:
            cause = f"It has label values that are not whole numbers: {some(fractional)}."
            raise BadFile(path, cause, "Save whole class indices; resample labels by nearest neighbour.")
    found: Counter[int] = Counter()
    for value, count in zip(distinct.tolist(), counts.tolist(), strict=True):
        found[round(value)] += count
    return found


def count_classes(label: Array) -> dict[int, int]:
    """The voxels of each value that occurs, but for the background."""
    values, counts = count_values(label)
    return {value: count for value, count in zip(values.tolist(), counts.tolist(), strict=True) if value}


def is_foreground(label: Array, ignored: int | None) -> Array:
    """Which voxels have a class from 1 up."""
    foreground: Array = label != 0
    if ignored is not None:
        foreground &= label != ignored
    return foreground


def foreground_box(label: Array, ignored: int | None) -> Box:
    """The smallest box around every voxel that has a class from 1 up."""
    if ignored is None:
        return nonzero_box(label)
    box = EMPTY_BOX
    for run in slabs(label.shape):
        part = nonzero_box(is_foreground(label[run], ignored).view(np.uint8))
        box |= Box((run.start + part.start[0], *part.start[1:]), (run.start + part.stop[0], *part.stop[1:]))
    return box


def _mapped(values: Array, box: Box, stored: Mapping[int, int], dtype: np.dtype[Any]) -> Array:
    """`stored` has every value that occurs, and outside `box` all are 0."""
    changes = {value: index for value, index in stored.items() if index != value}
    if values.dtype == dtype and is_own(values) and not stored[0]:
        label = values
        if not changes:
            return label
    else:
        label = np.full(values.shape, stored[0], dtype) if stored[0] else np.zeros(values.shape, dtype)
    if not box.voxels:
        return label
    source, target = values[box.slices()], label[box.slices()]
    table = None
    if len(changes) > _FEW_CHANGES and min(stored) >= 0 and max(stored) <= MAX_CLASS:
        table = np.zeros(max(stored) + 1, dtype)
        table[list(stored)] = list(stored.values())
    for run in slabs(source.shape):
        part = np.rint(source[run]) if source.dtype.kind == "f" else source[run].copy()
        if table is not None:
            target[run] = table.take(part.astype(np.intp))
            continue
        with np.errstate(invalid="ignore"):  # Values that do not fit are all mapped, just below.
            target[run] = part
        for value, index in changes.items():
            target[run][part == value] = index
    return label


def _check(path: str, unmapped: list[int], declared: Collection[int]) -> None:
    if wrong := [value for value in unmapped if value < 0]:
        cause = f"It has negative label values: {some(wrong)}."
    elif wrong := [value for value in unmapped if value and declared and value not in declared]:
        cause = (
            f"It has label values that are not declared: {some(wrong)}. Declared are {some(declared, 12)}."
        )
    elif wrong := [value for value in unmapped if value > MAX_CLASS]:
        cause = f"It has label values above {MAX_CLASS}: {some(wrong)}."
    else:
        return
    remedy = (
        f"Mend the file, or give each a class, as in --label-map={wrong[0]}:0. "
        f"If nobody annotated those voxels, give --ignore-label={wrong[0]}."
    )
    raise BadFile(path, cause, remedy)


@dataclass(frozen=True)
class MarkedVoxels:
    """The voxels that a mask marks. Mask k is class k + 1, and on overlap the lowest wins."""

    voxels: Array
    """Flat positions."""
    classes: Array
    overlaps: int


def marked_voxels(masks: Array, path: str) -> MarkedVoxels:
    """`masks` has them on its last axis."""
    # Masks are nearly empty, so only their set voxels are looked at.
    voxels, indices = np.divmod(np.flatnonzero(masks != 0), masks.shape[-1])
    values = masks.reshape(-1, masks.shape[-1])[voxels, indices]
    if (values != 1).any():
        cause = f"Its masks hold {some(np.unique(values[values != 1]))}, beside 0 and 1."
        raise BadFile(path, cause, "Save masks of 0 and 1, or one volume of class indices.")
    lowest = np.diff(voxels, prepend=-1) > 0
    return MarkedVoxels(voxels[lowest], indices[lowest] + 1, np.unique(voxels[~lowest]).size)
