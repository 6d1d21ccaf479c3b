"""Plain functions on `[D, H, W]` arrays."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from voxelbeam.geometry import EMPTY_BOX, Box

Array = NDArray[Any]

# Work goes slab by slab, so that temporaries stay in the processor's cache and need no fresh pages.
SLAB_VOXELS = 1 << 17


def slabs(shape: tuple[int, ...], voxels: int = SLAB_VOXELS) -> Iterator[slice]:
    """Runs of whole planes, of about `voxels` each."""
    step = max(1, voxels // max(1, shape[1] * shape[2]))
    return (slice(start, min(start + step, shape[0])) for start in range(0, shape[0], step))


def nonzero_box(volume: Array) -> Box:
    """The smallest box around every voxel that is not zero."""
    if not volume.size:
        return EMPTY_BOX
    # Most scans have no margin of zeros, and their first and last planes show that.
    if _spans_plane(volume[0]) and volume[-1].any():
        return Box.whole(volume.shape)
    filled, shadow = [], np.zeros(volume.shape[1:], bool)
    for run in slabs(volume.shape, 8 * SLAB_VOXELS):
        # OR-ing integers is several times faster than asking whether each is zero.
        occupied = volume[run] if volume.dtype.kind in "iu" else (volume[run] != 0).view(np.uint8)
        filled.append(np.bitwise_or.reduce(occupied, axis=(1, 2)))
        if filled[-1].any():
            shadow |= np.bitwise_or.reduce(occupied, axis=0) != 0
    (depths,) = np.concatenate(filled).nonzero()
    if not depths.size:
        return EMPTY_BOX
    rows, columns = np.flatnonzero(shadow.any(axis=1)), np.flatnonzero(shadow.any(axis=0))
    return Box(
        (int(depths[0]), int(rows[0]), int(columns[0])),
        (int(depths[-1]) + 1, int(rows[-1]) + 1, int(columns[-1]) + 1),
    )


def _spans_plane(plane: Array) -> bool:
    return all(np.count_nonzero(edge) for edge in (plane[0], plane[-1], plane[:, 0], plane[:, -1]))


def narrowed(volume: Array, low: float, high: float) -> Array:
    """The same values as 16-bit integers if they fit, given their range.

    Those take the exact and fast paths, and a scan gives the same bytes whatever type it was saved in.
    """
    for candidate in (np.int16, np.uint16):
        if np.iinfo(candidate).min <= low and high <= np.iinfo(candidate).max:
            if is_16_bit(volume):
                return volume.view(candidate)
            if volume.dtype.kind != "f":
                return volume.astype(candidate, copy=False)
            if all(np.array_equal(np.rint(volume[run]), volume[run]) for run in slabs(volume.shape)):
                return volume.astype(candidate)
            break
    return volume


def clipped(values: Array, clip: tuple[float, float] | None) -> Array:
    """The values within `clip`, as a new float64 array; without a clip, the values themselves."""
    if not clip:
        return values
    wide = values.astype(np.float64)
    wide.clip(*clip, out=wide)
    return wide


def is_16_bit(values: Array) -> bool:
    """Whether the values are int16 or uint16."""
    return values.dtype in (np.int16, np.uint16)


def every_value(dtype: np.dtype[Any]) -> Array:
    """All values of a 16-bit type, in the order of their bits read as uint16."""
    return np.arange(1 << 16, dtype=np.uint16).view(dtype)


def is_own(volume: Array) -> bool:
    """Whether an array can be changed in place, and then be used as a plain run of bytes."""
    return volume.flags.writeable and volume.flags.c_contiguous


def bytes_of(array: Array) -> memoryview:
    """A contiguous array's memory, without a copy."""
    return array.reshape(-1).view(np.uint8).data
