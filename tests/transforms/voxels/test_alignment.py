import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from voxelbeam.transforms.voxels.alignment import Alignment
from voxelbeam.transforms.voxels.orientation import grid_of


def grid(shape, spacing, centre=(0, 0, 0), turn=(0, 0, 0)):
    affine = np.eye(4)
    affine[:3, :3] = Rotation.from_rotvec(turn).as_matrix() * spacing
    affine[:3, 3] = centre - affine[:3, :3] @ (np.array(shape[::-1]) - 1) / 2
    return grid_of(shape, affine)


def itk_image(voxels, grid):
    image, affine = sitk.GetImageFromArray(voxels), np.array(grid.affine)
    spacing = np.linalg.norm(affine[:3, :3], axis=0)
    image.SetSpacing(spacing)
    image.SetOrigin(affine[:3, 3])
    image.SetDirection((affine[:3, :3] / spacing).ravel())
    return image


def by_simpleitk(voxels, old, new, interpolator, fill):
    onto = itk_image(np.zeros(new.shape), new)
    return sitk.GetArrayFromImage(
        sitk.Resample(itk_image(voxels, old), onto, sitk.Transform(), interpolator, fill)
    )


@given(st.integers(0, 2**32 - 1), st.booleans())
def test_onto_a_finer_grid_against_simpleitk(seed, is_oblique):
    random = np.random.default_rng(seed)
    old = grid(
        (5, 7, 6), random.uniform(2, 4, 3), random.uniform(-4, 4, 3), random.uniform(-1, 1, 3) * is_oblique
    )
    new = grid((14, 12, 17), random.uniform(1, 2, 3))
    image, label = random.random(old.shape, np.float32), random.integers(1, 9, old.shape, np.uint8)
    alignment = Alignment(old, new)

    expected = by_simpleitk(image, old, new, sitk.sitkLinear, -5)
    # Within 1/8000 of a voxel from an edge, either side is right, and that can hold for a whole plane.
    assert np.mean(np.abs(alignment.image(image, -5) - expected) > 1e-3) < 0.002
    assert (
        np.mean(alignment.label(label) != by_simpleitk(label, old, new, sitk.sitkNearestNeighbor, 0)) < 0.002
    )
    assert alignment.covered == pytest.approx(np.mean(expected != -5), abs=0.002)


@pytest.mark.parametrize("turn", [(0, 0, 0), (0.1, 0.2, 0.3)])
def test_fine_stripes_do_not_alias_on_a_coarse_grid(turn):
    old, new = grid((40, 40, 40), (1, 1, 1)), grid((5, 5, 5), (4, 4, 4), (0.5, 0, 0), turn)
    stripes = np.broadcast_to(np.arange(40) % 2 * 100, old.shape).astype(np.int16)
    assert np.abs(Alignment(old, new).image(stripes, 0) - 50).max() < 4
    assert np.abs(by_simpleitk(stripes, old, new, sitk.sitkLinear, 0) - 50).max() > 40


def test_a_crop_of_the_same_lattice_comes_back_exactly_whatever_its_unit():
    whole = grid((6, 7, 8), (0.7, 0.7, 2.5), (100.3, -50.1, 900.7), (0.2, 0.1, 0.4))
    image = np.random.default_rng(0).integers(1, 999, whole.shape, np.int16)
    affine = np.array(whole.affine) @ (np.eye(4) + np.outer([2, 1, 3, 0], [0, 0, 0, 1]))
    affine[:3] *= 1000
    part = grid_of((2, 4, 5), affine.astype(np.float32).astype(float), 0.001)
    expected = np.zeros_like(image)
    expected[3:5, 1:5, 2:7] = image[3:5, 1:5, 2:7]
    assert np.array_equal(Alignment(part, whole).image(image[3:5, 1:5, 2:7], 0), expected)
