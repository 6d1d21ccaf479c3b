import shutil

import keras
import nibabel
import numpy as np
import pytest

import voxelbeam
from examples import segment
from examples.score import dice_by_class
from examples.train_unet import main
from tests.scans import built
from voxelbeam.cli.phantoms import write_phantoms


@pytest.fixture(autouse=True)
def keras_as_it_was(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # The model is saved there.
    yield
    keras.mixed_precision.set_global_policy("float32")


@pytest.mark.slow
def test_it_learns_the_phantoms_and_writes_their_segmentations(source, out, tmp_path):
    write_phantoms(source, cases=4)
    built(source, out, validation=0.25)
    predictions, labels = tmp_path / "predictions", tmp_path / "labels"
    flags = ["--patch=16,16,16", "--steps=250", "--precision=float32"]  # Most CPUs are slow in bfloat16.
    losses, dice = main([str(out), *flags, f"--to={predictions}"])
    assert np.mean(losses[-10:]) < losses[0] / 3
    assert len(dice) == 1 and min(dice.values()) > 0.7
    assert list(dice) == voxelbeam.open(out).cases("validation")

    labels.mkdir()
    for case in source.iterdir():
        (labels / f"{case.name}.nii.gz").symlink_to(case / f"{case.name}_seg.nii.gz")
    restored = dice_by_class(predictions, labels)
    assert list(restored) == [1, 2, 4]
    assert np.mean(list(restored.values())) > 0.7

    # The validation case again, as a new scan: from its files alone, and by the saved model.
    (name,) = dice
    shutil.copytree(source / name, tmp_path / "new" / name, ignore=shutil.ignore_patterns("*_seg.*"))
    (file,) = segment.main(["unet.keras", str(out), f"new/{name}", "--patch=16,16,16", "--to=segmented"])
    ours, earlier = nibabel.load(file), nibabel.load(predictions / f"{name}.nii.gz")
    np.testing.assert_array_equal(ours.affine, earlier.affine)
    assert np.mean(np.equal(ours.dataobj, earlier.dataobj)) > 0.999


@pytest.mark.slow
def test_its_loss_falls_on_the_real_cases(real_data, out):
    built(real_data / "brats2018", out, validation=0.2, normalize="case", spacing=(4, 4, 4))
    losses, _ = main([str(out), "--patch=16,16,16", "--steps=60", "--width=4"])
    assert np.mean(losses[-15:]) < 0.7 * np.mean(losses[:5])
