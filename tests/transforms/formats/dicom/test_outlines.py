"""Outlines of pixels, as shapely fills them and as a build does."""

import numpy as np
import pytest
import shapely
from scipy import ndimage

from voxelbeam.transforms.formats.dicom.outlines import outlines_of
from voxelbeam.transforms.formats.dicom.polygons import fill_nested


def polygons_of(plane, value, background=0):
    corners, bounds, values = outlines_of(plane, background)
    return [corners[bounds[n] : bounds[n + 1]] for n in np.flatnonzero(values == value)]


def check(plane, background=0):
    rows, columns = np.indices(plane.shape)
    assert polygons_of(plane, background, background) == []
    for value in set(np.unique(plane)) - {background}:
        mask, polygons = plane == value, polygons_of(plane, value, background)
        shapes = list(map(shapely.Polygon, polygons))
        # Each pixel lies in one polygon at most, so no rule for overlaps matters.
        covers = sum(shapely.intersects_xy(shape, columns, rows).astype(int) for shape in shapes)
        np.testing.assert_array_equal(covers, mask)
        assert sum(shape.area for shape in shapes) == mask.sum()
        assert len(polygons) == ndimage.label(mask)[1]
        for points in polygons:
            is_level = (np.roll(points, 1, axis=0) == points)[:, 1]
            assert len(points) >= 4 and (is_level != np.roll(is_level, 1)).all() and (points % 1 == 0.5).all()
        fill_nested(ours := np.zeros_like(mask), polygons, 0.02)
        np.testing.assert_array_equal(ours, mask)


@pytest.mark.parametrize(
    "picture",
    [
        "0",
        "1",
        "10 01",
        "111 101 111",
        "110 101 111",
        "111 121 111",
        "111 101 111 101 111",
        "1111 1011 1101 1111",
        "11111 10001 10101 10001 11111",
        "11111 11001 10101 10001 11111",
        "1111111 1000001 1011101 1010101 1011101 1000001 1111111",
    ],
)
def test_holes_islands_and_pixels_that_touch_at_a_corner(picture):
    check(np.array([list(map(int, row)) for row in picture.split()]))


def test_a_block_has_four_corners_and_a_hole_hangs_on_a_channel():
    plane = np.ones((4, 5), int)
    assert (polygons_of(plane, 1)[0] + 0.5).tolist() == [[0, 0], [5, 0], [5, 4], [0, 4]]
    plane[2, 2] = 0
    keyhole = [[2, 0], [2, 3], [3, 3], [3, 2], [2, 2], [2, 0]]
    assert (polygons_of(plane, 1)[0] + 0.5).tolist() == [[0, 0], *keyhole, [5, 0], [5, 4], [0, 4]]


def test_random_planes():
    random = np.random.default_rng(0)
    for _ in range(100):
        plane = random.choice([-1, 0, 300], random.integers(1, 16, 2), p=random.dirichlet([1, 1, 3]))
        check(plane, background=random.choice([0, -1]))
