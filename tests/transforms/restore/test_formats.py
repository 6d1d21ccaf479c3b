"""A stored label that is given back equals its source, as SimpleITK and nibabel read both."""

import h5py
import nibabel
import nrrd
import numpy as np
import pytest
import SimpleITK as sitk
from PIL import Image

import voxelbeam
from tests.scans import LPS, brain, built, save, write_case
from tests.transforms.formats.opening import itk_affine, oblique
from tests.transforms.restore.test_restorer import stored_labels
from voxelbeam import DataError, UsageError, restore

RANDOM = np.random.default_rng(0)
IMAGE = RANDOM.integers(1, 200, (5, 9, 11)).astype(np.uint8)
LABEL = RANDOM.integers(0, 3, IMAGE.shape).astype(np.uint8)


def given_back(root, image, label, format=None, **options):
    (root / "cases.csv").write_text(f"case,image,label\na,{image},{label}\n")
    built(root / "cases.csv", root / "out", overwrite=True, **options)
    (path,) = restore(root / "out", stored_labels(root / "out"), to=root / "to", format=format)
    return path


def assert_same_to_itk(ours, source):
    ours, source = sitk.ReadImage(ours), sitk.ReadImage(source)
    np.testing.assert_array_equal(sitk.GetArrayFromImage(ours), sitk.GetArrayFromImage(source))
    np.testing.assert_allclose(itk_affine(ours), itk_affine(source), atol=1e-5)


@pytest.mark.parametrize("flat", [False, True])
@pytest.mark.parametrize(
    ("suffix", "own"), [(".nii", ".nii.gz"), (".nrrd", ".nrrd"), (".nhdr", ".nrrd"), (".mhd", ".mha")]
)
def test_each_volume_format_in_its_own_and_every_other(tmp_path, suffix, own, flat):
    for name, voxels in (("image", IMAGE), ("label", LABEL.astype(np.int16) * 150)):
        sitk.WriteImage(oblique(voxels[0] if flat else voxels), tmp_path / f"{name}{suffix}")
    path = given_back(
        tmp_path, f"image{suffix}", f"label{suffix}", label_map="150:2,300:1", orientation="RAS"
    )
    assert path == f"{tmp_path}/to/a{own}"
    assert_same_to_itk(path, tmp_path / f"label{suffix}")
    stored = {"a": voxelbeam.open(tmp_path / "out")["a"].label}
    for format in () if flat else ("nifti", "nrrd", "MHA"):
        assert_same_to_itk(*restore(tmp_path / "out", stored, to=tmp_path / "to", format=format), path)


def test_an_nrrd_keeps_its_space_and_unit_and_other_formats_get_millimetres(tmp_path):
    header = {"space": "RAS", "space directions": np.diag([20.0, 30, 50]), "space units": ["um"] * 3}
    for name, voxels in (("image", IMAGE), ("label", LABEL)):
        nrrd.write(str(tmp_path / f"{name}.nrrd"), voxels.T, header)
    ours = nrrd.read_header(given_back(tmp_path, "image.nrrd", "label.nrrd"))
    assert (ours["space"], ours["space units"]) == ("right-anterior-superior", ["um"] * 3)
    np.testing.assert_array_equal(ours["space directions"], header["space directions"])
    for format in ("mha", "nifti"):
        path = given_back(tmp_path, "image.nrrd", "label.nrrd", format)
        assert sitk.ReadImage(path).GetSpacing() == pytest.approx((0.02, 0.03, 0.05))


def with_palette(indices):
    picture = Image.fromarray(indices)
    picture.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0])
    return picture


