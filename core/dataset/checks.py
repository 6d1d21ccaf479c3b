"""Checks of a reader's arguments. Each error shows the value, and what would do."""

import math
from collections.abc import Collection, Iterable
from numbers import Integral, Real
from typing import Any

from voxelbeam.errors import UsageError, nearest


def refusal(name: str, value: object, demand: str) -> UsageError:
    return UsageError(f"{name}={value!r}: {demand}")


def one_of(name: str, value: object, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise refusal(name, value, f"choose from {', '.join(choices)}.{nearest(str(value), choices)}")
    return value


def type_name(name: str, value: object, choices: Collection[str]) -> str:
    """A type of number: by name, or as TensorFlow or NumPy has it."""
    return one_of(name, getattr(value, "name", getattr(value, "__name__", value)), choices)


def whole(name: str, value: Any, least: int = 1) -> int:
    if not is_whole(value) or value < least:
        raise refusal(name, value, f"give a whole number from {least} up.")
    return int(value)


def number(name: str, value: Any, least: float = 0, most: float = math.inf) -> float:
    if not _is_number(value) or not least <= value <= most:
        span = f"from {least} up" if most == math.inf else f"from {least} to {most}"
        raise refusal(name, value, f"give a number {span}.")
    return float(value)


def positive_range(name: str, value: object) -> None:
    ends = listed(value)
    if len(ends) != 2 or not all(map(_is_number, ends)) or not 0 < ends[0] <= ends[1]:
        raise refusal(name, value, "give (low, high) with 0 < low <= high.")


def sides(name: str, value: object, *forms: str) -> tuple[int, ...]:
    """The sides of a patch or a picture, in one of `forms`, such as "hw"."""
    lengths = listed(value)
    if len(lengths) not in map(len, forms) or not all(is_whole(side) and side > 0 for side in lengths):
        choices = " or ".join(f"({', '.join(form)})" for form in forms)
        raise refusal(name, value, f"give {choices}, in positive whole numbers.")
    return tuple(map(int, lengths))


def listed(value: object) -> list[Any]:
    """The items of a list, tuple or array. Anything else, a string too, is one item."""
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def is_whole(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def _is_number(value: object) -> bool:
    return isinstance(value, Real) and math.isfinite(value)
