"""Predictions that are label files on the stored grid, as nnU-Net writes them for an export."""

import json
import shutil

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk

from tests import dicom_files
from tests.scans import built, save, write_brains
from voxelbeam import DataError, restore
from voxelbeam.transforms.export.exporter import export


@pytest.fixture
def exported(source, out, tmp_path):
    cases = write_brains(source, 2)
    built(source, out, orientation="RAS", crop="case")
    export(out, tmp_path / "raw")
    (tmp_path / "predicted").mkdir()
    return cases


@pytest.mark.parametrize(("suffix", "axes"), [(".nii.gz", "RAS"), (".nrrd", "RAS"), (".mha", "PIL")])
def test_whatever_wrote_it_it_gets_the_sources_grid_and_values(exported, out, tmp_path, suffix, axes):
    for file in (tmp_path / "raw/labelsTr").iterdir():
        label = sitk.DICOMOrient(sitk.ReadImage(file), axes)
        sitk.WriteImage(label, tmp_path / "predicted" / file.name.replace(".nii.gz", suffix))
    for other in ("case0.npz", "case0.pkl", "plans.json"):
        (tmp_path / "predicted" / other).write_text("nnU-Net's own")
    files = restore(out, tmp_path / "predicted", to=tmp_path / "restored")
    for file, volumes in zip(files, exported.values(), strict=True):
        np.testing.assert_array_equal(nibabel.load(file).dataobj, volumes["seg"])


def test_a_file_on_another_grid_or_with_other_values_is_refused(exported, source, out, tmp_path):
    label = nibabel.load(tmp_path / "raw/labelsTr/case0.nii.gz")
    voxels, path, to = (
        np.asanyarray(label.dataobj),
        tmp_path / "predicted/case0.nii.gz",
        tmp_path / "restored",
    )
    (result,) = restore(out, tmp_path / "raw/labelsTr/case0.nii.gz", to=to)
    for write, told in (
        (lambda: save(path, voxels, np.eye(4)), "does not lie on the stored grid of case0"),
        (lambda: shutil.copy(source / "case0/case0_seg.nii.gz", path), "does not lie on the stored grid"),
        (lambda: save(path, voxels + 1, label.affine), "the class 4, outside 0 to 3"),
        (lambda: save(path, voxels / 2, label.affine), "not whole numbers"),
        (lambda: save(path, np.stack([voxels] * 2, -1), label.affine), "a label is one"),
        (lambda: shutil.copy(result, path), "restore wrote it"),
        (lambda: path.write_bytes(b"<html>"), "HTML page"),
    ):
        write()
        with pytest.raises(DataError, match=told):
            restore(out, path, to=to)


def test_beside_arrays_they_are_named_and_not_read(exported, out, tmp_path):
    folder = shutil.copytree(tmp_path / "raw/labelsTr", tmp_path / "both")
    np.save(folder / "case0.npy", np.asanyarray(nibabel.load(folder / "case0.nii.gz").dataobj).T)
    with pytest.warns(UserWarning, match=r"no result: \S+case1\.nii\.gz\. If"):
        assert len(restore(out, folder, to=tmp_path / "restored")) == 1


def test_other_versions_below_them_are_not_mixed_in(exported, out, tmp_path):
    folder = shutil.copytree(tmp_path / "raw/labelsTr", tmp_path / "validation")
    shutil.copytree(tmp_path / "raw/labelsTr", folder / "a_postprocessed")
    for _ in range(2):
        assert len(restore(out, folder, to=folder / "restored")) == 2


@pytest.mark.parametrize("below", ["", "fold_0/validation"])
def test_a_model_that_numbers_the_classes_otherwise_is_refused(exported, out, tmp_path, below):
    folder = shutil.copytree(tmp_path / "raw/labelsTr", tmp_path / "model" / below)
    description = json.loads((tmp_path / "raw/dataset.json").read_text())
    (tmp_path / "model/dataset.json").write_text(json.dumps(description))
    restore(out, folder, to=tmp_path / "restored")
    description["labels"] = dict(zip(description["labels"], [0, 2, 1, 3], strict=True))
    (tmp_path / "model/dataset.json").write_text(json.dumps(description))
    with pytest.raises(DataError, match="is its class 2, and in this dataset it is 1"):
        restore(out, folder, to=tmp_path / "restored")


@pytest.mark.parametrize("format", ["dicom-seg", "rtstruct"])
def test_from_an_export_to_the_original_series(source, out, tmp_path, format):
    _, _, mask = dicom_files.write_study(source, orientation=(0, 0.6, 0.8, -1, 0, 0))
    built(source, out, spacing=(0.25, 1, 0.25))
    export(out, tmp_path / "raw")
    (label,) = (tmp_path / "raw/labelsTr").iterdir()
    sitk.WriteImage(sitk.ReadImage(label), tmp_path / label.name)
    (file,) = restore(out, tmp_path / label.name, to=tmp_path / "outgoing", format=format)
    masks, _ = dicom_files.structures(file, source / "P1/ct")
    np.testing.assert_array_equal(masks["liver"], mask)
