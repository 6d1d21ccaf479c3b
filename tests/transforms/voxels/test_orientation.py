import itertools

import numpy as np
import pytest
from nibabel import orientations

from voxelbeam.transforms.voxels.orientation import inverse, orient, orient_in_place

EVERY_AXES = [
    tuple(zip(order, ways, strict=True))
    for order in itertools.permutations(range(3))
    for ways in itertools.product((1, -1), repeat=3)
]


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [((1, 2, 3), "i2"), ((5, 99, 300), "i2"), ((4, 120, 304), "u1"), ((3, 150, 301), "f4")],
)
def test_every_orientation_against_nibabel(shape, dtype):
    volume = np.random.default_rng(0).integers(0, 999, shape).astype(dtype)
    volume.flags.writeable = False
    for axes in EVERY_AXES:
        expected = orientations.apply_orientation(volume.T, np.array(axes)).T
        for result in (
            orient(volume, axes),
            orient_in_place(volume, axes),
            orient_in_place(volume.copy(), axes),
        ):
            assert result.flags.c_contiguous and np.array_equal(result, expected), axes
        assert np.array_equal(orient(expected, inverse(axes)), volume)


def test_flips_take_no_second_array():
    volume = np.zeros((64, 64, 64))
    assert orient_in_place(volume, ((0, -1), (1, -1), (2, 1))) is volume
