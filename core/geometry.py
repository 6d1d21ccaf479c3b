"""Boxes of voxels. Axes are always D, H, W."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from math import hypot, prod
from typing import Self, TypeVar

T = TypeVar("T")
Shape = tuple[int, int, int]
Spacing = tuple[float, float, float]
Affine = tuple[tuple[float, ...], ...]
_OTHER_UNITS = (1e3, 10.0, 1e-3, 1e-6)  # Metres, centimetres, microns and nanometres, in mm.


def triple(values: Iterable[T]) -> tuple[T, T, T]:
    depth, height, width = values
    return depth, height, width


def shape_text(sides: Iterable[float]) -> str:
    return "×".join(f"{side:.6g}" for side in sides)


def same_spacing(first: Spacing | None, second: Spacing | None) -> bool:
    """To one part in a thousand, which is more than headers round away."""
    if first is None or second is None:
        return first == second
    return all(abs(a / b - 1) < 1e-3 for a, b in zip(first, second, strict=True))


@dataclass(frozen=True, slots=True)
class Box:
    """The voxels from `start` up to, and without, `stop`. It may reach outside its grid."""

    start: Shape
    stop: Shape

    @classmethod
    def whole(cls, shape: Iterable[int]) -> Self:
        return cls((0, 0, 0), triple(shape))

    @classmethod
    def at(cls, start: Iterable[int], shape: Iterable[int]) -> Self:
        corner = triple(start)
        return cls(corner, triple(first + side for first, side in zip(corner, shape, strict=True)))

    @property
    def shape(self) -> Shape:
        start, stop = self.start, self.stop
        return max(stop[0] - start[0], 0), max(stop[1] - start[1], 0), max(stop[2] - start[2], 0)

    @property
    def voxels(self) -> int:
        return prod(self.shape)

    def __or__(self, other: "Box") -> "Box":
        """The smallest box around both. An empty box adds nothing."""
        if not other.voxels:
            return self if self.voxels else EMPTY_BOX
        if not self.voxels:
            return other
        return Box(triple(map(min, self.start, other.start)), triple(map(max, self.stop, other.stop)))

    def __and__(self, other: "Box") -> "Box":
        shared = Box(triple(map(max, self.start, other.start)), triple(map(min, self.stop, other.stop)))
        return shared if shared.voxels else EMPTY_BOX

    def holds(self, other: "Box") -> bool:
        return (self & other).voxels == other.voxels

    def slices(self, origin: Shape = (0, 0, 0)) -> tuple[slice, slice, slice]:
        """Index of this box in an array whose first voxel lies at `origin`."""
        if not self.voxels:
            return triple([slice(0, 0)] * 3)
        corners = zip(self.start, self.stop, origin, strict=True)
        return triple(slice(start - first, stop - first) for start, stop, first in corners)

    def __str__(self) -> str:
        return f"{self.start} to {self.stop}"


EMPTY_BOX = Box((0, 0, 0), (0, 0, 0))


@dataclass(frozen=True, slots=True)
class Grid:
    """Where the voxels of an array `[k, j, i]` lie.

    `affine` is NIfTI's, from (i, j, k) to the world. It and `spacing` (mm along D, H, W) are None for
    files that do not say.
    """

    shape: Shape
    spacing: Spacing | None = None
    affine: Affine | None = None

    @property
    def axis_code(self) -> str | None:
        """Where the columns, rows and slices mostly point, such as LPS."""
        if self.affine is None:
            return None
        code = ""
        for direction in list(zip(*self.affine[:3], strict=True))[:3]:
            nearest = direction.index(max(direction, key=abs))
            code += ("RAS" if direction[nearest] > 0 else "LPI")[nearest]
        return code

    def __str__(self) -> str:
        text = f"shape {shape_text(self.shape)}"
        if self.spacing and self.affine:
            origin = ", ".join(f"{row[3]:.6g}" for row in self.affine[:3])
            text += f", spacing {shape_text(self.spacing)} mm, origin ({origin})"
        return text


def in_millimetres(grid: Grid) -> Grid:
    """The same grid with its affine in mm, where its file counts in another unit."""
    if grid.affine is None or grid.spacing is None:
        return grid
    *rows, last = grid.affine
    lengths = [hypot(*column) for column in zip(*rows, strict=True)]
    for unit in _OTHER_UNITS:
        if all(
            abs(step - unit * own) < 1e-3 * unit * own
            for step, own in zip(grid.spacing[::-1], lengths, strict=False)
        ):
            return replace(grid, affine=(*(tuple(value * unit + 0.0 for value in row) for row in rows), last))
    return grid
