"""Statistics go slab by slab, and must not differ in a bit from those of the whole array."""

from fractions import Fraction

import numpy as np
import pytest

from voxelbeam.transforms.statistics.histogram import Histogram
from voxelbeam.transforms.statistics.moments import Moments


@pytest.mark.parametrize("clip", [None, (-100.5, 333.0)])
@pytest.mark.parametrize("size", [1, 131_073, 700_001])
def test_moments_of_floats(size, clip):
    values = np.random.default_rng(size).normal(40, 300, size).astype(np.float32)
    wide = values.astype(np.float64).clip(*clip or (-np.inf, np.inf))
    deviations = wide - wide[0]
    mean = Fraction(wide[0]) + Fraction(deviations.mean())
    spread = Fraction(np.square(deviations - deviations.mean()).sum())
    assert Moments.of(values, clip) == Moments(size, size * mean, size * mean**2 + spread)


@pytest.mark.parametrize(
    ("dtype", "scale"), [("f4", 1e-38), ("f4", 300), ("f4", 30_000), ("f4", 1e12), ("f8", 300)]
)
def test_histogram_of_floats(dtype, scale):
    values = np.random.default_rng(0).normal(0, scale, 1_100_000).astype(dtype)
    values[::3] = np.rint(values[::3])
    mantissa, exponent = np.frexp(values)
    is_whole = (np.rint(values) == values) & (np.abs(values) <= 2.0**31)
    rounded = np.where(is_whole, values, np.ldexp(np.rint(mantissa * 4096), exponent - 12))
    distinct, counts = np.unique(rounded, return_counts=True)
    assert Histogram.of(values) == Histogram(tuple(distinct.tolist()), tuple(counts.tolist()))
