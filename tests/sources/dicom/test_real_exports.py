"""Real DICOM files, against their makers' NIfTI and NRRD files and against SimpleITK."""

import os
import shutil

import nibabel
import numpy as np
import pydicom
import pytest
import SimpleITK

import voxelbeam
from tests.dicom_files import catalogue_of, entries, read, structures
from tests.scans import built, rows_of
from voxelbeam import storage
from voxelbeam.errors import BadFile
from voxelbeam.transforms.formats.dicom.elements import read_elements, read_start
from voxelbeam.transforms.formats.dicom.pixels import PixelData, encoding_of

RAW = {"normalize": "none", "crop": "none", "dtype": "float32"}


@pytest.fixture
def clinical(real_data):
    return real_data / "clinical"


def itk_series(folder):
    return SimpleITK.ReadImage(
        SimpleITK.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder)), SimpleITK.sitkFloat64
    )


def as_lps(path):
    return nibabel.as_closest_canonical(nibabel.load(path)).get_fdata()[::-1, ::-1].T


def only_case(out):
    (case_id,) = rows_of(out)
    return voxelbeam.open(out)[case_id]


@pytest.mark.parametrize(("name", "count"), [("CT", 17090), ("MR_T1", 17090), ("PET", 555)])
def test_ibsi_equals_its_own_nifti_files(clinical, out, name, count):
    root = clinical / "rtstruct_ibsi_sts002"
    built(root / "dicom/STS_002" / name, out, **RAW)
    case = only_case(out)
    np.testing.assert_allclose(
        case.image[..., 0], as_lps(root / f"nifti/STS_002/{name}_image.nii.gz"), rtol=1e-6
    )
    np.testing.assert_array_equal(case.label, as_lps(root / f"nifti/STS_002/{name}_mask.nii.gz"))
    assert (case.subject, case.label.sum()) == ("STS_002", count)


def test_ibsi_needs_no_flag_and_restores_as_a_seg(cli, clinical, out, tmp_path):
    import highdicom

    root = clinical / "rtstruct_ibsi_sts002"
    assert cli("build", root / "dicom/STS_002/CT", "--out", out)[0] == 0
    (case_id,) = rows_of(out)
    (path,) = voxelbeam.restore(out, {case_id: only_case(out).label}, to=tmp_path / "seg", format="dicom-seg")
    files = SimpleITK.ImageSeriesReader.GetGDCMSeriesFileNames(str(root / "dicom/STS_002/CT/image"))
    pixels = highdicom.seg.segread(path).get_pixels_by_source_instance(
        [pydicom.dcmread(file).SOPInstanceUID for file in files], assert_missing_frames_are_empty=True
    )
    np.testing.assert_array_equal(pixels[..., 0], as_lps(root / "nifti/STS_002/CT_mask.nii.gz"))


def test_ibsi_pet_on_its_ct(clinical, out):
    """Within 0.002 SUV of SimpleITK's linear resampling, where the brightest voxel has 21.7."""
    from voxelbeam import loaders

    root = clinical / "rtstruct_ibsi_sts002/dicom"
    manifest = built(root, out, modalities="CT,PT", align="CT", classes="tumour=GTV*", **RAW)
    case, ct = only_case(out), itk_series(root / "STS_002/CT/image")
    assert [channel.name for channel in manifest.channels] == ["CT", "PT"]
    assert [(label.name, label.voxels) for label in manifest.labels[1:]] == [("tumour", 17090)]
    np.testing.assert_array_equal(case.image[..., 0], SimpleITK.GetArrayFromImage(ct))
    pet = SimpleITK.Resample(itk_series(root / "STS_002/PET/image"), ct, interpolator=SimpleITK.sitkLinear)
    np.testing.assert_allclose(case.image[..., 1], SimpleITK.GetArrayFromImage(pet), atol=2e-3)
    image, _ = next(iter(loaders.train_input(out, batch_size=2, patch=(16, 32, 32))()))
    assert (image.dtype.name, image.shape) == ("bfloat16", (2, 16, 32, 32, 2))


