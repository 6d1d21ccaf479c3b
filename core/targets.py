"""What a row's value of a target means, for the writer, the readers and the report."""

from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import NDArray

from voxelbeam.manifest import Target, TargetValue

CODES = range(-1, 11)


def target_array(target: Target, value: TargetValue) -> NDArray[Any]:
    """int64 for a word, or -1. Otherwise float32, or NaN: the number, or 0 or 1 for each of the target's words."""
    if target.kind == "word":
        return np.array(-1 if value is None else value, np.int64)
    if target.kind == "number":
        return np.array(np.nan if value is None else value, np.float32)
    if value is None:
        return np.full(len(target.words), np.nan, np.float32)
    return np.isin(np.arange(len(target.words)), value).astype(np.float32)


def values_in(value: TargetValue) -> tuple[int | float, ...] | None:
    """A case's number, or its words' indices. None where it has no value."""
    if value is None or isinstance(value, tuple):
        return value
    return None if isinstance(value, int) and value < 0 else (value,)  # A number is a float.


def value_text(target: Target, value: int | float) -> str:
    """Of one of `values_in`."""
    return f"{value:.10g}" if target.kind == "number" else target.words[int(value)]


def are_codes(distinct: Collection[float], cases: int) -> bool:
    """Whether the `distinct` numbers of so many cases are categories, as 0 and 1 are: small, whole and recurring."""
    return 0 < 2 * len(distinct) <= cases and all(number in CODES for number in distinct)
