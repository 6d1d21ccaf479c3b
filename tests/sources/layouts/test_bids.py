import numpy as np
import pytest
from PIL import Image

import voxelbeam
from tests.scans import built
from tests.sources.listings import Collected, touch
from voxelbeam import UsageError
from voxelbeam.sources.targets import attach_targets


@pytest.fixture
def study(source):
    touch(source, "dataset_description.json", "derivatives/labels/dataset_description.json")
    for session in ("a", "b"):
        folder, name = f"sub-1/ses-{session}", f"sub-1_ses-{session}"
        touch(source, *(f"{folder}/anat/{name}_{suffix}.nii.gz" for suffix in ("T1w", "FLAIR")))
        touch(source, f"{folder}/func/{name}_task-rest_bold.nii.gz", f"{folder}/dwi/{name}_dwi.bval")
        touch(source, f"derivatives/labels/{folder}/anat/{name}_FLAIR_lesion-manual.nii.gz")
    return source


def test_a_case_is_a_session_and_the_channels_are_suffixes(study):
    found = Collected(study)
    assert (found.layout, found.collection.channels, found.notices) == ("bids", ("FLAIR", "T1w"), {})
    assert {name: case.subject for name, case in found.cases.items()} == {
        "sub-1_ses-a": "sub-1",
        "sub-1_ses-b": "sub-1",
    }
    assert found.files["sub-1_ses-b"][2].endswith("ses-b_FLAIR_lesion-manual.nii.gz")


def test_the_label_is_that_of_the_first_channel(study):
    touch(study, "derivatives/labels/sub-1/ses-a/anat/sub-1_ses-a_T1w_lesion-manual.nii.gz")
    for channels in ("T1w,FLAIR", "FLAIR,T1w"):
        label = Collected(study, modalities=channels).files["sub-1_ses-a"][2]
        assert f"_{channels.split(',')[0]}_lesion" in label


def test_doubts_name_the_flag(study):
    touch(study, "derivatives/fmriprep/sub-1/ses-a/anat/sub-1_ses-a_desc-brain_mask.nii.gz")
    with pytest.raises(UsageError, match=r"fmriprep/desc-brain_mask, labels/lesion-manual.*--truth"):
        Collected(study)
    assert Collected(study, truth="labels").files == Collected(study, truth="lesion-manual").files
    touch(study, "sub-2/anat/sub-2_run-1_T1w.nii.gz", "sub-2/anat/sub-2_run-2_T1w.nii.gz")
    with pytest.raises(UsageError, match=r"--modalities.*FLAIR \(2\), T1w \(3\)"):
        Collected(study, truth="none")
    assert "--modalities run-1_T1w" in Collected(study, truth="none", modalities="T1w").faults["sub-2"]
    found = Collected(study, truth="none", modalities="run-2_T1w")
    assert found.files == {"sub-2": ["sub-2/anat/sub-2_run-2_T1w.nii.gz"]}
    assert "none of the channels" in found.notices["left_out"]


def test_real_microscopy(real_data, out):
    source = real_data / "clinical/bids_2d_sem"
    classes = "axon=seg-axon-manual,myelin=seg-myelin-manual"
    manifest = built(source, out, classes=classes, normalize="none", crop="none")
    assert [label.name for label in manifest.labels] == ["background", "axon", "myelin"]
    found = Collected(source, classes=classes, targets="species")
    (species,) = attach_targets(found.collection.cases, found.collection, found.recipe).targets
    assert species.words == ("rattus norvegicus",)
    case = voxelbeam.open(out)["sub-rat3_sample-data10"]
    assert (case.subject, np.bincount(case.label.ravel())[1:].tolist()) == ("sub-rat3", [131482, 165750])
    pixels = Image.open(source / "sub-rat3/micr/sub-rat3_sample-data10_SEM.png")
    assert np.array_equal(case.image[0, ..., 0], pixels)
