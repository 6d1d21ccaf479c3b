"""A box of a scan as it is stored: its image normalised and its label padded, slab by slab."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from voxelbeam.errors import BadFile
from voxelbeam.geometry import Box, Shape
from voxelbeam.manifest import Scaling
from voxelbeam.records import numpy_dtype
from voxelbeam.transforms.scan.settings import ScanSettings
from voxelbeam.transforms.scan.volume import Voxels
from voxelbeam.transforms.voxels.arrays import SLAB_VOXELS, Array, every_value, is_16_bit, slabs
from voxelbeam.transforms.voxels.labels import ignore_mark

_TABLE_PAYS_FROM = 1 << 18  # Voxels.
_Region = tuple[slice, slice, slice]


@dataclass(frozen=True)
class Normaliser:
    scaling: Scaling
    dtype: str
    keep_zeros: bool = False

    def __call__(self, values: Array) -> Array:
        """In float64, since float32 cannot subtract a large mean; rounded to float32 and then to `dtype`."""
        result = values.astype(np.float64)
        if self.scaling.clip:
            result.clip(*self.scaling.clip, out=result)
        result -= self.scaling.shift
        result /= self.scaling.scale
        if self.keep_zeros:
            result[values == 0] = 0
        with np.errstate(over="ignore"):  # `check_fits` has vouched for the values that occur.
            return result.astype(np.float32).astype(numpy_dtype(self.dtype), copy=False)

    def for_volume(self, volume: Array) -> Callable[[Array], Array]:
        """A function that gives the same for parts of `volume`, by looking its values up where that is faster."""
        if not is_16_bit(volume) or volume.size < _TABLE_PAYS_FROM:
            return self
        table = self(every_value(volume.dtype))
        return lambda values: table.take(values.view(np.uint16), mode="wrap")

    def check_fits(self, path: str, channel: str, low: float, high: float) -> None:
        """Raise `BadFile` for `path` if the values from `low` to `high` overflow the stored type."""
        if not np.isfinite(self(np.array([low, high])).astype(np.float32)).all():
            cause = (
                f"Channel {channel} spans {low:.6g} to {high:.6g}; as stored, {self.dtype} cannot hold that."
            )
            raise BadFile(path, cause, "Choose --dtype float32 or bfloat16, --normalize case, or --clip.")


class NormalisedImage:
    """A scan's channels under their scaling. Voxels are worked out only when a box is asked for."""

    def __init__(self, voxels: Voxels, scaling: Sequence[Scaling], settings: ScanSettings) -> None:
        normalisers = [
            Normaliser(own, settings.recipe.dtype, settings.keeps_zeros(spec))
            for spec, own in zip(settings.channels, scaling, strict=True)
        ]
        fills = zip(normalisers, settings.channels, strict=True)
        self.background: Array = np.concatenate(
            [normalise(np.array([spec.fill])) for normalise, spec in fills]
        )
        """What each channel is padded with."""
        self._voxels = voxels
        self._converters = list(map(Normaliser.for_volume, normalisers, voxels.channels))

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
