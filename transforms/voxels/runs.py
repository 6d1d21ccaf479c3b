"""Labels as runs of equal voxels. A label has few, so working on its runs costs little more than reading it."""

from collections.abc import Iterable

import numpy as np

from voxelbeam.transforms.voxels.arrays import SLAB_VOXELS, Array, slabs

_SAMPLES_PER_CLASS = 256


def runs_of(voxels: Array) -> tuple[Array, Array, Array]:
    """The flat start, the length and the value of each run in an array that is not empty."""
    flat = voxels.reshape(-1)
    is_edge = np.empty(flat.size + 1, bool)
    is_edge[0] = is_edge[-1] = True
    np.not_equal(flat[1:], flat[:-1], out=is_edge[1:-1])
    (edges,) = is_edge.nonzero()
    starts = edges[:-1]
    return starts, edges[1:] - starts, flat.take(starts)


def count_values(volume: Array) -> tuple[Array, Array]:
    """The distinct values of a `[D, H, W]` array, in order, and how many voxels have each."""
    if not volume.size:
        return np.empty(0, volume.dtype), np.empty(0, np.int64)
    parts = []
    for run in slabs(volume.shape, 8 * SLAB_VOXELS):
        _, lengths, values = runs_of(volume[run])
        parts.append(sum_by_value(values, lengths))
    if len(parts) == 1:
        return parts[0]
    return sum_by_value(*map(np.concatenate, zip(*parts, strict=True)))


def sum_by_value(values: Array, counts: Array) -> tuple[Array, Array]:
    """The distinct `values`, in order, and the sum of each one's `counts`, none of which is 0."""
    if values.dtype.kind in "iu" and values.itemsize <= 2 and (values.dtype.kind == "u" or values.min() >= 0):
        sums = np.bincount(values, counts)
        (distinct,) = sums.nonzero()
        return distinct.astype(values.dtype), sums[distinct].astype(np.int64)
    distinct, places = np.unique(values, return_inverse=True)
    return distinct, np.bincount(places, counts).astype(np.int64)


def sample_foreground(parts: Iterable[Array], ignored: int | None = None) -> tuple[Array, Array]:
    """Flat positions spread evenly through each class of a label, and their classes.

    Args:
        parts: The label's voxels, in order.
        ignored: A value that, like 0, is no foreground.
    """
    found, offset = [], 0
    for part in parts:
        starts, lengths, classes = runs_of(part)
        (kept,) = (classes if ignored is None else (classes != 0) & (classes != ignored)).nonzero()
        found.append((starts[kept] + offset, lengths[kept], classes[kept]))
        offset += part.size
    starts, lengths, classes = found[0] if len(found) == 1 else map(np.concatenate, zip(*found, strict=True))

    # With the runs in order of class, each voxel has a rank, and each class a range of ranks.
    picks, first = [np.empty(0, np.int64)], 0
    for count in sum_by_value(classes, lengths)[1].tolist():
        size = min(count, _SAMPLES_PER_CLASS)
        picks.append(first + np.arange(count, 2 * size * count, 2 * count) // (2 * size))
        first += count
    ranks = np.concatenate(picks)
    order = classes.argsort(kind="stable")
    ends = lengths[order].cumsum()
    places = ends.searchsorted(ranks, "right")
    chosen = order[places]
    return starts[chosen] + lengths[chosen] - (ends[places] - ranks), classes[chosen]
