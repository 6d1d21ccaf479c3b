"""The forms that a reader can give a label in."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from voxelbeam.dataset import checks
from voxelbeam.dataset.selection import Selection

Labels = str | Sequence[Sequence[int]]
CheckedLabels = str | tuple[tuple[int, ...], ...]
_NAMES = ["index", "one_hot", "one_hot_no_background", "binary"]
_HIGHEST_CLASS = {name: int(np.iinfo(name).max) for name in ("uint8", "int16", "int32", "int64")} | {
    "float32": 1 << 24
}


def checked_labels(selection: Selection, labels: Labels) -> CheckedLabels:
    """The argument `labels`: the name of a form, or the classes of each region."""
    classes = len(selection.manifest.labels)
    if not selection.labelled and not (isinstance(labels, str) and labels == "index"):
        raise checks.refusal("labels", labels, "these cases have no labels.")
    if isinstance(labels, str):
        return checks.one_of("labels", labels, _NAMES)
    regions = checks.listed(labels)
    if not regions or not all(_is_region(region, classes) for region in regions):
        demand = f"choose from {', '.join(_NAMES)}, or list regions of classes 0 to {classes - 1}"
        raise checks.refusal("labels", labels, demand + ", as in [[1, 2], [2]].")
    return tuple(map(tuple, regions))


def checked_label_dtype(label_dtype: object, labels: CheckedLabels, classes: int) -> str:
    """The argument `label_dtype`: a name or NumPy's type. None is int64 for indices, and float32 for masks."""
    if label_dtype is None:
        return "int64" if labels == "index" else "float32"
    name = checks.type_name("label_dtype", label_dtype, _HIGHEST_CLASS)
    if labels == "index" and classes - 1 > _HIGHEST_CLASS[name]:
        raise checks.refusal("label_dtype", name, f"it cannot hold {classes:,} classes. Give int32.")
    return name


def region_members(labels: CheckedLabels, classes: int, dtype: str) -> NDArray[Any]:
    """`[regions, classes]`, with 1 where a region holds a class, for any form but `index`."""
    regions: Sequence[Sequence[int]]
    if labels == "binary":
        regions = [range(1, classes)]
    elif isinstance(labels, str):
        regions = [[index] for index in range(0 if labels == "one_hot" else 1, classes)]
    else:
        regions = labels
    members = np.zeros((len(regions), classes), dtype)
    for row, region in zip(members, regions, strict=True):
        row[list(region)] = 1
    return members


def _is_region(region: Any, classes: int) -> bool:
    members = [] if checks.is_whole(region) else checks.listed(region)
    return bool(members) and all(checks.is_whole(member) and 0 <= member < classes for member in members)
