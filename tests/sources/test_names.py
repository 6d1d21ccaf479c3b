"""Splits and patients that folders' names suggest are kept apart, or a warning says that they are not."""

import pytest

from tests.sources.listings import Collected, assigned, case_folder, touch


@pytest.mark.parametrize("folders", [("training_data", "test_data"), ("TrainDataset", "Testing Set")])
def test_a_split_with_a_word_for_data_is_that_split(source, folders):
    touch(source, *(f"{name}/{n}{end}.nii" for n, name in enumerate(folders) for end in ("", "_gt")))
    found = Collected(source)
    assert (found.splits, found.notices) == ({"0": "train", "1": "test"}, {})


@pytest.mark.parametrize(
    ("names", "options"),
    [
        (["a.nii", "a_gt.nii"], {}),
        (["site/a/ct.nii", "site/a/seg.nii"], {"modalities": "ct"}),
        (["a.jpg"], {}),
    ],
)
def test_folders_of_other_splits_are_not_mixed_in_silence(source, names, options):
    touch(source / "ct_train", *names)
    touch(source / "latest", *(name.replace("a", "b") for name in names))
    assert not Collected(source, **options).notices
    touch(source / "ct_test", *(name.replace("a", "c") for name in names))
    assert "ct_test, ct_train" in Collected(source, **options).notices["split_folders"]


def test_unlabelled_cases_are_not_mixed_in(source):
    touch(source, "ct_train/a.nii", "ct_train/a_gt.nii", "ct_test/b.nii")
    assert not Collected(source, unlabelled="test").notices


def test_the_studies_in_a_patients_folder_can_be_kept_together(source):
    for study in ("p1/may", "p1/june", "p2/july"):
        case_folder(source, study, ("ct", "seg"))
    assert "--subject '(.*)/'" in Collected(source, modalities="ct").notices["shared_folders"]
    found = Collected(source, modalities="ct", subject="(.*)/")
    subjects = {c.case_id: c.subject for c in assigned(found.collection.cases, found.recipe).cases}
    assert (subjects, found.notices) == ({"p1/may": "p1", "p1/june": "p1", "p2/july": "p2"}, {})
    assert "may" in Collected(source, modalities="ct", subject="([^/]+)").cases


def test_batches_are_no_patients(source):
    for number in range(6):
        case_folder(source, f"batch{number % 2}/p{number}", ("ct", "seg"))
    assert not Collected(source, modalities="ct").notices
