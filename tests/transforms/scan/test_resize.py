"""`--resize` and `--crop DxHxW`, against SimpleITK and nibabel."""

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from PIL import Image
from scipy.spatial.transform import Rotation

import voxelbeam
from tests.cohorts import channel, label, warned
from tests.scans import LPS, built, save
from tests.tiled import assert_same_bits
from voxelbeam import DataError, Preprocessor, Recipe, UsageError

RAW = {"modalities": "t1", "normalize": "none"}


def write(folder, image, affine=LPS, classes=None):
    save(folder / "t1.nii.gz", image.T, affine)
    save(
        folder / "seg.nii.gz",
        (image > image.mean()).astype(np.uint8).T if classes is None else classes.T,
        affine,
    )


def by_simpleitk(path, case, folder, interpolator):
    """The source on the grid that the case's own affine describes."""
    grid = sitk.ReadImage(save(folder / "grid.nii", case.image[..., 0].T, case.affine))
    source = sitk.ReadImage(path, sitk.sitkFloat64)
    resampled = sitk.Resample(
        source, grid, sitk.Transform(), interpolator, useNearestNeighborExtrapolator=True
    )
    return sitk.GetArrayFromImage(resampled)


def corners(shape, affine):
    ends = np.array(np.meshgrid(*([-0.5, side - 0.5] for side in shape))).reshape(3, -1).T
    return np.array(sorted(nibabel.affines.apply_affine(affine, ends).round(3).tolist()))


@pytest.mark.parametrize("seed", range(8))
def test_an_enlarged_scan_is_simpleitks_and_comes_back_whole(source, out, tmp_path, seed):
    random = np.random.default_rng(seed)
    affine = np.eye(4)
    affine[:3, :3] = Rotation.random(rng=random).as_matrix() * random.uniform(0.8, 2, 3)
    affine[:3, 3] = random.uniform(-50, 50, 3)
    image = random.integers(1, 1000, (7, 9, 11)).astype(np.int16)
    classes = random.integers(0, 3, image.shape).astype(np.uint8)
    write(source / "a", image, affine, classes)
    shape = tuple(random.choice([13, 17, 19, 23], 3).tolist())  # Primes, so that no centre lies on a border.
    manifest = built(source, out, resize=shape, records=["volume", "tiles"][seed % 2], **RAW)
    case = voxelbeam.open(out)["a"]
    assert (case.image.shape[:3], manifest.format) == (shape, 3)
    np.testing.assert_allclose(corners(shape[::-1], case.affine), corners(image.T.shape, affine), atol=2e-3)
    np.testing.assert_allclose(case.spacing[::-1], np.linalg.norm(case.affine[:3, :3], axis=0), rtol=1e-5)
    linear = by_simpleitk(source / "a/t1.nii.gz", case, tmp_path, sitk.sitkLinear)
    np.testing.assert_allclose(case.image[..., 0], linear, atol=0.05)
    nearest = by_simpleitk(source / "a/seg.nii.gz", case, tmp_path, sitk.sitkNearestNeighbor)
    np.testing.assert_array_equal(case.label, nearest)
    for prediction in (case.label, np.eye(3, dtype=np.float32)[case.label]):
        (file,) = voxelbeam.restore(out, {"a": prediction}, to=tmp_path / "back")
        restored = nibabel.load(file)
        np.testing.assert_allclose(restored.affine, affine, atol=1e-4)
        assert (classes == np.asarray(restored.dataobj).T).mean() >= (1 if prediction.ndim == 3 else 0.9)


def test_a_shrunken_scan_is_simpleitks_after_the_same_filter(source, out, tmp_path):
    image = np.random.default_rng(0).integers(1, 1000, (9, 18, 27)).astype(np.int16)
    write(source / "a", image)
    built(source, out, resize="3x6x9", **RAW)
    triangle = np.array([1, 2, 3, 2, 1]) / 9
    kernel = sitk.GetImageFromArray(np.einsum("i,j,k->ijk", triangle, triangle, triangle))
    smooth = sitk.ReadImage(source / "a/t1.nii.gz", sitk.sitkFloat64)
    kernel.SetDirection(smooth.GetDirection())
    sitk.WriteImage(sitk.Convolution(smooth, kernel), tmp_path / "smooth.nii")
    case = voxelbeam.open(out)["a"]
    expected = by_simpleitk(tmp_path / "smooth.nii", case, tmp_path, sitk.sitkLinear)
    np.testing.assert_allclose(case.image[..., 0], expected, atol=1e-3)


def test_stripes_do_not_alias(source, out):
    write(source / "a", np.tile(np.int16([100, 300]), (4, 8, 30)))
    built(source, out, resize="4x11", **RAW)
    image = voxelbeam.open(out)["a"].image
    assert image.shape == (4, 4, 11, 1) and np.abs(image[:, :, 1:-1] - 200).max() < 5


