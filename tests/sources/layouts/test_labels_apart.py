"""Labels that do not lie beside their images, or are not one for each image file."""

import re
import shlex

import pytest

from tests.sources.listings import Collected, touch
from voxelbeam import DataError, UsageError


@pytest.mark.parametrize(
    ("files", "options"),
    [
        (["Task1_Training_Input/x.jpg", "Task1_Training_GroundTruth/x_segmentation.png"], {}),
        (["rib-images/x-image.nii", "rib-labels/x-label.nii"], {}),
        (["Original/x.tif", "Ground Truth/x.tif"], {"truth": "Ground Truth"}),
        (["images/x_0000.nii", "labels/x.nii"], {}),
        (["images/x_0000.nii", "images/x_0001.nii", "labels/x.nii"], {"modalities": "a,b"}),
    ],
)
def test_one_case(source, files, options):
    touch(source, *files)
    found = Collected(source, **options)
    assert (list(found.files.values()), found.faults, found.notices) == ([files], {}, {})


def test_a_label_goes_to_no_image_of_another_split_nor_to_one_of_two(source):
    touch(source, "test_in/x.nii", "train_gt/x_mask.nii", "a/y.nii", "b/y.nii", "gt/y_mask.nii")
    assert not any(case.labels for case in Collected(source, layout="pairs").cases.values())


def test_numbered_channels_must_all_be_named(source):
    touch(source, "images/x_0000.nii", "images/x_0001.nii", "labels/x.nii")
    with pytest.raises(UsageError, match=r"x_0001.*--modalities"):
        Collected(source)


@pytest.mark.parametrize(("images", "masks"), [(".", "."), ("images", "masks")])
def test_several_masks_of_one_image(source, images, masks):
    touch(source / images, "a (1).png", "b.png")
    touch(source / masks, "a (1)_mask.png", "a (1)_mask_1.png", "b_mask.png")
    assert "--classes" in Collected(source, unlabelled="test").faults["a (1)"]
    cases = Collected(source, classes="lesion=*").cases
    structures = {name: sorted(label.structure for label in case.labels) for name, case in cases.items()}
    assert structures == {"a (1)": ["mask", "mask_1"], "b": ["mask"]}


@pytest.mark.parametrize(
    "files",
    [
        ["imagesTr/@__CT.nii", "imagesTr/@__PT.nii", "labelsTr/@.nii"],
        ["@/ct.nii", "@/segmentations/liver.nii", "@/segmentations/spleen.nii"],
        ["subset0/1.3.@.nii", "seg-lungs/1.3.@.nii"],
    ],
)
def test_the_flags_that_no_cases_suggests_use_every_file(source, files):
    cases = [[file.replace("@", name) for file in files] for name in "12"]
    touch(source, *cases[0], *cases[1])
    with pytest.raises(DataError, match=r"files \(\d \.nii\)") as error:
        Collected(source)
    words = shlex.split(re.search(r"(?:as in|scans, give) (--.*)\.\n", str(error.value))[1])
    found = Collected(
        source, **{flag[2:]: value for flag, value in zip(words[::2], words[1::2], strict=True)}
    )
    assert (list(found.files.values()), found.notices) == (cases, {})


@pytest.mark.parametrize(
    ("files", "warns"),
    [
        (["Original/1.tif", "Ground Truth/1.tif"], True),
        (["images/21.tif", "mask/21_mask.gif"], True),
        (["a/images/a.png", "a/masks/b.png"], True),
        (["with_mask/1.jpg", "without_mask/1.jpg", "gas_mask.jpg"], False),
    ],
)
def test_masks_are_not_stored_as_pictures_in_silence(source, files, warns):
    touch(source, *files)
    assert ("masks_as_pictures" in Collected(source).notices) == warns
    assert not Collected(source, layout="images").notices


def test_msk_is_a_label_in_bids(source):
    files = ["sub-1/anat/sub-1_FLAIR.nii", "derivatives/sub-1/sub-1_msk.nii"]
    touch(source, "dataset_description.json", *files)
    assert Collected(source).files == {"sub-1": files}
