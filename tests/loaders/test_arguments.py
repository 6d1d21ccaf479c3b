"""Wrong arguments fail at the call, with the value and the choices. Damage names its shard."""

import json
import subprocess
import sys

import pytest
import tensorflow as tf

from tests.loaders.datasets import coded, gather, host, write_scans
from voxelbeam import DataError, UsageError, loaders


@pytest.fixture
def folder(tmp_path):
    scans = [coded(0, (4, 6, 6)), coded(1, (4, 6, 8)), coded(2, (4, 6, 6), "validation")]
    return write_scans(tmp_path, [*scans, coded(3, (4, 6, 6), "test", labelled=False)])


@pytest.mark.parametrize(
    ("options", "told"),
    [
        ({"augment": ["flips"]}, "'flips'.*flip, rot90, zoom.*Did you mean flip"),
        ({"augment": [loaders.Gamma]}, r"Gamma\(\)"),
        ({"augment": ["rot90"], "patch": (2, 4, 6)}, r"h = w.*\(2, 4, 6\)"),
        ({"augment": [loaders.Flip(axes=(2,))], "patch": (4, 4)}, "axes 0 to 1"),
        ({"augment": [lambda image, label, seed: image]}, r"must return \(image, label\)"),
        ({"augment": [lambda image, label, seed: (image[1:], label)]}, r"must return \(image, label\)"),
        ({"split": "val"}, "'val'.*train, validation, test"),
        ({"fold": 0}, "no folds.*--folds"),
        ({"batch_size": 0}, "batch_size=0"),
        ({"batch_size": 2.0}, "batch_size=2.0"),
        ({"patch": None}, "differ in shape.*4×6×6, 4×6×8"),
        ({"patch": 32}, r"patch=32.*\(d, h, w\) or \(h, w\)"),
        ({"patch": (2, 0, 2)}, "positive"),
        ({"center_slice": True}, "odd"),
        ({"labels": "onehot"}, "'onehot'.*index, one_hot"),
        ({"labels": [[1, 4]]}, "classes 0 to 3"),
        ({"labels": [1, 2]}, r"as in \[\[1, 2\], \[2\]\]"),
        ({"labels": "one_hot", "split": "test"}, "no labels"),
        ({"foreground_share": 0.5, "split": "test"}, "no labels"),
        ({"foreground_share": 33}, "33.*from 0 to 1"),
        ({"dtype": "int8"}, "bfloat16, float16, float32"),
        ({"sampling": "centre"}, "uniform, center, normal"),
        ({"pad": "zero"}, "background, edge"),
        ({"rgb": True}, "this dataset has 4"),
        ({"patches_per_record": 0}, "patches_per_record=0"),
        ({"seed": "a"}, "seed='a'"),
        ({"start_epoch": -1}, "start_epoch=-1"),
        ({"shuffle_bytes": "1GB"}, "shuffle_bytes='1GB'"),
    ],
)
def test_train_input_refuses(folder, options, told):
    with pytest.raises(UsageError, match=told):
        loaders.train_input(folder, **{"batch_size": 2, "patch": (2, 4, 4)} | options)


@pytest.mark.parametrize(
    ("call", "told"),
    [
        (lambda out: loaders.eval_input(out, "test", batch_size=2), "Use predict"),
        (lambda out: loaders.eval_input(out, batch_size=2, tiles="middle"), "all, center"),
        (lambda out: loaders.eval_input(out, batch_size=12)(host(0, 1, 8)), "=12: 8 replicas.*8 or 16"),
        (lambda out: loaders.eval_input(out, batch_size=2)(host(2, 2)), "host 2 of 2"),
        (lambda out: loaders.image_input(out, batch_size=2), "holds volumes.*train_input"),
        (lambda out: loaders.predict(abs, out, "test", overlap=1), "less than 1"),
        (lambda out: loaders.predict(abs, out, "test", activation="relu"), "softmax, sigmoid"),
        (lambda out: loaders.predict([], out, "test"), "give a model"),
        (lambda out: next(loaders.predict(lambda x: x[:, 1:], out, "test")), r"\(1, 4, 6, 6, K\)"),
        (lambda out: loaders.Gamma(p=2), "Gamma p=2"),
        (lambda out: loaders.Zoom(scale=(1.1, 0.9)), "low <= high"),
    ],
)
def test_the_others_refuse(folder, call, told):
    with pytest.raises(UsageError, match=told):
        call(folder)


def test_folds_and_slices_say_what_they_need(tmp_path):
    write_scans(tmp_path, [coded(number, (2, 2, 2), f"fold{number}") for number in range(2)], kind="slices")
    with pytest.raises(UsageError, match="Give fold=, one of 0, 1"):
        loaders.train_input(tmp_path, batch_size=1)
    with pytest.raises(UsageError, match="fold=2: choose from 0, 1"):
        loaders.train_input(tmp_path, batch_size=1, fold=2)
    with pytest.raises(UsageError, match="--records volume"):
        loaders.train_input(tmp_path, batch_size=1, fold=0, patch=(2, 2, 2))


def test_a_missing_or_newer_manifest(folder):
    manifest = folder / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format": 4}))
    with pytest.raises(DataError, match="format 4"):
        loaders.train_input(folder, batch_size=1)
    manifest.unlink()
    with pytest.raises(DataError, match=r"manifest\.json"):
        loaders.train_input(folder, batch_size=1)


def test_a_short_or_missing_shard_fails_at_the_call(folder):
    shard = folder / "data-0/validation-00000.tfrecord"
    shard.write_bytes(shard.read_bytes()[:-1])
    with pytest.raises(DataError, match=f"{shard.name} has .* bytes instead of"):
        loaders.eval_input(folder, batch_size=1)
    shard.unlink()
    with pytest.raises(DataError, match=f"{shard.name} is missing"):
        loaders.eval_input(folder, batch_size=1)


@pytest.mark.parametrize("damage", ["flipped", "deleted"])
def test_damage_that_shows_while_reading_names_the_shard(folder, damage):
    shard = folder / "data-0/train-00000.tfrecord"
    options = {"batch_size": 1, "patch": (4, 6, 8)}
    inputs = [loaders.train_input(folder, **options), loaders.eval_input(folder, "train", **options)]
    predictions = loaders.predict(abs, folder, "train", **options)
    data = bytearray(shard.read_bytes())
    data[500] ^= 1
    shard.write_bytes(data) if damage == "flipped" else shard.unlink()
    for batches in inputs:
        with pytest.raises(tf.errors.OpError, match=shard.name):
            gather(batches(), 2)
    with pytest.raises(DataError, match=shard.name):
        list(predictions)


def test_without_tensorflow_the_import_says_what_to_install():
    code = "import sys; sys.modules['tensorflow'] = None; from voxelbeam import loaders"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "Run: pip install tensorflow" in result.stderr.splitlines()[-1]
