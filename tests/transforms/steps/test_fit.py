import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from voxelbeam.geometry import EMPTY_BOX, Box
from voxelbeam.transforms.statistics.histogram import Histogram
from voxelbeam.transforms.statistics.moments import Moments
from voxelbeam.transforms.steps.fit import CohortSums
from voxelbeam.transforms.steps.wiring import sum_of
from voxelbeam.transforms.voxels.arrays import nonzero_box

corner = st.tuples(*[st.integers(0, 9)] * 3)
voxels = st.one_of(
    arrays(np.int16, st.integers(0, 30)),
    arrays(np.uint16, st.integers(0, 30)),
    arrays(np.float64, st.integers(0, 30), elements=st.floats(-1e30, 1e30)),
)


def combined(sums, random):
    """In a random order, grouping and depth of merging."""
    sums = [CohortSums(), *sums]
    while len(sums) > 1:
        random.shuffle(sums)
        count = random.randint(2, len(sums))
        sums = [sum_of(sums[:count], CohortSums), *sums[count:]]
    return sums[0]


@given(st.lists(st.builds(Box, corner, corner), max_size=8), st.randoms())
def test_the_box_is_the_same_under_any_grouping(boxes, random):
    painted = np.zeros((9, 9, 9), np.uint8)
    for box in boxes:
        painted[tuple(map(slice, box.start, box.stop))] = 1
    where = np.argwhere(painted)
    expected = Box(tuple(where.min(0)), tuple(where.max(0) + 1)) if where.size else EMPTY_BOX
    assert combined(map(CohortSums, boxes), random).box == expected


@given(st.lists(voxels, min_size=1, max_size=8), st.randoms())
def test_the_moments_are_the_same_under_any_grouping(cases, random):
    totals = [CohortSums(moments=(Moments.of(case),), histograms=(Histogram.of(case),)) for case in cases]
    result = combined(totals, random)
    assert result == combined(totals, random)
    everything, found = np.concatenate(cases, dtype=np.float64), result.moments[0].statistics()
    assert found.count == everything.size == sum(result.histograms[0].counts)
    if everything.size:
        scale = np.abs(everything).max() * 1e-12 + 1e-150
        assert (found.mean, found.std) == pytest.approx((everything.mean(), everything.std()), abs=scale)


@given(st.sampled_from([np.int16, np.uint8, np.float32]).flatmap(
    lambda dtype: arrays(dtype, array_shapes(min_dims=3, max_dims=3, max_side=6), fill=st.just(0))
))  # fmt: skip
def test_nonzero_box_agrees_with_numpy(volume):
    where = np.argwhere(volume != 0)
    assert nonzero_box(volume) == (
        Box(tuple(where.min(0)), tuple(where.max(0) + 1)) if where.size else EMPTY_BOX
    )


@given(st.lists(arrays(np.int32, st.integers(1, 50)), min_size=1, max_size=4), st.floats(0, 100))
def test_integer_percentiles_are_numpys(cases, percent):
    histogram = sum(map(Histogram.of, cases), Histogram())
    expected = np.percentile(np.concatenate(cases, dtype=np.float64), percent)
    assert histogram.percentile(percent) == pytest.approx(expected, rel=1e-9, abs=1e-4)


@pytest.mark.parametrize("percent", [0.5, 30, 99.5])
def test_float_percentiles_are_within_one_part_in_4096(percent):
    values = np.random.default_rng(0).normal(40, 300, 100_000).astype(np.float32)
    assert Histogram.of(values).percentile(percent) == pytest.approx(
        np.percentile(values, percent), rel=1 / 4096
    )


def test_a_large_offset_costs_no_digits():
    values = 1e12 + np.tile([-1.0, 1.0], 500)
    found = (Moments.of(values[:301]) + Moments.of(values[301:])).statistics()
    assert (found.mean, found.std) == pytest.approx((1e12, 1), rel=1e-12)
