"""The line of Python that a build ends with runs as it is printed."""

import numpy as np
import pytest
from PIL import Image

from tests.cohorts import write_cohort, write_graded
from tests.scans import built, write_brains
from voxelbeam.cli import summary
from voxelbeam.cli.summary import describe, loading_line


def loaded(manifest, out, **names):
    exec(loading_line(manifest, str(out)).removeprefix("Load").strip(), names)
    return next(iter(names["batches"]))


@pytest.mark.parametrize("options", [{"folds": 2}, {"validation": 1}])
def test_for_pictures_without_a_train_split(source, out, options):
    source.mkdir()
    for number in range(2):
        Image.fromarray(np.full((16, 16), number, np.uint8)).save(source / f"{number}.png")
    assert loaded(built(source, out, image_crop=16, **options), out).shape == (2, 128, 128, 3)


def test_for_new_scans_it_asks_for_the_patch_of_training(source, out, tmp_path):
    write_brains(source, 1)
    built(source, out)
    fitted = built(source, tmp_path / "new", fit_from=out)
    with pytest.raises(NameError, match="training_patch"):
        loaded(fitted, tmp_path / "new", model=lambda image: image)
    case_id, scores = loaded(fitted, tmp_path / "new", model=lambda image: image, training_patch=(4, 4, 4))
    assert (case_id, scores.shape) == ("case0", fitted.shape)


def test_it_asks_for_what_the_cases_lack_and_says_how_many_have_each(source, out):
    options = write_cohort(source, "folders", {"a": "t1 t2 pd seg", "b": "t2 seg", "c": "t1"})
    manifest = built(
        source, out, unlabelled="train", absent_class="unknown", missing_channel="zero", **options
    )
    _, targets, _ = loaded(manifest, out)
    assert sorted(targets) == ["annotated", "label", "present"]
    for text in ("global; in 1 case\n", "class 1 in 2 cases", "cases without a label, with weight 0"):
        assert text in describe(manifest)


@pytest.mark.parametrize(
    ("installed", "shape"),
    [("tensorflow", (2, 4, 130, 6, 1)), ("torch", (2, 1, 4, 130, 6)), ("", (2, 4, 130, 6, 1))],
)
def test_a_classifier_gets_whole_scans_and_targets_by_what_is_installed(
    source, out, monkeypatch, installed, shape
):
    manifest = built(source, out, folds=2, resize="4x130x6", **write_graded(source, "abab"))
    monkeypatch.setattr(summary, "find_spec", installed.__eq__)
    assert ("loaders" in loading_line(manifest, str(out))) == (installed == "tensorflow")
    batch = loaded(manifest, out)
    image, targets = batch if installed == "tensorflow" else (batch["image"], batch)
    assert (image.shape, targets["dx"].shape) == (shape, (2,))
