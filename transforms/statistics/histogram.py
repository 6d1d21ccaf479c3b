"""Percentiles from counts that merge in any order."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from voxelbeam.transforms.voxels.arrays import Array, clipped
from voxelbeam.transforms.voxels.runs import sum_by_value

# A fraction keeps this many binary digits, so it is off by at most one part in 4096.
_SIGNIFICANT_BITS = 12
_LARGEST_EXACT = 2.0**31
_SMALLEST_NORMAL = np.finfo(np.float32).smallest_normal
_PART_VOXELS = 1 << 20


@dataclass(frozen=True, slots=True)
class Histogram:
    """How often each value occurs. Whole numbers are kept exactly, and fractions are rounded."""

    values: tuple[float, ...] = ()
    counts: tuple[int, ...] = ()

    @classmethod
    def of(cls, voxels: Array, clip: tuple[float, float] | None = None) -> "Histogram":
        """Of all `voxels`, after any `clip`."""
        flat = voxels.reshape(-1)
        parts = [flat[start : start + _PART_VOXELS] for start in range(0, flat.size, _PART_VOXELS)]
        if len(parts) > 1 and flat.dtype == np.float32 and not clip:
            counted = list(_counted_by_bits(parts))
        else:
            counted = [np.unique(_rounded(clipped(part, clip)), return_counts=True) for part in parts]
        if len(counted) > 1:
            counted = [sum_by_value(*map(np.concatenate, zip(*counted, strict=True)))]
        return cls.of_counts(*counted[0]) if counted else cls()

    @classmethod
    def of_counts(cls, values: Array, counts: Array) -> "Histogram":
        """Of distinct `values`, in order, that occur `counts` times each."""
        return cls(tuple((values + 0.0).tolist()), tuple(counts.tolist()))

    def __add__(self, other: "Histogram") -> "Histogram":
        if not self.values or not other.values:
            return self if self.values else other
        values, counts = np.array(self.values + other.values), np.array(self.counts + other.counts)
        return Histogram.of_counts(*sum_by_value(values, counts))

    def percentile(self, percent: float) -> float:
        """Interpolated between the two nearest ranks, as NumPy's is."""
        ends = np.cumsum(self.counts)
        rank = (int(ends[-1]) - 1) * percent / 100
        below, above = (
            self.values[np.searchsorted(ends, at, "right")] for at in (np.floor(rank), np.ceil(rank))
        )
        return float(below + (above - below) * (rank % 1))


def _rounded(voxels: Array) -> Array:
    if voxels.dtype.kind != "f":
        return voxels
    mantissa, exponent = np.frexp(voxels)
    rounded = np.ldexp(np.rint(mantissa * 2.0**_SIGNIFICANT_BITS), exponent - _SIGNIFICANT_BITS)
    return np.where((np.rint(voxels) == voxels) & (np.abs(voxels) <= _LARGEST_EXACT), voxels, rounded)


def _counted_by_bits(parts: Sequence[Array]) -> Iterator[tuple[Array, Array]]:
    """The values and counts of `_rounded` float32 voxels. Their leading bits index a table, so none are sorted."""
    dropped = 24 - _SIGNIFICANT_BITS
    counts = np.zeros(1 << 32 - dropped, np.int64)
    for part in parts:
        # Large whole numbers keep all their bits, and the tiniest numbers have their leading bit elsewhere.
        size = np.abs(part)
        is_plain = (size <= 2**_SIGNIFICANT_BITS) & ((size >= _SMALLEST_NORMAL) | (size == 0))
        if not is_plain.all():
            yield np.unique(_rounded(part[~is_plain]), return_counts=True)
            part = part[is_plain]
        bits = part.view(np.uint32)
        to_even = (1 << dropped - 1) - 1 + (bits >> dropped & 1)
        found = np.bincount((bits + to_even) >> dropped)
        counts[: found.size] += found
    (keys,) = counts.nonzero()
    yield sum_by_value((keys << dropped).astype(np.uint32).view(np.float32), counts[keys])
