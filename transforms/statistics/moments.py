"""Mean and standard deviation from sums that merge exactly, so that no order of merging changes a bit."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from voxelbeam.manifest import Statistics
from voxelbeam.transforms.voxels.arrays import SLAB_VOXELS, Array, clipped, is_16_bit, slabs


@dataclass(frozen=True, slots=True)
class Moments:
    count: int = 0
    total: Fraction = Fraction(0)
    squares: Fraction = Fraction(0)

    @classmethod
    def of(cls, values: Array, clip: tuple[float, float] | None = None) -> "Moments":
        """Of all `values`, after any `clip`.

        They are exact for 16-bit integers that are not clipped, and else to float64's precision about the mean.
        """
        if not values.size:
            return cls()
        if is_16_bit(values) and not clip:
            sums = cls.of_nonzero_integers(values.reshape(-1, 1, 1))
            return cls(values.size, sums.total, sums.squares)
        flat = values.reshape(-1)
        # Measured from one of the values, so that a large offset costs no digits and a constant has no spread.
        first = float(clipped(flat[:1], clip)[0])

        def deviations(part: Array) -> Array:
            wide = clipped(part, clip) if clip else part.astype(np.float64)
            wide -= first
            return wide

        def squares(part: Array) -> Array:
            wide = deviations(part)
            wide -= centre
            wide *= wide
            return wide

        centre = _pairwise_sum(flat, deviations) / flat.size
        spread = Fraction(_pairwise_sum(flat, squares))
        mean = Fraction(first) + Fraction(centre)
        return cls(values.size, values.size * mean, values.size * mean**2 + spread)

    @classmethod
    def of_counts(cls, values: Array, counts: Array) -> "Moments":
        """Of 16-bit `values` that occur `counts` times each. A case has at most 2³¹ voxels, so no sum overflows."""
        wide = values.astype(np.int64)
        return cls(int(counts.sum()), Fraction(int(wide @ counts)), Fraction(int((wide * wide) @ counts)))

    @classmethod
    def of_nonzero_integers(cls, volume: Array) -> "Moments":
        """For a 16-bit volume. Zeros add nothing to either sum, so no mask needs to be applied."""
        count = total = squares = 0
        for run in slabs(volume.shape):
            wide = volume[run].astype(np.int64).reshape(-1)
            count += int(np.count_nonzero(volume[run]))
            total += int(wide.sum())
            squares += int(np.einsum("i,i->", wide, wide))
        return cls(count, Fraction(total), Fraction(squares))

    @classmethod
    def repeated(cls, value: float, count: int) -> "Moments":
        """Of `count` voxels that all have one value."""
        return cls(count, count * Fraction(value), count * Fraction(value) ** 2)

    def __add__(self, other: "Moments") -> "Moments":
        return Moments(self.count + other.count, self.total + other.total, self.squares + other.squares)

    def statistics(self) -> Statistics:
        """The mean and the population's standard deviation, which are 0 for no voxels."""
        if not self.count:
            return Statistics(mean=0.0, std=0.0, count=0)
        mean = self.total / self.count
        return Statistics(
            mean=float(mean), std=math.sqrt(self.squares / self.count - mean**2), count=self.count
        )


def _pairwise_sum(values: Array, terms: Callable[[Array], Array]) -> float:
    """`terms(values).sum()` to the last bit, with only a slab of the terms in memory: NumPy halves just so."""
    if values.size <= SLAB_VOXELS:
        return float(terms(values).sum())
    half = values.size // 2 // 8 * 8
    return _pairwise_sum(values[:half], terms) + _pairwise_sum(values[half:], terms)
