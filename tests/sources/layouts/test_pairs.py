"""Images and labels that belong together by their names."""

import h5py
import numpy as np
import pytest
from PIL import Image

import voxelbeam
from tests.scans import built
from tests.sources.listings import Collected, touch
from voxelbeam import Recipe
from voxelbeam.sources import layouts
from voxelbeam.sources.listing import Listing


@pytest.mark.parametrize(
    ("name", "image", "label"),
    [
        ("x", "images/x.nii.gz", "labels/x.nii.gz"),
        ("x", "Images/x.mha", "masks/X_mask.nrrd"),
        ("x", "images/x.jpg", "masks/x.png"),
        ("x", "images/x.dcm", "masks/x.png"),
        ("x_t2", "images/x_t2.nii", "labels/x_t2.nii"),
        ("x", "x.nii", "x_gt.nii"),
        ("x", "x.nii", "x-seg.nii"),
        ("x", "images/x.png", "images/x_mask.png"),
        ("x", "x.nrrd", "x.seg.nrrd"),
        ("img0001", "img/img0001.nii.gz", "label/label0001.nii.gz"),
        ("volume-1", "volume-1.nii", "segmentation-1.nii"),
        ("volume-1", "volume_pt1/volume-1.nii", "segmentations/segmentation-1.nii"),
        ("x_image", "x_image.nii", "x_label.nii"),
        ("x", "imagesTr/x.nii", "labelsTr/x.nii"),
    ],
)
def test_namings(source, name, image, label):
    touch(source, image, label)
    found = Collected(source)
    assert (found.layout, found.files, found.notices) == ("pairs", {name: [image, label]}, {})
    assert found.collection.channels == ("image",)


@pytest.mark.parametrize("form", ["{split}/{side}", "{side}/{split}", "{split}_{side}"])
def test_folders_give_the_split_and_part_equal_names(source, form):
    for split in ("train", "val", "test"):
        sides = ["images"] if split == "test" else ["images", "masks"]
        touch(source, *(form.format(split=split, side=side) + "/1.nii" for side in sides))
    found = Collected(source)
    assert sorted(found.splits.values()) == ["test", "train", "validation"]
    assert all(len({file.count("val") for file in files}) == 1 for files in found.files.values())
    assert not found.faults


def test_validation_is_drawn_from_train_when_asked_and_a_sources_own_name_is_no_split(tmp_path):
    touch(tmp_path / "test", *(f"{s}/{side}/{s}1.nii" for s in ("train", "test") for side in ("img", "gt")))
    assert Collected(tmp_path / "test", validation=0.2).splits == {"test1": "test", "train1": ""}
    assert Collected(tmp_path / "test/test").splits == {"test1": ""}


def test_the_frames_of_a_patient_are_one_subject(source):
    frames = [f"patient001/patient001_frame{n}{end}.nii.gz" for n in ("01", "12") for end in ("", "_gt")]
    touch(source / "training", *frames, "patient001/patient001_4d.nii.gz", "patient001/Info.cfg")
    found = Collected(source)
    assert ([case.subject for case in found.cases.values()], found.notices) == (["patient001"] * 2, {})


def test_what_has_no_partner_is_named(source):
    touch(source, "images/a.nii", "labels/a.nii", "images/b.nii", "labels/c.nii", "atlas.nii", "masks/d.nii")
    found = Collected(source)
    assert found.cases["b"].no_label
    assert set(found.accounted()) == {"labels/c.nii", "masks/d.nii", "atlas.nii"}


def test_two_kinds_of_label_name_truth(source):
    touch(source, "images/a.nii", "labels/a.nii", "masks/a.nii", "rater2/a.nii")
    assert "--truth" in Collected(source).faults["a"]
    assert Collected(source, truth="rater2").files == {"a": ["images/a.nii", "rater2/a.nii"]}


def test_labels_are_no_cases_without_truth(source):
    touch(source, "images/a_ct.nii", "labels/a_ct.nii")
    found = Collected(source, truth="none", modalities="ct")
    assert (found.files, found.notices) == ({"a_ct": ["images/a_ct.nii"]}, {})


def test_a_series_with_a_folder_of_masks(source):
    touch(source, "images/a/1.dcm", "images/a/2.dcm", "labels/a/liver.nii", "labels/a/spleen.nii")
    (case,) = Collected(source).cases.values()
    assert (len(case.images[0].files), [label.structure for label in case.labels]) == (2, ["liver", "spleen"])


def test_loose_scans(source):
    touch(source, "today.nii.gz", "today.png", "more/later.mha")
    assert list(Collected(source, truth="none").cases) == ["later", "today"]
    assert list(Collected(source / "today.nii.gz", fit_from="earlier", modalities="T1").cases) == ["today"]
    touch(source, "pair/x.hdr", "pair/x.img")
    assert len(Collected(source / "pair/x.hdr", truth="none").cases["x"].files) == 2


