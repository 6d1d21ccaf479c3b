"""From a prediction for a stored case to a label on its source's grid: the build's steps, backwards."""

from collections.abc import Iterable, Sequence

import numpy as np

from voxelbeam.geometry import Box, Grid, Shape, triple
from voxelbeam.manifest import SourceGrid
from voxelbeam.threads import in_order, usable_cores
from voxelbeam.transforms.voxels.arrays import SLAB_VOXELS, Array, slabs
from voxelbeam.transforms.voxels.orientation import inverse, orient, orient_grid
from voxelbeam.transforms.voxels.resampler import Weights, blend, resample_label, resampling_weights


def undo(prediction: Array, box: Box, grid: Grid, source: SourceGrid, regions: Sequence[int] | None) -> Array:
    """The classes `[k, j, i]` of the source file's voxels, for a `prediction` that fills `box` of `grid`."""
    oriented = orient_grid(source.grid, source.axes)
    scanned = box & Box.whole(grid.shape)
    prediction = prediction[scanned.slices(box.start)]
    margins = [
        (start, side - stop)
        for start, stop, side in zip(scanned.start, scanned.stop, grid.shape, strict=True)
    ]

    def uncropped(volume: Array) -> Array:
        return resample_label(np.pad(volume, margins), grid, oriented)

    if not scanned.voxels:
        label = np.zeros(oriented.shape, np.uint8)
    elif prediction.ndim == 3:
        label = uncropped(prediction.astype(np.min_scalar_type(int(prediction.max())), copy=False))
    elif not (weights := resampling_weights(grid, oriented, np.dtype(np.float32))):
        label = uncropped(
            _decide(np.moveaxis(prediction, -1, 0), scanned.shape, prediction.shape[3], regions)
        )
    else:
        label = _decide_resampled(prediction, margins, weights, regions)
        label *= uncropped(np.ones(scanned.shape, bool))
    return orient(label, inverse(source.axes))


def _decide_resampled(
    prediction: Array,
    margins: Sequence[tuple[int, int]],
    weights: Sequence[Weights],
    regions: Sequence[int] | None,
) -> Array:
    """Slab by slab and on all cores, since each channel on the source's grid may be ten times its prediction."""
    across, *in_plane = weights
    shape, count = triple(matrix.shape[0] for matrix in weights), prediction.shape[3]

    def decide(run: slice) -> Array:
        first, last = (int(end(across[run].indices)) for end in (np.min, np.max))
        # The edge is repeated, and cut off again later: a made-up fill would bleed into the box.
        planes = (np.arange(first, last + 1) - margins[0][0]).clip(0, len(prediction) - 1)
        own = [across[run][:, first : last + 1], *in_plane]
        channels = (
            blend(np.pad(channel[planes].astype(np.float32), [(0, 0), *margins[1:]], "edge"), own)
            for channel in np.moveaxis(prediction, -1, 0)
        )
        return _decide(channels, (run.stop - run.start, *shape[1:]), count, regions)

    return np.concatenate(list(in_order(decide, slabs(shape, 16 * SLAB_VOXELS), usable_cores())))


def _decide(channels: Iterable[Array], shape: Shape, count: int, regions: Sequence[int] | None) -> Array:
    """Each voxel's class. The `count` channels come one at a time, so memory does not grow with them."""
    label = np.zeros(shape, np.min_scalar_type(max(regions) if regions else count - 1))
    if regions:
        for index, channel in zip(regions, channels, strict=True):
            label[channel > 0.5] = index
        return label
    remaining = iter(channels)
    best = next(remaining).copy()
    for index, channel in enumerate(remaining, start=1):
        np.putmask(label, channel > best, index)
        np.maximum(best, channel, out=best)
    return label
