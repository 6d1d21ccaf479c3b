import nibabel
import numpy as np
import pytest
import SimpleITK as sitk

import voxelbeam
from tests.scans import built, rows_of, shard_bytes
from tests.transforms.scan.cases import affine, block, ct, kinds, scan, write_task
from voxelbeam import DataError, VoxelbeamError

PLAIN = {"normalize": "none", "crop": "none"}
COARSE = (scan((5, 7, 8), 1), affine(2, (0.5, 0.5, 0.5)))


def restored(out, tmp_path):
    (path,) = voxelbeam.restore(out, {"a": voxelbeam.open(out)["a"].label}, to=tmp_path / "back")
    return nibabel.load(path)


def test_other_grids_need_align(source, out):
    write_task(source, {"a": (ct(), COARSE, block())}, ("CT", "PT"))
    with pytest.raises(DataError, match=r"(?s)a_0001.*another grid.*--align CT"):
        built(source, out)
    with pytest.raises(VoxelbeamError, match=r"--align.*MR.*CT, PT"):
        built(source, out, align="MR")


@pytest.mark.parametrize("align", [None, "CT"])
@pytest.mark.parametrize("stray", [1, 2])
def test_files_that_do_not_overlap_are_a_fault(source, out, align, stray):
    files = [ct(), scan(), block()]
    files[stray] = (files[stray], affine(1, (0, 0, 10)))
    write_task(source, {"a": files}, ("CT", "PT"))
    with pytest.raises(DataError, match="does not overlap"):
        built(source, out, align=align)


def test_a_file_without_a_position_is_never_aligned(source, out):
    write_task(source, {"a": (ct(), (COARSE[0], None), block())}, ("CT", "PT"))
    with pytest.raises(DataError, match="does not state its position"):
        built(source, out, align="CT")


def test_aligning_changes_nothing_on_one_grid(source, tmp_path):
    write_task(source, {"a": (ct(), scan(), block())}, ("CT", "PT"))
    for name, align in (("plain", None), ("aligned", "pt")):
        built(source, tmp_path / name, align=align, spacing="1.3,1.3,1.3")
    assert shard_bytes(tmp_path / "plain") == shard_bytes(tmp_path / "aligned")


def test_onto_the_second_channel_and_back(source, out, tmp_path):
    label = block(*np.s_[2:6, 4:10, 2:8])
    write_task(source, {"a": (ct(), COARSE, label)}, ("CT", "PT"))
    assert not built(source, out, align="PT", **PLAIN).warnings
    case = voxelbeam.open(out)["a"]
    assert case.spacing == (2, 2, 2)
    assert np.array_equal(case.image[..., 1], COARSE[0])
    assert np.array_equal(case.label, label[::2, ::2, ::2])
    back = restored(out, tmp_path)
    assert np.array_equal(back.affine, COARSE[1]) and np.array_equal(back.get_fdata().T, case.label)


def test_what_a_file_does_not_cover_is_its_fill_and_is_reported(source, out):
    write_task(source, {"a": (ct()[:4], scan(), block())}, ("CT", "T1"))
    assert kinds(built(source, out, align="T1", **PLAIN)) == {"uncovered"}
    assert rows_of(out)["a"]["warnings"]["uncovered"] == "CT lacks 60%"
    image = voxelbeam.open(out)["a"].image[..., 0]
    assert np.array_equal(image[:4], ct()[:4]) and (image[4:] == -1024).all()


def test_a_label_that_reaches_outside(source, out):
    label = block() + block(*np.s_[8:, :2, :3], value=2)
    write_task(source, {"a": (scan()[:8], label)}, labels=("background", "organ", "node"))
    built(source, out, align="T1", **PLAIN)
    assert rows_of(out)["a"]["warnings"] == {"label_outside": "12 voxels", "class_lost": "node, to aligning"}
    assert np.array_equal(voxelbeam.open(out)["a"].label, label[:8])


def test_a_real_pet_agrees_with_simpleitk(real_data, tmp_path, out):
    folder = real_data / "clinical/rtstruct_ibsi_sts002/nifti/STS_002"
    ct_file, pet_file = (next(folder.glob(f"{name}*image*")) for name in ("CT", "PET"))
    (tmp_path / "t.csv").write_text(f"case,CT,PT\na,{ct_file},{pet_file}\n")
    built(tmp_path / "t.csv", out, align="CT", truth="none", orientation="keep", **PLAIN)
    pet = sitk.ReadImage(pet_file, sitk.sitkFloat64)
    expected = sitk.GetArrayFromImage(sitk.Resample(pet, sitk.ReadImage(ct_file)))
    assert expected.max() > 20
    assert np.abs(voxelbeam.open(out)["a"].image[..., 1] - expected).max() < 0.005


def test_image_and_label_at_45_degrees(source, out, tmp_path):
    def turned(degrees):
        c, s = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
        return np.array([[c, -s, 0, 0], [s, c, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]])

    write_task(
        source,
        {"a": ((scan() + 500 * block().astype("i2"), turned(45 - 5e-5)), (block(), turned(45 + 5e-5)))},
    )
    built(source, out, **PLAIN)
    case = voxelbeam.open(out)["a"]
    assert np.array_equal(case.label, case.image[..., 0] > 500)
    assert np.array_equal(restored(out, tmp_path).get_fdata().T, block())


@pytest.mark.parametrize(("label_spacing", "label_unit"), [(25, "unknown"), (0.025, "mm")])
def test_a_label_beside_an_image_in_microns(source, out, tmp_path, label_spacing, label_unit):
    write_task(source, {"a": ((scan(), affine(25)), (block(), affine(label_spacing)))})
    for name, unit in (("imagesTr/a_0000", "micron"), ("labelsTr/a", label_unit)):
        file = nibabel.load(source / f"{name}.nii.gz")
        file.header.set_xyzt_units(unit)
        nibabel.save(
            nibabel.Nifti1Image(np.asarray(file.dataobj), None, file.header), source / f"{name}.nii.gz"
        )
    assert built(source, out).spacing == (0.025,) * 3
    back = restored(out, tmp_path)
    assert np.array_equal(back.get_fdata().T, block()) and np.allclose(back.affine, affine(label_spacing))
