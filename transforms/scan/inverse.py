"""From a prediction for a stored case to a label on its source's grid: the build's steps, backwards."""

from collections.abc import Iterable, Sequence

import numpy as np

from voxelbeam.geometry import Box, Grid, Shape
from voxelbeam.manifest import SourceGrid
from voxelbeam.transforms.voxels.arrays import Array
from voxelbeam.transforms.voxels.orientation import inverse, orient, orient_grid
from voxelbeam.transforms.voxels.resampler import resample_image, resample_label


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
    elif grid.spacing == oriented.spacing:
        label = uncropped(
            _decide(np.moveaxis(prediction, -1, 0), scanned.shape, prediction.shape[3], regions)
        )
    else:
        # The edge is repeated, and cut off again below: a made-up fill would bleed into the box.
        channels = (
            resample_image(np.pad(channel.astype(np.float32), margins, "edge"), grid, oriented)
            for channel in np.moveaxis(prediction, -1, 0)
        )
        label = _decide(channels, oriented.shape, prediction.shape[3], regions)
        label *= uncropped(np.ones(scanned.shape, bool))
    return orient(label, inverse(source.axes))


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
        label[channel > best] = index
        np.maximum(best, channel, out=best)
    return label