@pytest.mark.parametrize(
    ("name", "mask", "options"),
    [
        ("white.png", Image.fromarray((LABEL[0] > 0) * np.uint8(255)), {}),
        ("white.bmp", Image.fromarray((LABEL[0] > 0) * np.uint8(255)), {}),
        ("deep.png", Image.fromarray(LABEL[0] * np.uint16(500)), {"label_map": "500:1,1000:2"}),
        ("palette.png", with_palette(LABEL[0]), {}),
        ("palette.tif", with_palette(LABEL[0]), {}),
        ("colours.png", with_palette(LABEL[0]).convert("RGB"), {"label_map": "1128000000:1,1000128000:2"}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mask_comes_back_as_it_was_saved(tmp_path, name, mask, options):
    Image.fromarray(IMAGE[0]).save(tmp_path / "image.png")
    mask.save(tmp_path / name)
    path = given_back(tmp_path, "image.png", name, **options)
    assert path.endswith(".tif" if name.endswith(".tif") else ".png")
    assert voxelbeam.open(tmp_path / "out")["a"].label.max() == (1 if "white" in name else 2)
    Image.open(path).verify()
    np.testing.assert_array_equal(Image.open(path), mask)
    if name.endswith(".png"):
        assert_same_to_itk(path, tmp_path / name)
    assert given_back(tmp_path, "image.png", name, **options) == path


def test_a_tiff_stack_comes_back_as_one_and_does_not_fit_a_png(tmp_path):
    for name, voxels in (("image", IMAGE), ("label", LABEL)):
        sitk.WriteImage(sitk.GetImageFromArray(voxels), tmp_path / f"{name}.tif")
    assert_same_to_itk(given_back(tmp_path, "image.tif", "label.tif"), tmp_path / "label.tif")
    with pytest.raises(DataError, match="5 slices, and a PNG holds one"):
        given_back(tmp_path, "image.tif", "label.tif", "png")
    with pytest.raises(UsageError, match="Did you mean nifti"):
        given_back(tmp_path, "image.tif", "label.tif", "nifty")


def test_hdf5_with_slices_first(tmp_path):
    for name, voxels in (("image", IMAGE), ("label", LABEL)):
        with h5py.File(tmp_path / f"{name}.h5", "w") as file:
            file["data"] = voxels
    with h5py.File(given_back(tmp_path, "image.h5", "label.h5", slice_axis=0)) as file:
        np.testing.assert_array_equal(file["data"], LABEL)
    np.testing.assert_array_equal(voxelbeam.open(tmp_path / "out")["a"].label, LABEL)


def test_one_hdf5_file_of_image_and_label_gives_a_file_of_the_label(source, out, tmp_path):
    source.mkdir()
    with h5py.File(source / "a.h5", "w") as file:
        file["image"], file["label"] = IMAGE, LABEL
    built(source, out, slice_axis=0)
    with h5py.File(*restore(out, stored_labels(out), to=tmp_path / "to")) as file:
        assert (file.filename, list(file)) == (f"{tmp_path}/to/a.h5", ["label"])
        np.testing.assert_array_equal(file["label"], LABEL)
    with h5py.File(source / "a.h5", "r+") as file:
        file["label"][0] = 0
    source.rename(tmp_path / "moved")
    with pytest.raises(DataError, match="moved or copied"):
        restore(out, stored_labels(out), to=tmp_path / "moved", overwrite=True)


def test_a_dicom_case_comes_back_as_nifti_or_in_the_format_asked_for(real_data, out, tmp_path):
    folder = real_data / "clinical/rtstruct_ibsi_sts002"
    built(folder / "dicom/STS_002/PET", out)
    reference = sitk.ReadImage(folder / "nifti/STS_002/PET_mask.nii.gz")
    for format, suffix in ((None, ".nii.gz"), ("nrrd", ".seg.nrrd"), ("mha", ".mha")):
        (path,) = restore(out, stored_labels(out), to=tmp_path / "to", format=format)
        ours = sitk.Resample(sitk.ReadImage(path), reference, interpolator=sitk.sitkNearestNeighbor)
        np.testing.assert_array_equal(sitk.GetArrayFromImage(ours), sitk.GetArrayFromImage(reference))
        assert path.endswith(suffix)
    for _ in range(2):
        assert restore(out, stored_labels(out), to=tmp_path / "to", format="dicom-seg")[0].endswith(".dcm")


def test_named_structures_come_back_as_slicer_segments_on_the_whole_scan(tmp_path):
    sitk.WriteImage(oblique(IMAGE), tmp_path / "image.nrrd")
    cropped = oblique(LABEL)[2:9, 1:7, 1:4]
    for key, value in {
        "0_Name": "Tumor é",
        "0_LabelValue": "1",
        "1_Name": "liver",
        "1_LabelValue": "2",
    }.items():
        cropped.SetMetaData(f"Segment{key}", value)
    sitk.WriteImage(cropped, tmp_path / "label.seg.nrrd")
    path = given_back(tmp_path, "image.nrrd", "label.seg.nrrd", classes="liver,Läsion=tumor*")

    ours, expected = sitk.ReadImage(path), np.zeros_like(LABEL)
    expected[1:4, 1:7, 2:9] = np.uint8([0, 2, 1])[sitk.GetArrayFromImage(cropped)]
    np.testing.assert_array_equal(sitk.GetArrayFromImage(ours), expected)
    np.testing.assert_allclose(itk_affine(ours), itk_affine(oblique(IMAGE)), atol=1e-9)
    segments = [[ours.GetMetaData(f"Segment{n}_{key}") for key in ("Name", "LabelValue")] for n in (0, 1)]
    assert (path, segments) == (f"{tmp_path}/to/a.seg.nrrd", [["liver", "1"], ["Läsion", "2"]])
    assert given_back(tmp_path, "image.nrrd", "label.seg.nrrd").endswith(".seg.nrrd")


MOVED = nibabel.affines.from_matvec(
    nibabel.eulerangles.euler2mat(0.1, 0.2, 0.3) * (0.7, -1.1, 2), (12, -7, 5)
)


@pytest.mark.parametrize("kind", [nibabel.Nifti1Image, nibabel.Nifti2Image])
@pytest.mark.parametrize(
    ("qform", "sform", "unit"),
    [
        ((LPS, 1), (MOVED, 2), "mm"),
        ((MOVED, 3), (None, 0), "micron"),
        ((MOVED, 0), (MOVED, 4), "unknown"),
        ((LPS * (1.5, 1.5, 10, 1), 0), (LPS, 2), "unknown"),
        ((LPS * (2, 3, 4, 1), 0), (None, 0), "meter"),
    ],
    ids=["both", "qform", "sform", "pixdim", "neither"],
)
def test_a_nifti_header_places_the_voxels_as_its_sources_does(tmp_path, kind, qform, sform, unit):
    for name, voxels in (("image", IMAGE), ("label", LABEL)):
        image = kind(voxels.T, None)
        image.header.set_qform(*qform)
        image.header.set_sform(*sform)
        image.header.set_xyzt_units(unit, "sec")
        nibabel.save(image, tmp_path / f"{name}.nii")
    ours, source = (
        nibabel.load(given_back(tmp_path, "image.nii", "label.nii")),
        nibabel.load(tmp_path / "label.nii"),
    )
    assert type(ours) is kind
    np.testing.assert_array_equal(ours.dataobj, LABEL.T)
    for field in ("qform_code", "sform_code", "xyzt_units", "pixdim", "dim"):
        np.testing.assert_array_equal(ours.header[field], source.header[field], field)
    np.testing.assert_equal(ours.get_qform(coded=True), source.get_qform(coded=True))
    np.testing.assert_equal(ours.get_sform(coded=True), source.get_sform(coded=True))


@pytest.mark.parametrize("ignored", [2, -1, 0])
def test_ignored_voxels_come_back_with_their_source_value(tmp_path, ignored):
    values = np.int16([5, 1, ignored] if ignored == 0 else [0, 1, ignored])[LABEL]
    save(tmp_path / "image.nii", IMAGE.T)
    save(tmp_path / "label.nii", values.T)
    options = {"label_map": "5:0"} if ignored == 0 else {}
    path = given_back(tmp_path, "image.nii", "label.nii", ignore_label=ignored, **options)
    np.testing.assert_array_equal(nibabel.load(path).dataobj, values.T)
    with pytest.raises(DataError, match="class 7, outside 0 to 1"):
        restore(tmp_path / "out", {"a": np.uint8([0, 7, 255])[LABEL]}, to=tmp_path / "to")


def test_a_background_that_is_not_0_also_lies_outside_the_crop(tmp_path):
    save(tmp_path / "image.nii", np.pad(IMAGE, 2).T)
    save(tmp_path / "label.nii", label := np.pad(LABEL % 2, 2, constant_values=1).T)
    path = given_back(tmp_path, "image.nii", "label.nii", label_map="1:0,0:1", crop="global")
    np.testing.assert_array_equal(nibabel.load(path).dataobj, label)


def test_each_case_gets_its_own_sources_values(tmp_path):
    older, newer = brain(0), brain(1)
    newer["seg"] = np.minimum(newer["seg"], 3)
    write_case(tmp_path / "old", "Brats18_A_1", older)
    for role, name in {"flair": "t2f", "t1": "t1n", "t1ce": "t1c", "t2": "t2w", "seg": "seg"}.items():
        save(tmp_path / f"new/BraTS-GLI-00001-000/BraTS-GLI-00001-000-{name}.nii.gz", newer[role])
    built(tmp_path / "old", tmp_path / "trained")
    built(tmp_path / "new", tmp_path / "out", fit_from=tmp_path / "trained")
    stored = {"BraTS-GLI-00001-000": voxelbeam.open(tmp_path / "out")["BraTS-GLI-00001-000"].label}
    (path,) = restore(tmp_path / "out", stored, to=tmp_path / "to")
    np.testing.assert_array_equal(nibabel.load(path).dataobj, newer["seg"])
