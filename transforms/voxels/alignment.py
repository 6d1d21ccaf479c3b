"""Resampling from one grid onto any other, by their world coordinates."""

import functools
from typing import Any

import numpy as np

from voxelbeam.geometry import Grid, in_millimetres
from voxelbeam.transforms.voxels.arrays import Array
from voxelbeam.transforms.voxels.resampler import blend, linear_weights, nearest, pick

# In voxels. Positions are rounded to this, so that the noise in an affine's last digits decides nothing.
_PRECISION = 2.0**-12
_PARALLEL_VOXELS = 0.01
_SHRINKS_FROM = 1.01


class Alignment:
    """Where the voxels of the grid `new` lie within the grid `old`. Both have an affine.

    A grid extends half a voxel beyond its outermost centres.
    """

    def __init__(self, old: Grid, new: Grid) -> None:
        self._old_shape, self._shape = old.shape, new.shape
        change = np.linalg.solve(np.array(in_millimetres(old).affine), np.array(in_millimetres(new).affine))
        # From a new voxel's (d, h, w) to the old ones.
        self._matrix, self._offset = change[2::-1, 2::-1], change[2::-1, 3]
        drift = np.abs(self._matrix - np.diag(self._matrix.diagonal())) @ (np.array(new.shape) - 1)
        self._is_parallel = bool(drift.max() < _PARALLEL_VOXELS)

    @property
    def covered(self) -> float:
        """The share of the new voxels that lie within the old grid."""
        starts, stops = self._spans
        return float((stops - starts).sum() / np.prod(self._shape, dtype=float))

    def outside(self, depth: int) -> Array:
        """Which voxels of one new plane lie outside the old grid."""
        starts, stops = self._spans
        columns = np.arange(self._shape[2])
        outside: Array = (columns < starts[depth, :, None]) | (columns >= stops[depth, :, None])
        return outside

    def image(self, image: Array, fill: float) -> Array:
        """The image on the new grid: linear, averaged where the new voxels are larger, and `fill` outside."""
        dtype = np.promote_types(image.dtype, np.float32)
        steps = np.linalg.norm(self._matrix, axis=1)
        if self._is_parallel:
            weights = [
                linear_weights(self._positions(axis), side, _rounded(steps[axis]), dtype)
                for axis, side in enumerate(self._old_shape)
            ]
            return self._filled(blend(image, weights), fill)
        if (steps >= _SHRINKS_FROM).any():
            weights = [
                linear_weights(np.arange(side, dtype=float), side, step, dtype)
                for side, step in zip(self._old_shape, steps, strict=True)
            ]
            image = blend(image, weights)
        elif image.dtype == np.float16:
            image = image.astype(dtype)
        return self._filled(self._oblique(image, dtype, order=1), fill)

    def label(self, label: Array) -> Array:
        """The label on the new grid: the nearest voxel's value, and 0 outside."""
        if not self._is_parallel:
            return self._filled(self._oblique(label, label.dtype, order=0), 0)
        indices = [nearest(self._positions(axis), side) for axis, side in enumerate(self._old_shape)]
        return self._filled(pick(label, indices), 0)

    def _positions(self, axis: int) -> Array:
        positions: Array = _rounded(
            self._matrix[axis, axis] * np.arange(self._shape[axis]) + self._offset[axis]
        )
        return positions

    def _oblique(self, volume: Array, dtype: np.dtype[Any], order: int) -> Array:
        from scipy import ndimage  # Slow to import, and most builds do not need it.

        result: Array = ndimage.affine_transform(
            volume, self._matrix, self._offset, self._shape, dtype, order, mode="nearest", prefilter=False
        )
        return result

    def _filled(self, volume: Array, fill: float) -> Array:
        starts, stops = self._spans
        for depth in np.flatnonzero((stops - starts < self._shape[2]).any(axis=1)):
            volume[depth][self.outside(int(depth))] = fill
        return volume

    @functools.cached_property
    def _spans(self) -> tuple[Array, Array]:
        """For each row `[D, H]` of the new grid, the columns at which it enters and leaves the old one."""
        depths, rows = np.arange(self._shape[0])[:, None], np.arange(self._shape[1])
        width = self._shape[2]
        starts, stops = np.zeros(self._shape[:2]), np.full(self._shape[:2], float(width))
        for (across, down, along), offset, side in zip(
            self._matrix, self._offset, self._old_shape, strict=True
        ):
            # Measured from the old grid's edge, which belongs to it at the low end and not at the high one.
            first = across * depths + down * rows + offset + 0.5 + _PRECISION / 2
            if abs(along) * width < _PRECISION / 4:
                stops[(first < 0) | (first >= side)] = 0
                continue
            ends = -first / along, (side - first) / along
            starts = np.maximum(starts, np.ceil(np.minimum(*ends)))
            stops = np.minimum(stops, np.ceil(np.maximum(*ends)))
        starts = starts.clip(0, width)
        return starts.astype(np.int64), stops.clip(starts, width).astype(np.int64)


def _rounded(positions: Any) -> Any:
    return np.rint(positions / _PRECISION) * _PRECISION
