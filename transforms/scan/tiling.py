"""A scan's voxels as compressed tiles. They need no statistic and no box, so the first pass can make them."""

import itertools
from dataclasses import dataclass

import numpy as np

from voxelbeam.geometry import EMPTY_BOX, Box, Shape, triple
from voxelbeam.tiles.coding import TileEncoder
from voxelbeam.tiles.head import TileGrid, values_of
from voxelbeam.transforms.scan.settings import ScanSettings
from voxelbeam.transforms.scan.volume import Voxels
from voxelbeam.transforms.voxels.arrays import Array, clipped, is_16_bit, narrowed, nonzero_box, slabs
from voxelbeam.transforms.voxels.runs import sample_foreground

_STEPS = (1 << 16) - 2  # Between the numbers 1 and 65,535. The number 0 stays the value 0.
_FEWEST_LEVELS = 1024  # What float16 has within a power of two.
_SAMPLED_VOXELS = 1 << 16


@dataclass(frozen=True)
class ScanTiles:
    """Places count from the first voxel of the scan's grid."""

    scan_shape: Shape
    grid: TileGrid
    types: tuple[str, ...]
    steps: Array
    """Each channel's offset and step."""
    sizes: Array
    """Of the compressed tiles, `[H, W, D, array]`."""
    data: Array
    """Their bytes, end to end."""
    foreground: Array
    """Rows of D, H, W and class."""

    @property
    def arrays(self) -> list[Array]:
        """All of it, for `from_arrays`."""
        places, types = np.array([self.scan_shape, *self.grid]), np.array(self.types)
        return [places, types, self.steps, self.sizes, self.data, self.foreground]

    @classmethod
    def from_arrays(cls, arrays: list[Array]) -> "ScanTiles":
        places, types, *others = arrays
        scan_shape, *grid = map(triple, places.tolist())
        return cls(scan_shape, TileGrid(*grid), tuple(types.tolist()), *others)


def tile_scan(voxels: Voxels, settings: ScanSettings, measured: Box | None = None) -> ScanTiles:
    """`measured` is the summary's box, which spares a second search of the channels that hold integers."""
    labels = [] if voxels.label is None else [voxels.label]
    box = _tiled_box(voxels, settings, measured)
    grid = TileGrid.covering(box)
    encode, (depth, height, width), (depths, rows, columns) = TileEncoder(grid.tile), grid.tile, grid.counts

    forms = [
        _stored_form(channel[box.slices()], spec.clip, settings)
        for channel, spec in zip(voxels.channels, settings.channels, strict=True)
    ]
    arrays = [*(stored for stored, _ in forms), *(label[box.slices()] for label in labels)]
    sizes, data = [], bytearray()
    for h, w, d in itertools.product(range(rows), range(columns), range(depths)):
        region = np.s_[
            d * depth : (d + 1) * depth, h * height : (h + 1) * height, w * width : (w + 1) * width
        ]
        for array in arrays:
            tile = encode(array[region])
            sizes.append(len(tile))
            data += tile
    return ScanTiles(
        scan_shape=voxels.shape,
        grid=grid,
        types=tuple(array.dtype.name for array in arrays),
        steps=np.array([steps for _, steps in forms], np.float64),
        sizes=np.array(sizes, np.int64).reshape(rows, columns, depths, len(arrays)),
        data=np.frombuffer(data, np.uint8),
        foreground=_foreground(voxels, box, settings),
    )


def as_tiles_hold(voxels: Voxels, settings: ScanSettings, measured: Box) -> Voxels:
    """The channels as a reader finds them in `tile_scan`'s tiles, which a 16-bit `--dtype` may have rounded."""
    if settings.recipe.dtype == "float32":
        return voxels
    region, channels = _tiled_box(voxels, settings, measured).slices(), []
    for channel, spec in zip(voxels.channels, settings.channels, strict=True):
        stored, steps = _stored_form(channel[region], spec.clip, settings)
        values = values_of(stored, *steps)
        channels.append(np.zeros(voxels.shape, values.dtype))
        channels[-1][region] = values
    return Voxels(voxels.shape, channels)


def _tiled_box(voxels: Voxels, settings: ScanSettings, measured: Box | None) -> Box:
    labels = [] if voxels.label is None else [voxels.label]
    unsearched = [channel for channel in voxels.channels if measured is None or channel.dtype.kind == "f"]
    window, box = settings.window(voxels.shape), measured or EMPTY_BOX
    for array in (*unsearched, *labels):
        box |= nonzero_box(array.view(f"u{array.itemsize}")) & window  # By its bits, -0.0 is not zero.
    return box


def _foreground(voxels: Voxels, box: Box, settings: ScanSettings) -> Array:
    """The samples that a plain record has, since they are the same in any box that holds all foreground."""
    if voxels.label is None or not box.voxels:
        return np.empty((0, 4), np.int64)
    label = voxels.label[box.slices()]
    parts = (label[run] for run in slabs(label.shape, 1 << 20))
    positions, classes = sample_foreground(parts, voxels.ignored(settings))
    places = np.stack(np.unravel_index(positions, box.shape), axis=1) + box.start
    return np.column_stack([places, classes]).astype(np.int64)


def _stored_form(
    values: Array, clip: tuple[float, float] | None, settings: ScanSettings
) -> tuple[Array, tuple[float, float]]:
    """A channel in the narrowest type that gives the same result, with the offset and step of its numbers."""
    if is_16_bit(values) or not values.size:
        return (values if values.size else values.astype(np.int16)), (0, 1)
    low, high = float(values.min()), float(values.max())
    is_exact = settings.recipe.dtype == "float32"
    if is_16_bit(whole := narrowed(values, low, high)) and not (is_exact and _has_negative_zero(values)):
        return whole, (0, 1)
    if not is_exact and (rounded := _in_steps(values, low, high, clip)):
        return rounded
    with np.errstate(over="ignore"):
        fits = all(np.array_equal(values[run].astype(np.float32), values[run]) for run in slabs(values.shape))
    return values.astype(np.float32 if fits else np.float64, copy=False), (0, 1)


def _has_negative_zero(values: Array) -> bool:
    return any(np.signbit(values[run][values[run] == 0]).any() for run in slabs(values.shape))


def _in_steps(
    values: Array, low: float, high: float, clip: tuple[float, float] | None
) -> tuple[Array, tuple[float, float]] | None:
    """The values as uint16, unless a few far outliers would leave too few steps for all the others."""
    # A step of 24 bits times a number of 16 is exact in float64, so every reader gets the same value.
    with np.errstate(over="ignore"):
        step = float(np.nextafter(np.float32((high - low) / _STEPS), np.float32(np.inf)))
    if not np.finfo(np.float32).tiny < step < np.inf:
        return None
    offset = low - step

    def numbers_of(part: Array) -> Array:
        numbers: Array = np.rint((part.astype(np.float64) - offset) / step).clip(1, _STEPS + 1)
        return numbers

    stride = max(round((values.size / _SAMPLED_VOXELS) ** (1 / 3)), 1)
    sample = values[::stride, ::stride, ::stride]
    sample = clipped(sample[sample != 0], clip)
    if len(np.unique(numbers_of(sample))) < min(len(np.unique(sample)) // 2, _FEWEST_LEVELS):
        return None
    numbers = np.empty(values.shape, np.uint16)
    for run in slabs(values.shape):
        numbers[run] = numbers_of(values[run]) * (values[run] != 0)
    return numbers, (offset, step)
