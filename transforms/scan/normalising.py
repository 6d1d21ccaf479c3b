"""A box of a scan as it is stored: its image normalised and its label padded, slab by slab."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from voxelbeam.geometry import Box, Shape
from voxelbeam.manifest import Scaling
from voxelbeam.normalising import Normaliser
from voxelbeam.transforms.scan.settings import ScanSettings
from voxelbeam.transforms.scan.volume import Voxels
from voxelbeam.transforms.voxels.arrays import SLAB_VOXELS, Array, every_value, is_16_bit, slabs
from voxelbeam.transforms.voxels.labels import ignore_mark

_TABLE_PAYS_FROM = 1 << 18  # Voxels.
_Region = tuple[slice, slice, slice]


def normalisers_of(scaling: Sequence[Scaling], settings: ScanSettings) -> list[Normaliser]:
    """A CT's zeros are never kept as the background, since there 0 is water."""
    return [
        Normaliser(own, settings.recipe.dtype, settings.recipe.zero_background and not spec.ct)
        for spec, own in zip(settings.channels, scaling, strict=True)
    ]


def background_of(normalisers: Sequence[Normaliser], settings: ScanSettings) -> Array:
    """What each channel is padded with."""
    fills = zip(normalisers, settings.channels, strict=True)
    return np.concatenate([normalise(np.array([spec.fill])) for normalise, spec in fills])


class NormalisedImage:
    """A scan's channels under their scaling. Voxels are worked out only when a box is asked for."""

    def __init__(self, voxels: Voxels, scaling: Sequence[Scaling], settings: ScanSettings) -> None:
        normalisers = normalisers_of(scaling, settings)
        self.background = background_of(normalisers, settings)
        self._voxels = voxels
        self._converters = list(map(_for_volume, normalisers, voxels.channels))

    def slabs(self, box: Box) -> Iterator[Array]:
        """The `[D, H, W, C]` voxels of `box`. A slab's memory may be reused for the next."""
        buffer = None
        for shape, region, place in _slabs_of(box, self._voxels.shape, SLAB_VOXELS):
            sources = [channel[region] for channel in self._voxels.channels]
            is_padded = sources[0].shape != shape
            if len(sources) == 1 and not is_padded:
                yield self._converters[0](sources[0])[..., None]
                continue
            if buffer is None:
                buffer = np.empty((*shape, len(sources)), self.background.dtype)
            slab = buffer[: shape[0]]
            if is_padded:
                slab[...] = self.background
            target = slab[place]
            for index, (convert, source) in enumerate(zip(self._converters, sources, strict=True)):
                target[..., index] = convert(source)
            yield slab


def label_slabs(label: Array, ignored: int | None, box: Box, dtype: np.dtype[Any]) -> Iterator[Array]:
    """The stored `[D, H, W]` label of `box`, which is padded with background."""
    for shape, region, place in _slabs_of(box, label.shape, 8 * SLAB_VOXELS):
        source = label[region]
        if source.shape == shape and label.dtype == dtype:
            yield np.ascontiguousarray(source)
            continue
        slab = np.zeros(shape, dtype)
        slab[place] = source
        if ignored is not None:
            slab[place][source == ignored] = ignore_mark(dtype)
        yield slab


def _for_volume(normalise: Normaliser, volume: Array) -> Callable[[Array], Array]:
    """A function that gives the same for parts of `volume`, by looking its values up where that is faster."""
    if not is_16_bit(volume) or volume.size < _TABLE_PAYS_FROM:
        return normalise
    table = normalise(every_value(volume.dtype))
    return lambda values: table.take(values.view(np.uint16), mode="wrap")


def _slabs_of(box: Box, grid: tuple[int, ...], voxels: int) -> Iterator[tuple[Shape, _Region, _Region]]:
    """For each slab of a box: its shape, the part of the grid that it holds, and that part's place in it."""
    inside, (_, height, width) = box & Box.whole(grid), box.shape
    (depths, rows, columns), (_, slab_rows, slab_columns) = inside.slices(), inside.slices(box.start)
    for run in slabs(box.shape, voxels):
        first = box.start[0] + run.start
        start = max(first, depths.start)
        stop = max(start, min(box.start[0] + run.stop, depths.stop))
        yield (
            (run.stop - run.start, height, width),
            (slice(start, stop), rows, columns),
            (slice(start - first, stop - first), slab_rows, slab_columns),
        )
