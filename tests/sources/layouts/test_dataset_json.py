"""Each key of dataset.json that changes its meaning."""

import pytest

from tests.sources.listings import Collected, describe, touch
from voxelbeam import DataError


def pair(image, label):
    return {"image": f"./{image}", "label": f"./{label}"}


def test_listed_validation_and_no_other_files(source):
    touch(source, "imagesTr/a.nii", "labelsTr/a.nii", "imagesVa/c.nii", "labelsVa/c.nii", "imagesTr/old.nii")
    training, validation = pair("imagesTr/a.nii", "labelsTr/a.nii"), pair("imagesVa/c.nii", "labelsVa/c.nii")
    describe(source, training=[training], validation=[validation], test=[{"image": "./imagesTs/gone.nii"}])
    found = Collected(source)
    assert (found.splits, found.faults) == ({"a": "", "c": "validation"}, {})
    assert found.accounted() == {"imagesTr/old.nii": "scans that dataset.json does not list"}


def test_a_listed_label_is_never_replaced_by_one_of_the_same_name(source):
    touch(source, "imagesTr/a.nii", "labelsTr/a.nii")
    describe(source, training=[pair("imagesTr/a.nii", "revised/a.nii")])
    assert "revised/a.nii" in Collected(source).faults["a"]
    touch(source, "revised/a.nii")
    assert Collected(source).files == {"a": ["imagesTr/a.nii", "revised/a.nii"]}


def test_lists_that_repeat_the_folders_may_be_stale_or_from_another_machine(source):
    touch(source, *(f"{side}Tr/{name}.nii" for side in ("images", "labels") for name in "ab"))
    training = [{"image": "C:\\data\\imagesTr\\a.nii", "label": "/elsewhere/labelsTr/a.nii"}]
    describe(source, channel_names=None, modality={"0": "CT"}, training=training, numTraining=1)
    found = Collected(source)
    assert (list(found.cases), found.faults) == (["a", "b"], {})
    assert "counts 1 training cases, and there are 2" in found.notices["dataset_json"]
    assert "built too: b" in found.notices["dataset_json"]


def test_nnunets_dataset_key(source, tmp_path, monkeypatch):
    touch(tmp_path, "raw/1/t1.nii", "raw/1/t2.nrrd", "raw/1/m.nii", "source/README")
    monkeypatch.setenv("RAW", str(tmp_path / "raw"))
    listed = {"first": {"images": ["../raw/1/t1.nii", "$RAW/1/t2.nrrd"], "label": f"{tmp_path}/raw/1/m.nii"}}
    describe(source, channel_names={"0": "T1", "1": "T2"}, dataset=listed)
    assert Collected(source, modalities="t2").files == {
        "first": [f"{tmp_path}/raw/1/{n}" for n in ("t2.nrrd", "m.nii")]
    }


def test_lists_of_nnunets_first_version_and_of_monai(source):
    touch(source, "imagesVa/a_0000.nii", "imagesVa/a_0001.nii", "labelsVa/a.nii")
    describe(source, channel_names=["T1", "T2"], validation=[pair("imagesVa/a.nii", "labelsVa/a.nii")])
    assert Collected(source).files == {"a": ["imagesVa/a_0000.nii", "imagesVa/a_0001.nii", "labelsVa/a.nii"]}
    touch(source, "1/ct.nii", "1/m.nii", "2/ct.nii", "2/m.nii")
    describe(
        source, channel_names=None, training=[pair(f"{n}/ct.nii", f"{n}/m.nii") | {"fold": 0} for n in "12"]
    )
    found = Collected(source)
    assert (list(found.cases), found.collection.channels) == (["1/ct", "2/ct"], ("image",))
    assert "--splits" in found.notices["dataset_json"]


def test_ignore_and_the_channel_names_that_choose_a_normalisation(source):
    touch(source, *(f"imagesTr/a_000{n}.nii" for n in range(5)), "labelsTr/a.nii")
    names = ["T1", "noNorm", "rescale_to_0_1", "RGB_to_0_1"]
    describe(source, channel_names=names, labels={"background": 0, "organ": 1, "ignore": 2})
    found = Collected(source)
    assert found.collection.methods == (None, "none", "range", "rgb")
    assert (found.collection.ignore_label, found.collection.classes.at_least) == (2, 2)
    assert found.collection.classes.names == {0: "background", 1: "organ"}
    assert found.accounted() == {"imagesTr/a_0004.nii": "channels that dataset.json does not name"}
    assert Collected(source, label_map="2:0").collection.ignore_label is None


def test_file_ending_settles_two_formats_and_other_formats_are_built(source):
    touch(source, "imagesTr/a_0000.nii.gz", "imagesTr/a_0000.nrrd", "labelsTr/a.nrrd", "imagesTr/a_0000.png")
    touch(source, "imagesTr/b_0000.mha", "labelsTr/b.mha", "imagesTr/overview.png")
    describe(source, file_ending=".nrrd")
    found = Collected(source)
    assert found.files == {
        "a": ["imagesTr/a_0000.nrrd", "labelsTr/a.nrrd"],
        "b": ["imagesTr/b_0000.mha", "labelsTr/b.mha"],
    }
    assert list(found.accounted()) == ["imagesTr/a_0000.nii.gz"]


def test_one_picture_may_hold_three_channels(source):
    touch(source, "imagesTr/a_0000.png", "labelsTr/a.png")
    describe(source, channel_names=["R", "G", "B"], file_ending=".png")
    (image,) = Collected(source, modalities="B,R").cases["a"].images
    assert (image.channels, image.take) == (3, (2, 0))


def test_truth_names_another_folder_or_is_pointed_out(source):
    touch(source, "imagesTr/a_0000.nii", "labelsTr/a.nii", "second/a.nii")
    describe(source, overwrite_image_reader_writer="MyReader")
    assert Collected(source, truth="second").files["a"][1] == "second/a.nii"
    notices = Collected(source, truth="third").notices
    assert "names nothing" in notices["truth_unused"]
    assert "MyReader" in notices["dataset_json"]


@pytest.mark.parametrize(
    "item", [{"label": "a.nii"}, {"image": 7}, {"image": "a.nii", "label": [1]}, {"image": []}]
)
def test_an_item_without_paths(source, item):
    touch(source, "imagesTr/a_0000.nii", "labelsTr/a.nii")
    describe(source, validation=[item])
    with pytest.raises(DataError, match='"validation" gives its item 1 no path'):
        Collected(source)