@pytest.mark.parametrize(
    ("shape", "spacing", "resized", "new_spacing"),
    [((5, 20, 40), (8, 1, 0.5), (10, 5, 5), (4, 4, 4)), ((1, 30, 20), (500, 1, 3), (1, 5, 10), (500, 6, 6))],
)
def test_one_number_is_the_longest_side_in_millimetres(source, out, shape, spacing, resized, new_spacing):
    write(source / "a", np.ones(shape, np.int16), np.diag([*spacing[::-1], 1]) @ LPS)
    manifest = built(source, out, resize=10, **RAW)
    assert (manifest.shape[:3], manifest.spacing) == (resized, new_spacing)


def test_pictures_of_any_size_fill_one_square_and_their_masks_come_back(source, out, tmp_path):
    masks = {}
    for name, shape in {"wide": (20, 40), "tall": (32, 8)}.items():
        masks[name] = np.zeros(shape, np.uint8)
        masks[name][4:16, 4:8] = 255
        for folder, pixels in {"images": masks[name] // 2 + 9, "masks": masks[name]}.items():
            (source / folder).mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(source / f"{folder}/{name}.png")
    manifest = built(source, out, resize=80, crop="80x80", normalize="none")
    assert (manifest.shape, manifest.warnings) == ((1, 80, 80, 1), ())
    dataset = voxelbeam.open(out)
    assert [np.count_nonzero(dataset[name].image) for name in masks] == [40 * 80, 80 * 20]
    for name, mask in masks.items():
        (file,) = voxelbeam.restore(out, {name: dataset[name].label}, to=tmp_path / name)
        np.testing.assert_array_equal(Image.open(file), mask)


def test_new_and_appended_scans_are_resized_and_not_resampled(tmp_path, out):
    write(tmp_path / "first/a", channel("a", 0))
    write(tmp_path / "new/b", np.tile(channel("b", 0), (2, 1, 3)), np.diag([3, 2, 1, 1]) @ LPS)
    built(tmp_path / "first", out, resize="4x5x6", modalities="t1")
    fitted = built(tmp_path / "new", tmp_path / "fitted", fit_from=out)
    scan, case = (
        Preprocessor(out / "manifest.json")(tmp_path / "new/b"),
        voxelbeam.open(tmp_path / "fitted")["b"],
    )
    assert_same_bits([scan.image, scan.affine], [case.image, case.affine])
    assert scan.restore(case.label).shape == (30, 8, 12)
    appended = built(tmp_path / "new", out, append=True)
    assert fitted.shape == appended.shape == (4, 5, 6, 1) and not appended.warnings
    for option in ({"resize": "4x4x4"}, {"spacing": (1.5, 1.6, 1.6667)}):
        with pytest.raises(UsageError, match="cannot go with --append"):
            built(tmp_path / "new", out, append=True, **option)


def test_an_upright_slice_is_not_stretched_across_its_plane(source, out):
    write(source / "a", channel("a", 0)[:1], LPS[:, [0, 2, 1, 3]])
    for options in ({"resize": "4x4"}, {"resize": 4, "crop": "4x4"}):
        with pytest.raises(DataError, match="--orientation keep"):
            built(source, out, **options, **RAW)
    assert built(source, out, resize="4x4", orientation="keep", **RAW).shape == (1, 4, 4, 1)


@pytest.mark.parametrize("records", ["volume", "slices", "tiles"])
@pytest.mark.parametrize("depth", [3, 9])
def test_a_crop_of_three_sides_is_the_centre(source, out, tmp_path, records, depth):
    write(source / "a", channel("a", 0), classes=label())
    manifest = built(source, out, crop=f"{depth}x4x12", records=records, **RAW)
    case, start = voxelbeam.open(out)["a"], 2 + (6 - depth) // 2
    box = np.s_[start : start + depth, 4:8, 1:13]
    np.testing.assert_array_equal(case.image[..., 0], np.pad(channel("a", 0), 2)[box])
    np.testing.assert_array_equal(case.label, np.pad(label(), 2)[box])
    np.testing.assert_array_equal(case.affine[:3, 3], [1, -2, start - 2])
    assert "label_cut" not in warned(manifest)
    (file,) = voxelbeam.restore(out, {"a": case.label}, to=tmp_path / "back")
    np.testing.assert_array_equal(nibabel.load(file).get_fdata().T, label())


@pytest.mark.parametrize("size", ["0", "4x4x4x4", "big", "-3", 2.5, "4x", True])
def test_wrong_sizes(size):
    with pytest.raises(UsageError, match="--resize"):
        Recipe(resize=size)


def test_a_size_has_one_spelling_and_excludes_a_spacing():
    assert {Recipe(resize=size).resize for size in ("4X5", " 4 × 5", [4, 5], "4,5")} == {"4x5"}
    with pytest.raises(UsageError, match="cannot go with --spacing"):
        Recipe(resize=8, spacing="median")
