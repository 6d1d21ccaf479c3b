"""Resampling between two grids with the same axes and the same centre, one axis at a time."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from voxelbeam.geometry import Grid, Shape, Spacing, triple
from voxelbeam.transforms.voxels.arrays import Array, slabs
from voxelbeam.transforms.voxels.orientation import as_affine

Weights = Any
"""A SciPy sparse matrix `[new, old]` whose rows sum to 1."""

_THICK = 3.0  # Slices are thick when they lie more than this many times the finest spacing apart.
_SAME_SPACING = 1e-4
_STAGGER = 16


def resampled_grid(grid: Grid, spacing: Spacing) -> Grid:
    """The grid of this spacing that covers most nearly the same extent, about the same centre."""
    steps = _steps(grid, Grid(grid.shape, spacing))
    shape = triple(max(1, round(side / step)) for side, step in zip(grid.shape, steps, strict=True))
    return _centred_grid(grid, shape, spacing, steps)


def resized_grid(grid: Grid, sides: Sequence[int]) -> Grid:
    """The same extent in three `sides`, or each slice in two. With one, the longest side takes that many voxels."""
    if len(sides) == 1:
        spacing = grid.spacing or (1.0, 1.0, 1.0)
        axes = list(zip(grid.shape, spacing, strict=True))
        length = max((side * step for side, step in axes if side > 1), default=1) / sides[0]
        if grid.spacing:
            return resampled_grid(grid, triple(length if side > 1 else step for side, step in axes))
        sides = [max(1, round(side / length)) if side > 1 else 1 for side in grid.shape]
    shape = triple((grid.shape[0], *sides)[-3:])
    if not grid.spacing:
        return Grid(shape)
    steps = _steps(grid, Grid(shape))
    spacing = triple(old * step for old, step in zip(grid.spacing, steps, strict=True))
    return _centred_grid(grid, shape, spacing, steps)


def _centred_grid(grid: Grid, shape: Shape, spacing: Spacing, steps: Spacing) -> Grid:
    to_old = np.eye(4)
    for axis, (old, new, step) in enumerate(zip(grid.shape, shape, steps, strict=True)):
        to_old[2 - axis, 2 - axis] = step
        to_old[2 - axis, 3] = (old - 1 - (new - 1) * step) / 2
    return Grid(shape, spacing, as_affine(np.array(grid.affine) @ to_old))


def resample_label(label: Array, old: Grid, new: Grid) -> Array:
    """`label` on the grid `new`. Each voxel takes the nearest voxel's class, so that none is invented."""
    steps = _steps(old, new)
    if steps == (1, 1, 1):
        return label
    return pick(
        label,
        [
            np.arange(side) if step == 1 else nearest(_centres(side, new_side, step), side)
            for side, new_side, step in zip(old.shape, new.shape, steps, strict=True)
        ],
    )


def resample_image(image: Array, old: Grid, new: Grid) -> Array:
    """`image` on the grid `new`, by linear interpolation that averages each neighbourhood when shrinking."""
    weights = resampling_weights(old, new, np.promote_types(image.dtype, np.float32))
    return blend(image, weights) if weights else image


def resampling_weights(old: Grid, new: Grid, dtype: np.dtype[Any]) -> list[Weights]:
    """What `blend` takes to go from one grid to the other. None are needed where both have one spacing."""
    steps, spacings = _steps(old, new), old.spacing or (1, 1, 1)
    if steps == (1, 1, 1):
        return []
    thick = [spacing > _THICK * min(spacings) for spacing in spacings]
    return [_weights(*axis, dtype) for axis in zip(old.shape, new.shape, steps, thick, strict=True)]


def pick(volume: Array, indices: Sequence[Array]) -> Array:
    """The voxels at these indices along D, H and W."""
    depths, rows, columns = indices
    result = np.empty((len(depths), len(rows), len(columns)), volume.dtype)
    for run in slabs(result.shape):
        part = volume.take(depths[run], axis=0).take(rows, axis=1)
        part.take(columns, axis=2, out=result[run], mode="clip")  # The default mode copies `out`.
    return result


def blend(image: Array, weights: Sequence[Weights]) -> Array:
    """The image with a matrix of weights applied along each of D, H and W, in the weights' type."""
    across, down, along = weights
    result = np.empty([matrix.shape[0] for matrix in weights], across.dtype)
    sources = np.empty((np.diff(across.indptr).max(), *image.shape[1:]), result.dtype)
    # Rows of 512 voxels fall on the same few lines of the processor's cache, which slows transposing fivefold.
    staggered = np.empty((down.shape[0], image.shape[2] + _STAGGER), result.dtype)[:, :-_STAGGER]
    for depth, plane in enumerate(result):
        taps = slice(across.indptr[depth], across.indptr[depth + 1])
        planes = sources[: taps.stop - taps.start]
        for source, index in zip(planes, across.indices[taps].tolist(), strict=True):
            source[...] = image[index]
        # Sparse products and einsum add in one order on any number of cores, which BLAS does not.
        mixed = np.einsum("k,kji->ji", across.data[taps], planes)
        staggered[...] = down @ mixed
        plane[...] = (along @ np.ascontiguousarray(staggered.T)).T
    return result


def nearest(positions: Array, side: int) -> Array:
    """The index of the voxel at each position along an axis. Beyond its ends, that of the last one."""
    indices: Array = np.floor(positions + 0.5).astype(np.intp).clip(0, side - 1)
    return indices


def linear_weights(positions: Array, side: int, step: float, dtype: np.dtype[Any]) -> Weights:
    """The weights that interpolate at `positions`, which lie `step` voxels apart on an axis of `side`."""
    reach = min(max(step, 1.0), side)
    centres = positions[:, None]
    taps = np.ceil(centres - reach).astype(np.intp) + np.arange(int(2 * reach) + 1)
    weights = np.maximum(1 - np.abs(taps - centres) / reach, 0)
    weights /= weights.sum(axis=1, keepdims=True)
    return _sparse(taps, weights, side, dtype)


def _steps(old: Grid, new: Grid) -> Spacing:
    """How many old voxels one new voxel spans, along each axis. Grids without a spacing have one extent."""
    if old.spacing is None or new.spacing is None:
        return triple(side / new_side for side, new_side in zip(old.shape, new.shape, strict=True))
    ratios = (after / before for before, after in zip(old.spacing, new.spacing, strict=True))
    axes = zip(ratios, old.shape, new.shape, strict=True)
    return triple(
        1.0 if side == new_side and abs(ratio - 1) < _SAME_SPACING else ratio
        for ratio, side, new_side in axes
    )


def _centres(old: int, new: int, step: float) -> Array:
    return (np.arange(new) - (new - 1) / 2) * step + (old - 1) / 2


@functools.lru_cache(maxsize=64)
def _weights(old: int, new: int, step: float, thick: bool, dtype: np.dtype[Any]) -> Weights:
    centres = _centres(old, new, step)
    if thick and step < 1.5:
        # Anatomy changes between thick slices, and a blend of two would show both.
        return _sparse(nearest(centres, old)[:, None], np.ones((new, 1)), old, dtype)
    return linear_weights(centres, old, step, dtype)


def _sparse(taps: Array, weights: Array, side: int, dtype: np.dtype[Any]) -> Weights:
    from scipy import sparse  # Slow to import, and most builds do not resample.

    rows = np.broadcast_to(np.arange(len(taps))[:, None], taps.shape)
    places = rows.ravel(), taps.clip(0, side - 1).ravel()
    matrix = sparse.csr_array((weights.ravel(), places), (len(taps), side))
    matrix.eliminate_zeros()
    return matrix.astype(dtype)
