"""The types of the options' values. Each takes its natural Python value, or the text of a flag."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from math import inf
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

MAX_CLASS = 65535


@dataclass(frozen=True)
class Crop:
    """The value of `--crop`, which a `Recipe` and a manifest hold as text."""

    mode: Literal["auto", "global", "case", "none", "centre"]
    sides: tuple[int, ...] = ()
    """Those of a centre: its height and width, or its depth too."""

    @classmethod
    def parse(cls, text: str) -> "Crop":
        match text.strip().lower():
            case "auto" | "global" | "case" | "none" as mode:
                return cls(mode)
            case other if len(sides := sides_of(other)) > 1:
                return cls("centre", sides)
        raise ValueError("give auto, global, case, none, HxW as in 288x288, or DxHxW")

    def __str__(self) -> str:
        return "x".join(map(str, self.sides)) if self.sides else self.mode


def sides_of(text: str) -> tuple[int, ...]:
    """The one to three sides in a text such as `96x96x96`, or nothing."""
    sides = [side.strip() for side in re.split("[xX×,]", text)]
    is_shape = len(sides) <= 3 and all(re.fullmatch("[1-9][0-9]{0,8}", side) for side in sides)
    return tuple(map(int, sides)) if is_shape else ()


def _as_shape_text(value: Any) -> Any:
    """TOML and Python may give a number, or a list of them."""
    return "x".join(map(str, _listed(value))) if isinstance(value, int | list | tuple) else value


def _resize(text: str) -> str:
    if not (sides := sides_of(text)):
        raise ValueError("give DxHxW as in 96x96x96, HxW for each slice, or the longest side as in 512")
    return "x".join(map(str, sides))


def _listed(value: Any) -> Any:
    """Flags give lists as `a, b`; TOML and Python may give one bare value."""
    if isinstance(value, str):
        return [part.strip() for part in value.split(",")]
    return [value] if isinstance(value, int | float) else value


def _lowered(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _label_pairs(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    pairs = [pair.split(":") for pair in value.split(",")]
    if any(len(pair) != 2 for pair in pairs) or len({pair[0].strip() for pair in pairs}) < len(pairs):
        raise ValueError("give each source value once, as in 4:3,5:0")
    return {source.strip(): target.strip() for source, target in pairs}


def _fraction(value: Any) -> Any:
    try:
        return float(Fraction(value)) if isinstance(value, str | Fraction) else value
    except (ValueError, ZeroDivisionError, OverflowError):
        raise ValueError("give a fraction, such as 0.2 or 1/5") from None


def _spacing(value: Any) -> Any:
    if _lowered(value) in ("keep", "median"):
        return "median" if _lowered(value) == "median" else None
    try:
        sides = value and tuple(float(side) for side in _listed(value))
    except (TypeError, ValueError):
        sides = ()
    if value is not None and not (sides and len(sides) == 3 and all(1e-6 <= side < 1e6 for side in sides)):
        raise ValueError(
            "give three positive lengths in mm, of a nanometre or more, as in 1.6,1.2,1.2, or median"
        )
    return sides


def _orientation(code: str) -> str:
    code = code.strip().upper()
    if code == "KEEP":
        return "keep"
    if len(code) != 3 or not all(set(axis) & set(code) for axis in ("LR", "PA", "IS")):
        raise ValueError("give keep, or one letter from each of L/R, P/A and I/S, as in LPS")
    return code


def _subject(pattern: str) -> str:
    try:
        groups = re.compile(pattern).groups
    except re.error as error:
        raise ValueError(f"this is no regular expression: {error}") from None
    if not groups:
        raise ValueError("put the subject in a group, as in (.*)_visit")
    return pattern


def _class_patterns(value: Any) -> Any:
    """`liver,tumour=GTV*,lungs=Lung_L|Lung_R`, a list of such items, or a table of patterns."""
    if isinstance(value, str | list | tuple):
        items = [str(item).partition("=") for item in _listed(value)]
        pairs = [(name, patterns if equals else name) for name, equals, patterns in items]
    elif isinstance(value, dict):
        pairs = list(value.items())
    else:
        return value
    classes = {
        str(name).strip(): patterns.split("|") if isinstance(patterns, str) else patterns
        for name, patterns in pairs
    }
    if not pairs or not all(classes) or len({name.casefold() for name in classes}) < len(pairs):
        raise ValueError("name each class once, as in liver,tumour=GTV*,lungs=Lung_L|Lung_R")
    return classes


def _clip(value: Any) -> Any:
    """`LO,HI`, or by channel: `CT=-200:300,PT=0:15`, a list of such items, or a table of ranges."""
    items = _listed(value)
    if isinstance(value, dict):
        pairs = list(value.items())
    elif isinstance(items, list | tuple) and any("=" in str(item) or ":" in str(item) for item in items):
        pairs = [str(item).rpartition("=")[::2] for item in items]
    else:
        return _ends(items)
    clips = {
        str(name).strip(): _ends(re.split("[:,]", ends) if isinstance(ends, str) else ends)
        for name, ends in pairs
    }
    if not pairs or not all(clips) or len({name.casefold() for name in clips}) < len(pairs):
        raise ValueError("give LO,HI for all channels, or name each once, as in CT=-200:300,PT=0:15")
    return clips


def _ends(ends: Any) -> tuple[float, float]:
    with suppress(TypeError, ValueError, OverflowError):
        low, high = map(float, ends)
        if -inf < low < high < inf:
            return low, high
    raise ValueError("give LO,HI with LO below HI, or by channel as in CT=-200:300,PT=0:15")


def _such_that(holds: Callable[[Any], bool], demand: str) -> AfterValidator:
    def check(value: Any) -> Any:
        if not holds(value):
            raise ValueError(demand)
        return value

    return AfterValidator(check)


AS_LIST = BeforeValidator(_listed)
AS_WORD = BeforeValidator(_lowered)
Path = Annotated[
    str, BeforeValidator(lambda path: os.fspath(path) if isinstance(path, os.PathLike) else path)
]
Names = Annotated[
    tuple[str, ...],
    AS_LIST,
    _such_that(
        lambda names: all(names) and 0 < len({n.lower() for n in names}) == len(names), "name each once"
    ),
]
Clip = Annotated[tuple[float, float] | dict[str, tuple[float, float]], BeforeValidator(_clip)]
LabelMap = Annotated[dict[int, Annotated[int, Field(ge=0, le=MAX_CLASS)]], BeforeValidator(_label_pairs)]
Share = Annotated[float, BeforeValidator(_fraction), Field(ge=0, le=1)]


Classes = Annotated[
    dict[
        str,
        Annotated[
            tuple[Annotated[str, AfterValidator(str.strip)], ...],
            _such_that(
                lambda patterns: patterns and all(patterns), "give each class a pattern, as in tumour=GTV*"
            ),
        ],
    ],
    BeforeValidator(_class_patterns),
]
Subject = Annotated[str, AfterValidator(_subject)]
Orientation = Annotated[str, AfterValidator(_orientation)]
Spacing = Annotated[tuple[float, float, float] | Literal["median"] | None, BeforeValidator(_spacing)]
CropText = Annotated[str, BeforeValidator(_as_shape_text), AfterValidator(lambda text: str(Crop.parse(text)))]
ResizeText = Annotated[str, BeforeValidator(_as_shape_text), AfterValidator(_resize)]
Shards = Annotated[Annotated[int, Field(ge=1)] | None, BeforeValidator(lambda n: None if n == "auto" else n)]
Name = Annotated[str, Field(min_length=1)]
AS_NUMBER = BeforeValidator(
    lambda text: int(text) if isinstance(text, str) and text.strip().isdecimal() else text
)
