"""Flipping and swapping axes, without interpolation. Arrays are `[k, j, i]`; nibabel's are `[i, j, k]`."""

import functools
import itertools
from typing import Any, TypeVar

import numpy as np

from voxelbeam.geometry import Affine, Grid, Shape, triple
from voxelbeam.transforms.voxels.arrays import SLAB_VOXELS, Array, is_own, slabs

T = TypeVar("T")
Axes = tuple[tuple[int, int], ...]
"""nibabel's orientation array: for each of i, j, k, the axis that it becomes, and -1 if it is flipped."""

UNCHANGED: Axes = ((0, 1), (1, 1), (2, 1))
# Affines are float32, or have been through text, and the error grows towards the far corner.
_ROUNDING_VOXELS = 0.03


def grid_of(shape: Shape, affine: Array, millimetres: float = 1.0) -> Grid:
    """The grid of an array `[k, j, i]`, from an affine whose unit is that many `millimetres`."""
    # Six digits are what a float32 affine holds, and make equal spacings compare equal.
    lengths = np.sqrt((affine[:3, :3] ** 2).sum(axis=0)) * millimetres
    return Grid(shape, triple(float(f"{length:.6g}") for length in lengths[::-1]), as_affine(affine))


def as_affine(matrix: Array) -> Affine:
    return tuple(map(tuple, (matrix + 0.0).tolist()))


def same_place(first: Grid, second: Grid) -> bool:
    """Whether two grids put every voxel at the same point, but for rounding."""
    if first.shape != second.shape or first.affine == second.affine:
        return first.shape == second.shape
    if first.affine is None or second.affine is None:
        return False
    corners = np.array(list(itertools.product(*((0, side - 1) for side in first.shape[::-1]), [1]))).T
    moved = np.linalg.solve(first.affine, np.array(second.affine) @ corners)
    return bool(np.abs(moved - corners).max() <= _ROUNDING_VOXELS)


@functools.lru_cache(maxsize=64)
def code_of(affine: Affine | None) -> str:
    """Such as LPS: where i, j and k point."""
    return "".join(_orientations().aff2axcodes(np.array(affine))) if affine else ""


@functools.lru_cache(maxsize=256)
def axes_between(start: str, end: str) -> Axes:
    """From one code, such as RAS, to another. An empty code changes nothing."""
    if not start or not end:
        return UNCHANGED
    orientations = _orientations()
    change = orientations.ornt_transform(orientations.axcodes2ornt(start), orientations.axcodes2ornt(end))
    return tuple((int(axis), int(direction)) for axis, direction in change)


def axes_towards(grid: Grid, target: Grid) -> Axes:
    """The flips and swaps that bring a grid's axes nearest to those of another.

    Unlike two codes, this is not fooled by axes at 45°, where rounding decides which letter they get.
    """
    if grid.affine is None or target.affine is None:
        return UNCHANGED
    change = _orientations().io_orientation(np.linalg.solve(target.affine, grid.affine))
    if np.isnan(change).any():
        return UNCHANGED
    return tuple((int(axis), int(direction)) for axis, direction in change)


def swaps_axes(axes: Axes) -> bool:
    """Whether these do more than flip."""
    return [axis for axis, _ in axes] != [0, 1, 2]


def inverse(axes: Axes) -> Axes:
    """The axes that undo these."""
    return tuple((old, axes[old][1]) for old in sorted(range(3), key=lambda old: axes[old][0]))


def orient(volume: Array, axes: Axes) -> Array:
    """The volume with its axes flipped and swapped. `volume` itself is left as it is."""
    return volume if axes == UNCHANGED else np.ascontiguousarray(oriented_view(volume, axes))


def orient_in_place(volume: Array, axes: Axes) -> Array:
    """As `orient`, but contiguous, and in `volume`'s own memory where the axes are only flipped."""
    if axes == UNCHANGED:
        return np.ascontiguousarray(volume)
    if swaps_axes(axes) or not is_own(volume) or volume.size <= SLAB_VOXELS:
        return np.ascontiguousarray(oriented_view(volume, axes))
    (_, along), (_, down), (_, across) = axes
    view, depth = volume[::across, ::down], len(volume)
    copy = _mirrored if along < 0 else np.copy
    for run in slabs(((depth + 1) // 2, *volume.shape[1:])):
        opposite = slice(depth - run.stop, depth - run.start)
        volume[run], volume[opposite] = copy(view[run]), copy(view[opposite])
    return volume


def _mirrored(planes: Array) -> Array:
    """`planes[..., ::-1]` as a new array. NumPy mirrors item by item, so eight bytes go as one item."""
    if planes.itemsize > 2 or planes.shape[-1] * planes.itemsize % 8:
        return planes[..., ::-1].copy()
    backwards = planes.view(">u8")[..., ::-1].astype("<u8", order="C")
    return backwards.view(planes.dtype.newbyteorder())  # Each voxel's own bytes are backwards too.


def oriented_view(volume: Array, axes: Axes) -> Array:
    """As `orient`, without a copy."""
    flipped = volume[tuple(slice(None, None, direction) for _, direction in axes[::-1])]
    return flipped.transpose(_origins(axes))


def _origins(axes: Axes) -> list[int]:
    """For each of the new D, H and W, the axis of the array that it comes from."""
    return [2 - old for old in sorted(range(3), key=lambda old: -axes[old][0])]


def orient_sides(sides: tuple[T, T, T], axes: Axes) -> tuple[T, T, T]:
    """A shape or a spacing, after these swaps."""
    return triple(sides[axis] for axis in _origins(axes))


@functools.lru_cache(maxsize=64)
def orient_grid(grid: Grid, axes: Axes) -> Grid:
    """The grid of what `orient` gives for a volume on `grid`."""
    if axes == UNCHANGED or grid.affine is None or grid.spacing is None:
        return grid
    return Grid(
        orient_sides(grid.shape, axes),
        orient_sides(grid.spacing, axes),
        as_affine(np.array(grid.affine) @ _orientations().inv_ornt_aff(np.array(axes), grid.shape[::-1])),
    )


def _orientations() -> Any:
    from nibabel import orientations  # Slow to import, as it brings pydicom with it.

    return orientations
