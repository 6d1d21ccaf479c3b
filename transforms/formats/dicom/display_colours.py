"""The colours in which a viewer shows structures: sRGB in an RTSTRUCT, and CIELab as 16-bit numbers in a SEG."""

import colorsys
import itertools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

_TO_XYZ = np.array(
    [[0.4124564, 0.3575761, 0.1804375], [0.2126729, 0.7151522, 0.0721750], [0.0193339, 0.1191920, 0.9503041]]
)
_TO_SHARES_OF_WHITE = _TO_XYZ / _TO_XYZ.sum(axis=1, keepdims=True)  # Of D65, as highdicom takes it.
_TO_LAB = np.array([[0, 116, 0], [500, -500, 0], [0, 200, -200]])
_OFFSETS, _SCALES = np.array([-16, 128, 128]), 0xFFFF / np.array([100, 255, 255])
_KNEE = 6 / 29


def to_cielab(rgb: Sequence[int]) -> list[int]:
    levels = np.array(rgb) / 255
    shares = _TO_SHARES_OF_WHITE @ np.where(
        levels > 0.04045, ((levels + 0.055) / 1.055) ** 2.4, levels / 12.92
    )
    roots = np.where(shares > _KNEE**3, np.cbrt(shares), shares / (3 * _KNEE**2) + 4 / 29)
    return [round(one) for one in ((_TO_LAB @ roots + _OFFSETS) * _SCALES).clip(0, 0xFFFF)]


def to_rgb(cielab: Sequence[int]) -> tuple[int, ...]:
    """A colour that no screen shows is clipped."""
    roots = np.linalg.solve(_TO_LAB, np.array(cielab) / _SCALES - _OFFSETS)
    shares = np.where(roots > _KNEE, roots**3, (roots - 4 / 29) * 3 * _KNEE**2)
    light = np.linalg.solve(_TO_SHARES_OF_WHITE, shares).clip(0, 1)
    levels = np.where(light > 0.0031308, 1.055 * light ** (1 / 2.4) - 0.055, light * 12.92)
    return tuple(round(255 * level) for level in levels)


def distinct_colours(taken: Iterable[tuple[int, ...]]) -> Iterator[tuple[int, ...]]:
    """Bright colours, none twice and none `taken`. Irrational steps keep the first few far apart."""
    seen = set(taken)
    for n in itertools.count():
        levels = colorsys.hsv_to_rgb(n * 0.618034 % 1, 1 - n * 0.414214 % 1 / 2, 1 - n * 0.302776 % 1 / 4)
        if (rgb := tuple(round(255 * level) for level in levels)) not in seen:
            seen.add(rgb)
            yield rgb