def test_loose_scans_as_nnunet_names_them(source):
    touch(source, "a_0000.nii", "a_0001.nii", "b_0000.nii")
    found = Collected(source, fit_from="earlier", modalities="T2,ADC")
    assert found.files["a"] == ["a_0000.nii", "a_0001.nii"]
    assert "b_0001 (ADC) is missing" in found.faults["b"]


def test_rgb_pictures_with_masks_are_built_and_appended_to(source, out):
    random = np.random.default_rng(0)
    pictures = {name: random.integers(1, 256, (6, 8, 3), np.uint8) for name in "abc"}
    for name, pixels in pictures.items():
        for side, values in (("images", pixels), ("masks", (pixels[..., 0] > 99) * np.uint8(255))):
            (source / side).mkdir(parents=True, exist_ok=True)
            Image.fromarray(values).save(source / side / f"{name}.png")
        if name != "a":
            manifest = built(source, out, **({"append": True} if name == "c" else {"normalize": "none"}))
    assert [channel.name for channel in manifest.channels] == ["image_red", "image_green", "image_blue"]
    for name, pixels in pictures.items():
        case = voxelbeam.open(out)[name]
        assert np.array_equal(case.image[0], pixels)
        assert np.array_equal(case.label[0], pixels[..., 0] > 99)


@pytest.mark.parametrize("options", [{}, {"modalities": "raw", "truth": "cells"}])
def test_hdf5_with_image_and_label_together(source, out, options):
    image = np.random.default_rng(0).integers(1, 99, (6, 5, 4))
    for split in ("train", "test"):
        (source / split).mkdir(parents=True)
        with h5py.File(source / split / f"{split}1.h5", "w") as file:
            file[options.get("modalities", "image")] = image + len(split)
            if split == "train":
                file[options.get("truth", "label")] = image % 2
    built(source, out, normalize="none", **options)
    dataset = voxelbeam.open(out)
    assert np.array_equal(dataset["train1"].image[..., 0], image.transpose(2, 0, 1) + 5)
    assert np.array_equal(dataset["train1"].label, image.transpose(2, 0, 1) % 2)
    assert dataset["test1"].label is None


def test_a_loose_scan_may_be_named_after_its_modality(source):
    touch(source, "today_t2.nii.gz")
    assert list(Collected(source, truth="none").cases) == ["today_t2"]


def test_files_that_may_be_channels_are_not_taken_for_cases(source):
    touch(source, *(f"{case}/{name}.nii" for case in ("p1", "p2") for name in ("ct", "pet", "mask")))
    with pytest.raises(voxelbeam.UsageError, match=r"ct, pet.*--modalities.*--layout pairs"):
        Collected(source, truth="none")
    assert list(Collected(source, truth="none", layout="pairs").cases) == [
        "p1/ct",
        "p1/pet",
        "p2/ct",
        "p2/pet",
    ]


def test_channels_in_one_folder_are_not_taken_for_cases(source):
    touch(source, "a_ct.nii", "a_pet.nii", "b_ct.nii", "b_pet.nii")
    with pytest.raises(voxelbeam.UsageError, match=r"ct, pet.*--modalities"):
        Collected(source, fit_from="earlier")


def test_numbered_slices_in_patients_folders_name_subject(source):
    names = ("p1/1", "p1/2", "p2/1")
    touch(source, *(f"{side}/{name}.png" for side in ("images", "masks") for name in names))
    found = Collected(source)
    assert tuple(found.cases) == names
    assert "--subject" in found.notices["shared_folders"]


@pytest.mark.parametrize("folder", ["export", "export/image"])
def test_converted_pairs_beside_their_dicom_files_may_be_either(source, folder):
    touch(source, "nifti/a.nii", "nifti/a_mask.nii", f"{folder}/1.dcm", f"{folder}/2.dcm")
    with pytest.raises(voxelbeam.UsageError, match=r"pairs .* and dicom .*--layout"):
        Collected(source, truth="none")


def test_a_listing_is_paired_anew_once_its_channels_are_named(source):
    touch(source, "images/a_0001.nii.gz", "labels/a.nii.gz")
    listing = Listing.of([source])
    layouts.collect(listing, Recipe(layout="pairs", missing_channel="zero"))
    _, collection = layouts.collect(
        listing, Recipe(layout="pairs", missing_channel="zero", modalities="t1,t2")
    )
    assert [(case.case_id, len(case.labels)) for case in collection.cases] == [("a", 1)]