@pytest.mark.parametrize(
    ("seg", "image", "references"),
    [
        ("liver.dcm", "ct-3slice", {"Liver": ("liver_seg", 1)}),
        ("23x38x3/seg/label.seg", "23x38x3/image", {"Liver": ("23x38x3/nrrd/label", 1)}),
        ("23x38x3/seg/label.seg", "23x38x3/multiframe", {"Liver": ("23x38x3/nrrd/label", 1)}),
        ("sparse-labelmap-noppv.dcm", "24x38x3/image", {"Liver": ("sparse_labelmap_noppv_seg", 1)}),
        (
            "partial_overlaps.dcm",
            "ct-3slice",
            {
                name: (f"partial_overlaps-{value if value in (2, 3) else 1}", value)
                for value, name in enumerate(["GREEN", "ORANGE", "PURPLE", "LIGHT_BLUE", "DARK_BLUE"], 1)
            },
        ),
    ],
)
def test_each_seg_equals_its_nrrd(clinical, seg, image, references):
    root = clinical / "seg_dcmqi"
    expected = {
        name: SimpleITK.GetArrayFromImage(SimpleITK.ReadImage(root / f"{file}.nrrd")) == value
        for name, (file, value) in references.items()
    }
    np.testing.assert_equal(structures(root / seg, root / image), (expected, {}))


def test_the_segs_of_a_series_with_a_wide_gap(clinical):
    root = clinical / "seg_highdicom_dicomdir"
    with pytest.raises(BadFile, match="161 slices are missing"):
        read(root / "disc/77654033/CT2")
    true_slices = [0, 162, 163, 164]
    assert read(root / "disc/77654033/CT2", spacing="median")[1][true_slices].sum() == 571235
    fractions = pydicom.dcmread(root / "seg/seg_image_ct_true_fractional.dcm").pixel_array / 255
    for name, counts in [
        ("binary", [638]),
        ("binary_overlap", [64, 16]),
        ("true_fractional", [(fractions >= 0.5).sum()]),
    ]:
        masks = structures(root / f"seg/seg_image_ct_{name}.dcm", root / "disc/77654033/CT2")[0]
        assert [mask[true_slices].sum() for mask in masks.values()] == counts


def test_a_disc_with_its_directory(clinical):
    disc = clinical / "seg_highdicom_dicomdir/disc"
    catalogue = catalogue_of(disc)
    assert sorted(os.path.basename(os.path.dirname(one.files[0].path)) for one in catalogue.items) == [
        *("CR1", "CR2", "CR3", "CT2", "CT5N")
    ]
    assert (catalogue.accounted, len(catalogue.left_out)) == ([str(disc / "DICOMDIR")], 19)
    assert all("localisers" in reason for reason in catalogue.left_out.values())


@pytest.mark.parametrize(
    "name",
    [
        *(
            "ct_jpeg2000_totalseg/example_ct_dicom",
            "ct_philips_tilt_localiser/S21610/S2010",
            "rtstruct_rtutils",
        ),
        *(
            "seg_dcmqi/ct-3slice",
            "seg_dcmqi/23x38x3/image",
            "seg_dcmqi/24x38x3/image",
            "dx_monochrome1/dx_image.dcm",
        ),
        *("seg_dcmqi/23x38x3/multiframe/mf.dcm", "seg_highdicom_dicomdir/disc/98892001/CT5N"),
        *(f"seg_highdicom_dicomdir/disc/77654033/CR{name}" for name in ("1/6154", "2/6247", "3/6278")),
    ],
)
def test_volumes_equal_simpleitk(clinical, name):
    path = clinical / name
    slices = [
        (float(header.ImagePositionPatient[2]), file.path)
        for file in (entries(path) if path.is_dir() else ())
        if "ImagePositionPatient"
        in (header := pydicom.dcmread(file.path, stop_before_pixels=True, force=True))
    ]
    image = SimpleITK.ReadImage([file for _, file in sorted(slices)] or path)
    expected = SimpleITK.GetArrayFromImage(image)
    scan, voxels = read(path)
    np.testing.assert_allclose(
        voxels, np.where(expected == -3024, -1024, expected), rtol=1e-6
    )  # Padding is air.
    assert scan.grid.spacing == pytest.approx(image.GetSpacing()[::-1], rel=1e-5)
    assert np.array(scan.grid.affine)[:3, 3] * (-1, -1, 1) == pytest.approx(image.GetOrigin())


