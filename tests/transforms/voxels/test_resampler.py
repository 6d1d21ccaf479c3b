import itertools

import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st

from tests.scans import LPS, built, records_of, rows_of, save, volumes_of
from voxelbeam.transforms.voxels.orientation import grid_of
from voxelbeam.transforms.voxels.resampler import resample_image, resample_label, resampled_grid


def grids(shape, old, new):
    grid = grid_of(shape, np.diag([*old[::-1], 1.0]))
    return grid, resampled_grid(grid, new)


def by_simpleitk(image, row, interpolator, nudge=0):
    """Onto the grid that the dataset states, so this checks its affine too. ITK's world is LPS."""
    affine = LPS @ np.array(row["grid"]["affine"])
    spacing = np.linalg.norm(affine[:3, :3], axis=0)
    direction = (affine[:3, :3] / spacing).ravel()
    moved = sitk.Resample(
        image,
        row["grid"]["shape"][::-1],
        sitk.Transform(),
        interpolator,
        affine[:3, 3] + nudge,
        spacing,
        direction,
    )
    return sitk.GetArrayFromImage(moved)


def triangle(image, step):
    ramp = 1 - np.abs(np.arange(1 - step, step)) / step
    kernel = np.einsum("k,j,i->kji", ramp, ramp, ramp) / step**3
    return sitk.Convolution(image, sitk.GetImageFromArray(kernel))


def gaussian(image, step):
    """Of the variance that our wider kernel adds to linear interpolation."""
    return sitk.DiscreteGaussian(image, (step**2 - 1) / 6, 32, 0.001, False)


@pytest.mark.parametrize(
    ("spacing", "smooth", "measure", "hounsfield"),
    [
        ((2.03, 1.61, 2.37), lambda image: image, np.max, 0.01),
        ((9, 9, 9), lambda image: triangle(image, 3), np.max, 0.01),
        ((4.43, 4.43, 4.43), lambda image: gaussian(image, 4.43 / 3), np.mean, 8),
    ],
)
def test_ct_agrees_with_simpleitk(real_data, tmp_path, out, spacing, smooth, measure, hounsfield):
    files = [real_data / "ct" / name for name in ("example_ct_sm.nii.gz", "example_seg.nii.gz")]  # At 3 mm.
    (tmp_path / "ct.csv").write_text(f"case,image,label\nct,{files[0]},{files[1]}")
    built(tmp_path / "ct.csv", out, spacing=spacing, normalize="none", crop="none")
    (record,), row = records_of(out), rows_of(out)["ct"]
    image = by_simpleitk(smooth(sitk.ReadImage(files[0], sitk.sitkFloat64)), row, sitk.sitkLinear)
    assert measure(np.abs(record["image"][..., 0] - image)) < hounsfield
    # Where a new voxel lies exactly between two old ones, either is right.
    labels = sitk.ReadImage(files[1])
    sides = itertools.product([-1e-3, 1e-3], repeat=3)
    near = [by_simpleitk(labels, row, sitk.sitkNearestNeighbor, nudge) for nudge in sides]
    assert (record["label"] == near).any(axis=0).all()


@given(st.tuples(*[st.floats(0.4, 4)] * 3), st.tuples(*[st.floats(0.4, 4)] * 3))
def test_a_constant_stays_and_no_class_is_invented(old, new):
    before, after = grids((5, 6, 7), old, new)
    assert resample_image(np.full((5, 6, 7), 300, np.int16), before, after) == pytest.approx(300, rel=1e-6)
    label = np.random.default_rng(0).choice(np.uint8([0, 3, 9]), (5, 6, 7))
    assert set(np.unique(resample_label(label, before, after))) <= {0, 3, 9}


@pytest.mark.parametrize("step", [1.5, 2, 3, 4.2])
def test_shrinking_does_not_alias(step):
    stripes = np.tile(np.float32([1, -1]), 60).reshape(1, 1, -1)
    shrunk = resample_image(stripes, *grids(stripes.shape, (1, 1, 1), (1, 1, step)))
    assert np.abs(shrunk[0, 0, 1:-1]).max() < 0.12


def test_thick_slices_are_not_blended():
    slices = np.repeat(np.float32([10, 50, 20, 90]), 16).reshape(4, 4, 4)
    assert set(np.unique(resample_image(slices, *grids((4, 4, 4), (5, 1, 1), (1, 1, 1))))) == {10, 20, 50, 90}
    assert len(np.unique(resample_image(slices, *grids((4, 4, 4), (2, 1, 1), (1, 1, 1))))) > 4


def test_median_spacing_and_statistics_of_what_is_stored(source, out):
    for number, spacing in enumerate([(1, 1, 2), (1.5, 0.8, 3), (2, 1.2, 2.5)]):
        voxels = np.random.default_rng(number).integers(1, 99, (12, 10, 8), np.int16)
        save(source / f"case{number}" / "t1.nii", voxels, LPS @ np.diag([*spacing, 1]))
    manifest = built(source, out, modalities="t1", truth="none", spacing="median")
    assert manifest.spacing == (2.5, 1, 1.5)
    assert manifest.recipe.resolved["spacing"] == [2.5, 1, 1.5]
    assert manifest.recipe.asked["spacing"] == "median"
    volumes = volumes_of(out)
    assert volumes["case0"]["shape"] == [6, 10, 8, 1]
    stored = np.concatenate([record["image"].ravel() for record in volumes.values()])
    assert (stored.mean(), stored.std()) == pytest.approx((0, 1), abs=1e-5)
