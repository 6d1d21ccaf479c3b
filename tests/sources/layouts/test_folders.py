"""A folder for each case, and BraTS's meaning only on evidence."""

import pytest

from tests.sources.listings import BRAINS, NEWER_BRAINS, Collected, case_folder, touch
from voxelbeam import DataError, UsageError


def newer(root, path):
    case_folder(root, path, (*NEWER_BRAINS, "seg"), "-")


@pytest.mark.parametrize(
    ("name", "roles", "options", "is_brats"),
    [
        ("p0", ["t2"], {}, False),
        ("p0", ["t1", "t2", "flair"], {}, False),
        ("p0", ["t2"], {"layout": "brats"}, True),
        ("p0", ["t2"], {"earlier_layout": "brats"}, True),
        ("Brats18_A_1", ["t2"], {}, True),
        ("p0", BRAINS, {}, True),
        ("p0", BRAINS, {"layout": "folders"}, False),
        ("p0", BRAINS, {"earlier_layout": "folders"}, False),
    ],
)
def test_brats_is_assumed_only_on_evidence(source, name, roles, options, is_brats):
    case_folder(source, name, [*roles, "seg"])
    found = Collected(source, modalities="t2", **options)
    meaning = (found.layout, found.cases[name].label_map, found.collection.classes.names.get(2))
    assert meaning == (("brats", {4: 3}, "oedema") if is_brats else ("folders", {}, None))


def test_cases_with_and_without_evidence_name_the_flag(source):
    case_folder(source, "Brats18_A_1", ["t2", "seg"])
    case_folder(source, "prostate7", ["t2", "seg"])
    with pytest.raises(UsageError, match=r"prostate7.*--layout brats.*--layout folders"):
        Collected(source, modalities="t2")


@pytest.mark.parametrize(
    ("path", "roles", "fourth", "third_was"),
    [
        ("BraTS2021_00001", BRAINS, "enhancing tumour", 4),
        ("BraTS2021_00001", NEWER_BRAINS, "enhancing tumour", 4),
        ("BraTS-GLI-00001-100", NEWER_BRAINS, "resection cavity", 3),
        ("BraTS-GLI-00001-100", BRAINS, "resection cavity", 3),
        ("BraTS-MET-00001-000", NEWER_BRAINS, "resection cavity", 3),
        ("BraTS2024-PED/BraTS-PED-00001-000", NEWER_BRAINS, "oedema", 3),
        ("BraTS-PED-00001-000", NEWER_BRAINS, None, 3),
    ],
)
def test_the_year_and_challenge_give_the_classes(source, path, roles, fourth, third_was):
    case_folder(source, path, [*roles, "seg"])
    found = Collected(source)
    (case,) = found.cases.values()
    assert (found.collection.classes.names.get(4), case.source_values) == (fourth, {3: third_was})
    assert case.label_map == ({4: 3} if third_was == 4 else {})


def test_mixed_years_name_label_map(source):
    case_folder(source, "Brats18_A_1")
    newer(source, "BraTS-GLI-00001-000")
    with pytest.raises(DataError, match="--label-map 4:3"):
        Collected(source)
    assert Collected(source, label_map="4:3").collection.classes.names[4] == "enhancing tumour"
    (source / "BraTS-GLI-00001-000/BraTS-GLI-00001-000-seg.nii.gz").unlink()
    assert Collected(source).collection.classes.names[4] == "enhancing tumour"


def test_children_are_not_mixed_with_adults(source):
    newer(source, "BraTS-GLI-00001-000")
    newer(source, "BraTS-PED-00001-000")
    with pytest.raises(DataError, match=r"BraTS-PED.*--label-map"):
        Collected(source)


def test_formats_may_be_mixed_and_previews_are_no_scans(source):
    touch(
        source,
        "a/ct.nrrd",
        "a/ct.png",
        "a/seg.mha",
        "b/ct.nii",
        "b/ct.mha",
        "b/seg.nii",
        "c/ct.tif",
        "c/seg.tif",
    )
    touch(source, "previews/a_ct.png", "previews/a_seg.png", "d/ct/1.dcm", "d/ct/2.dcm", "d/seg.nii")
    found = Collected(source, modalities="ct")
    assert found.files == {
        "a": ["a/ct.nrrd", "a/seg.mha"],
        "b": ["b/ct.nii", "b/seg.nii"],
        "c": ["c/ct.tif", "c/seg.tif"],
        "d": ["d/ct/1.dcm", "d/seg.nii"],
    }
    assert len(found.cases["d"].images[0].files) == 2
    assert "second format" in found.accounted()["b/ct.mha"]


def test_a_folder_of_masks_and_several_segmentations(source):
    touch(source, "s1/ct.nii.gz", "s1/segmentations/liver.nii.gz", "s1/segmentations/heart_ct.nii.gz")
    touch(source, "s2/ct.nii.gz", "s2/segmentations/a.seg.nrrd", "s2/segmentations/b.seg.nrrd")
    touch(source, "s3/ct.nii.gz", "s3/segmentations/Liver.nii.gz", "s3/segmentations/liver.nrrd")
    found = Collected(source, modalities="ct", truth="segmentations")
    structures = {name: [label.structure for label in case.labels] for name, case in found.cases.items()}
    assert structures == {"s1": ["heart_ct", "liver"], "s2": ["", ""], "s3": ["Liver", "liver"]}
    assert list(found.faults) == ["s3"]
    assert list(Collected(source / "s1", modalities="ct", truth="segmentations").cases) == ["s1"]


def test_slicers_files_are_labels_by_their_suffix(source):
    touch(
        source,
        "a/ct.nrrd",
        "a/ct.seg.nrrd",
        "b/ct.nrrd",
        "b/Segmentation.seg.nrrd",
        "b/Segmentation_1.seg.nrrd",
    )
    assert Collected(source, modalities="ct").files == {
        "a": ["a/ct.nrrd", "a/ct.seg.nrrd"],
        "b": ["b/ct.nrrd", "b/Segmentation.seg.nrrd", "b/Segmentation_1.seg.nrrd"],
    }


def test_what_a_flag_leaves_out_gives_no_warning_but_half_a_case_does(source):
    touch(source, *(f"{case}_{role}.nii" for case in ("p1", "p2") for role in ("t1", "t2", "pd", "seg")))
    assert Collected(source, modalities="t1,t2", truth="none").notices == {}
    touch(source, "p3_t1.nii", "p3_seg.nii")
    assert set(Collected(source, modalities="t1,t2").accounted()) == {"p3_t1.nii", "p3_seg.nii"}


def test_folders_named_as_splits_are_pointed_out(source):
    case_folder(source, "train/a")
    case_folder(source, "test/b")
    assert "--splits" in Collected(source).notices["split_folders"]


@pytest.mark.parametrize("stray", ["t2.png", "t2.dcm", "t2/1.dcm"])
def test_a_stray_picture_or_dicom_file_hides_no_case(source, stray):
    touch(source / "all", stray, "a/t2.nii", "a/seg.nii", "flat/" + stray)
    touch(source / "all/flat", "b1_t2.nii", "b1_seg.nii", "c1_t2.nii", "c1_seg.nii")
    assert list(Collected(source, modalities="t2").cases) == ["a", "b1", "c1"]
