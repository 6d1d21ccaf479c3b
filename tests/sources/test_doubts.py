"""Stray files beside cases that lack a label or a channel."""

import json

import numpy as np
import pytest

import voxelbeam
from tests import dicom_files
from tests.cohorts import by_name, channel, label, write_cohort
from tests.scans import built, rows_of, save
from voxelbeam import DataError

CASES = {"a1": "t1 t2 pd seg", "b2": "t1 t2 pd", "c3": "t1 pd seg", "d4": "t1 t2 pd"}
LACKING = {"unlabelled": "background", "missing_channel": "zero", "skip_bad": True}


def skipped(manifest):
    return {fault.case_id.removeprefix("sub-").partition("_")[0]: fault.cause for fault in manifest.skipped}


@pytest.mark.parametrize(
    ("layout", "stray", "doubted"),
    [
        ("folders", "b2/b2_segmentation.nii.gz", "b2"),
        ("folders", "b2/mask.nii.gz", "b2"),
        ("folders", "b2/b2_seg.nii.gz.part", "b2"),
        ("folders", "drawn/b2_roi.nii.gz", "b2"),
        ("folders", "c3/c3_t2_reg.nii.gz", "c3"),
        ("folders", "c3/c3_reg_t2.nii.gz", "c3"),
        ("folders", "a1/a1_seg_old.nii.gz", ""),
        ("folders", "b2/b2_swi.nii.gz", ""),
        ("flat", "b2_seg_corrected.nii.gz", "b2"),
        ("numbered", "labels/b02.nii.gz", "b2 d4"),
        ("decathlon", "labelsTr/b2_0000.nii.gz", "b2"),
        ("bids", "derivatives/other/sub-b2/anat/sub-b2_dsegs.nii.gz", "b2"),
        ("table", "files/seg-of-b2.nii.gz", ""),
    ],
)
def test_a_file_that_may_be_what_a_case_lacks_is_its_fault(source, out, layout, stray, doubted):
    options = write_cohort(source, layout, CASES) | ({"truth": "dseg"} if layout == "bids" else {})
    (source / stray).parent.mkdir(parents=True, exist_ok=True)
    save(source / "file.nii.gz", label().T).rename(source / stray)
    manifest = built(source, out, **options, **LACKING)
    assert sorted(by_name(voxelbeam.open(out))) == sorted(CASES.keys() - doubted.split())
    assert all(
        stray in f"{one.cause}" for one in manifest.skipped if one.case_id.removeprefix("sub-") in doubted
    )


def test_what_labelled_cases_have_too_is_no_label(source, out):
    options = write_cohort(source, "folders", CASES)
    for name in CASES:
        save(source / f"{name}/{name}_brainmask.nii.gz", label().T)
    assert not built(source, out, **options, **LACKING).skipped


def test_a_misnamed_mask_is_no_scan(source, out):
    for name in ("a1", "a1_seg", "b2", "b2_seg_v2", "c3"):
        save(source / f"{name}.nii.gz", (label() if "seg" in name else channel(name, 0)).T)
    built(source, out, unlabelled="background", skip_bad=True)
    assert sorted(rows_of(out)) == ["a1", "c3"]


def test_lone_images_in_and_under_a_cases_folder_are_no_cases(source, out):
    options = write_cohort(source, "folders", CASES)
    (source / "a1").rename(source / "patient1")
    for stray in ("patient1/a1_n4_t1", "c3/orig/t1", "atlas/mni_t1"):
        save(source / f"{stray}.nii.gz", channel("z", 0).T)
    assert not built(source, out, **options, **LACKING).skipped
    assert sorted(rows_of(out)) == ["b2", "c3", "d4", "patient1"]


def test_a_lone_image_among_many_cases_is_one(source, out):
    built(source, out, **write_cohort(source, "flat", CASES | {"e5": "t2"}), **LACKING)
    assert rows_of(out)["e5"]["missing_channels"] == [0, 2]


def test_a_label_that_a_task_lists_must_exist(source, out):
    options = write_cohort(source, "decathlon", CASES)
    description = json.loads((source / "dataset.json").read_text())
    listed = [
        {"image": f"./imagesTr/{one}.nii.gz", "label": f"./labelsTr/{one}.nii.gz"} for one in ("a1", "b2")
    ]
    (source / "dataset.json").write_text(json.dumps(description | {"training": listed}))
    assert list(skipped(built(source, out, **options, **LACKING))) == ["b2"]


@pytest.mark.parametrize("size", [0, 300])
def test_a_damaged_dicom_file_may_be_its_patients_label(source, out, size):
    options = write_cohort(source, "dicom", CASES | {"b2": "t1 t2 pd seg"})
    (source / "b2/rs.dcm").write_bytes((source / "b2/rs.dcm").read_bytes()[:size])
    built(source, out, **options, **LACKING)
    assert sorted(by_name(voxelbeam.open(out))) == ["a1", "c3", "d4"]


def test_a_wanted_structure_on_another_series_is_taken_or_is_a_fault(source, out):
    options = write_cohort(source, "dicom", CASES) | {"classes": "liver", "missing_channel": "zero"}
    for series, structure in {"t1": "body", "t2": "liver"}.items():
        slices = dicom_files.series(channel("b2", 0), "MR", subject="b2", name=series)
        dicom_files.save(dicom_files.seg(slices, {structure: label() > 0}), source / f"b2/{structure}.dcm")
    built(source, out, unlabelled="background", **options)
    np.testing.assert_array_equal(by_name(voxelbeam.open(out))["b2"].label, label())
    with pytest.raises(DataError, match="may have a label"):
        built(source, out, unlabelled="background", overwrite=True, **options | {"modalities": "t1,pd"})
