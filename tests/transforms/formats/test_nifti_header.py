"""Headers whose fields must be read together."""

import tracemalloc

import nibabel
import numpy as np
import pytest

from tests.scans import LPS, built, rows_of, save
from tests.transforms.formats.opening import image_of, opened

VOXELS = np.random.default_rng(0).integers(0, 200, (6, 5, 4)).astype(np.int16)


def scaled(path, stored, slope, intercept):
    data = bytearray(nibabel.Nifti1Image(stored, LPS).to_bytes())
    data[112:120] = np.float32([slope, intercept]).tobytes()
    path.write_bytes(data)
    return path


def with_pixdim(path, voxels, sform, pixdim):
    image = nibabel.Nifti1Image(voxels, None)
    image.header.set_sform(sform, 2)
    image.header.set_zooms(pixdim)
    nibabel.save(image, path)
    return path


def test_pixdim_gives_the_spacing_only_beside_a_unit_sform(tmp_path):
    turned = nibabel.affines.from_matvec(nibabel.eulerangles.euler2mat(0.3, 0.2), (5, 6, 7))
    _, scan = image_of(with_pixdim(tmp_path / "a.nii", VOXELS, turned, (1.5, 1.25, 10)))
    np.testing.assert_allclose(scan.grid.affine, turned * (1.5, 1.25, 10, 1), atol=1e-6)
    assert scan.warnings == {"pixdim_spacing": "sform 1×1×1, pixdim 10×1.25×1.5"}
    assert len(scan.corrections) == 1
    for sform, pixdim, spacing in (
        (LPS * (1, 1, 3, 1), (1, 1, 1), (3, 1, 1)),
        (LPS, (1, 1, 1.0001), (1, 1, 1)),
    ):
        _, scan = image_of(with_pixdim(tmp_path / "a.nii", VOXELS, sform, pixdim))
        assert (scan.grid.spacing, scan.warnings, scan.corrections) == (spacing, {}, [])


def test_a_label_that_was_saved_with_the_affine_alone_lies_on_its_image(tmp_path, out):
    image = nibabel.load(with_pixdim(tmp_path / "image.nii", VOXELS, LPS, (1.5, 1.5, 10)))
    save(tmp_path / "label.nii", VOXELS % 2, image.affine)
    (tmp_path / "cases.csv").write_text("case,image,label\na,image.nii,label.nii\n")
    assert built(tmp_path / "cases.csv", out).spacing == (10, 1.5, 1.5)
    assert rows_of(out)["a"]["label_voxels"]["1"] == np.count_nonzero(VOXELS % 2)


@pytest.mark.parametrize("dtype", ["i2", "u2", "u1", "i4"])
def test_zero_stays_zero_where_nibabel_has_scaled_floats_to_integers(tmp_path, dtype):
    values = np.where(VOXELS > 50, VOXELS * 3.3, 0)
    values[0, 0, 0] = -7
    nibabel.save(nibabel.Nifti1Image(values, LPS, dtype=dtype), tmp_path / "a.nii")
    theirs = nibabel.load(tmp_path / "a.nii").get_fdata()
    assert theirs.all()
    channels, scan = image_of(tmp_path / "a.nii")
    np.testing.assert_array_equal(channels[0].T, np.where(values == 0, 0, theirs))
    assert len(scan.corrections) == 1


@pytest.mark.parametrize(("slope", "intercept"), [(2, -101), (0.5, -3), (-0.25, 7), (0.3, 1e6), (2, np.nan)])
def test_other_scales_are_applied_as_they_stand(tmp_path, slope, intercept):
    channels, scan = image_of(scaled(tmp_path / "a.nii", VOXELS, slope, intercept))
    np.testing.assert_array_equal(channels[0].T, VOXELS * float(np.float32(slope)) + np.nan_to_num(intercept))
    assert not scan.corrections


@pytest.mark.parametrize("dtype", ["i2", "u2", ">u2", "u1", "i1"])
@pytest.mark.parametrize("intercept", [-1024, -32768, 32700, -60000])
def test_a_whole_intercept_is_exact_at_the_ends_of_each_type(tmp_path, dtype, intercept):
    limits = np.iinfo(dtype)
    for stored in (VOXELS // 2, limits.max - VOXELS.astype(int) // 2, limits.min + VOXELS.astype(int) // 2):
        expected = stored.astype(int) + intercept
        channels, _ = image_of(scaled(tmp_path / "a.nii", stored.astype(dtype), 1, intercept))
        np.testing.assert_array_equal(channels[0].T, expected)
        assert (channels.dtype == np.int16) == np.array_equal(expected, expected.astype(np.int16))


def test_a_ct_is_shifted_without_a_copy(tmp_path):
    stored = np.full((128, 128, 64), 1000, np.uint16)
    with opened(scaled(tmp_path / "a.nii", stored, 1, -1024)) as scan:
        tracemalloc.start()
        try:
            assert scan.read_image()[0][0, 0, 0] == -24
            assert tracemalloc.get_traced_memory()[1] < 1.2 * stored.nbytes
        finally:
            tracemalloc.stop()