def test_the_tilted_ct_builds_and_names_its_localiser(cli, clinical, out):
    status, printed, warned = cli("build", clinical / "ct_philips_tilt_localiser", "--out", out)
    assert status == 0 and len(rows_of(out)) == 1
    assert all(words in printed + warned for words in ("localisers", "S1000/I10", "gantry tilt", "18.5°"))
    assert "DIRFILE" not in printed + warned


def test_a_series_without_uids_takes_a_nifti_label_from_a_table(clinical, out, tmp_path):
    root = clinical / "ct_jpeg2000_totalseg"
    (table := tmp_path / "cases.csv").write_text(
        f"case,ct,label\na,{root}/example_ct_dicom,{root}/example_seg_dicom.nii.gz\n"
    )
    built(table, out, **RAW)
    case = only_case(out)
    assert (case.image.sum(dtype=float), case.label.sum()) == (-3272217339, 14229599)
    np.testing.assert_array_equal(case.label, as_lps(root / "example_seg_dicom.nii.gz"))


def test_deleting_a_slice_is_a_fault_that_gives_its_position(cli, clinical, source, out):
    shutil.copytree(clinical / "rtstruct_ibsi_sts002/dicom/STS_002/CT", source, copy_function=shutil.copyfile)
    (source / "image").chmod(0o755)
    depth = pydicom.dcmread(source / "image/000020.dcm").ImagePositionPatient[2]
    (source / "image/000020.dcm").unlink()
    status, _, error = cli("build", source, "--out", out)
    assert status == 1 and f"A slice is missing, at (1.95, 59.57, {depth:.2f}) mm" in error


def test_the_pet_phantom(clinical):
    root = clinical / "pet_suv_dro/DRO_1_0"
    suv = read(root / "PT")[1][as_lps(root / "mask/DRO_mask.nii.gz") > 0]
    assert (suv.min(), np.median(suv), suv.max()) == pytest.approx((0.2, 1, 4), rel=1e-4)
    assert read(root / "PT", pet="raw")[1].sum() == 735606000
    assert structures(root / "RS/RS_dro_1_0.dcm", root / "PT")[0]["region_1"].sum() == 174691


def test_rt_utils_structure_sets(cli, clinical, out):
    root = clinical / "rtstruct_rtutils"
    assert structures(root / "rt.dcm", root)[0]["ROI-1"].sum() == 1443
    assert "segments_outside" in structures(root / "invalid_reference_rt.dcm", root)[1]
    status, _, error = cli("build", root, "--out", out)
    assert status == 1 and "structure called 'ROI-1'" in error and "voxelbeam index" in error


def test_four_echoes_the_same_from_classic_and_enhanced_files(clinical):
    root = clinical / "mr_philips_multiecho"
    classic, enhanced = (catalogue_of(root / "In" / name).items for name in ("cl", "enh"))
    sums = {
        "magnitude echo1": 125340314.1171,
        "magnitude echo2": 103617776.6197,
        "phase echo1": -694477375.0468,
        "phase echo2": -663611523.5428,
    }
    for one, other in zip(classic, enhanced, strict=True):
        (scan, voxels), (other_scan, other_voxels) = read(one), read(other)
        assert (one.id, one.description) == (other.id, other.description)
        np.testing.assert_allclose(scan.grid.affine, other_scan.grid.affine, atol=1e-6)
        np.testing.assert_array_equal(voxels, other_voxels)
        assert voxels.sum(dtype=float) == pytest.approx(sums.pop(one.description[21:-1]), rel=1e-7)
    assert not sums
    reference = nibabel.load(root / "Ref/2001_WIP_fcMRI_Field_Mapping_enh_e1.nii.gz")
    lps = nibabel.as_closest_canonical(reference).slicer[::-1, ::-1]
    np.testing.assert_allclose(scan.grid.affine, lps.affine, atol=1e-3)


def test_nine_encodings_decode_to_one_image_which_is_refused_as_a_mosaic(clinical):
    folder = clinical / "mr_transfer_syntaxes/In"
    expected = pydicom.dcmread(folder / "1.dcm").pixel_array
    assert expected.sum() == 38036663 and len(entries(folder)) == 9
    for file in entries(folder):
        with storage.open(file) as stream:
            pixels = PixelData(stream, *encoding_of(read_elements(file, read_start(file)), file.size))
            np.testing.assert_array_equal(pixels.frame(0), expected)
    with pytest.raises(BadFile, match=r"(?s)mosaic.*dcm2niix"):
        read(folder)
