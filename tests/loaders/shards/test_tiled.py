"""The loaders give from tiles what they give from plain records."""

import re

import numpy as np
import pytest
import tensorflow as tf

import voxelbeam
from tests.scans import built
from tests.tiled import HARMS, assert_same_bits, edit_rows, frames_of, noise_cases, random_twins, twins
from tests.transforms.scan.cases import block, scan, write_task
from voxelbeam import DataError, loaders
from voxelbeam.loaders import evaluation, training
from voxelbeam.loaders.shards import tiled

slow = pytest.mark.slow


@pytest.fixture
def reading(monkeypatch):
    """`reading("compiled")` has tiny cases decoded under XLA, and `reading("streamed")` by whole records."""

    def choose(way):
        if way == "compiled":
            monkeypatch.setattr(tiled, "COMPILE_FROM", 0)
        if way == "streamed":
            for module in (training, evaluation):
                monkeypatch.setattr(module, "volume_reader", as_stream)

    def as_stream(selection, label, foreground=False):
        return tiled.TiledReader(selection, label).as_stream()

    return choose


def batches(loader, out, count, context=None, **options):
    return list(
        loader(out, dtype="float32", with_case=True, **options)(context).take(count).as_numpy_iterator()
    )


TRAINING = [
    {"patch": (18, 30, 66), "foreground_share": 0.5, "patches_per_record": 2},
    {"patch": (70, 20), "sampling": "normal", "pad": "edge", "augment": [loaders.Rotate(p=1)]},
    {"patch": (3, 16, 16), "center_slice": True, "context": tf.distribute.InputContext(2, 1, 2)},
    {"patch": (8, 24, 24), "augment": "nnunet", "foreground_share": 0.3, "start_epoch": 2},
]
WAYS = ("plain", "compiled", "streamed")


@pytest.mark.parametrize("seed", range(8))
@slow
def test_training_patches_have_the_same_bits(tmp_path, reading, seed):
    plain, tiles = random_twins(tmp_path, seed)
    options = {"batch_size": 2, "seed": seed, **TRAINING[seed % len(TRAINING)]}
    expected = batches(loaders.train_input, plain, 6, **options)
    reading(WAYS[seed % len(WAYS)])
    assert_same_bits(batches(loaders.train_input, tiles, 6, **options), expected)


@pytest.mark.parametrize("way", ["streamed", *(pytest.param(way, marks=slow) for way in WAYS[:2])])
def test_every_type_is_converted_to_the_same_bits(source, tmp_path, reading, way):
    """With zeros of both signs and values below the least normal float32, before and after the scaling."""
    random = np.random.default_rng(0)
    wide = (
        random.normal(0, 1, (10, 14, 16))
        * 10.0 ** random.integers(-47, 5, (10, 14, 16))
        * block(*np.s_[1:, :])
    )
    channels = [scan() - 99, scan().astype(np.uint16) * 300, wide.astype(np.float32), wide, -wide]
    label = block() + 2 * block(*np.s_[:1, :])
    write_task(
        source,
        {"a": (*channels, label), "b": (*channels, block(value=3))},
        "ABCDE",
        ["0", "1", "ignore", "3"],
    )
    scaling = {
        "mean": [3, 0.1, 0, 0, 1e-3],
        "std": [7, 3, 0.3, 3, 1],
        "clip": (-0.0, 4e4),
        "zero_background": way == "plain",
    }
    plain, tiles = twins(source, tmp_path, crop="12x20", label_map={3: 300}, **scaling)
    options = {"split": "train", "batch_size": 2, "patch": (10, 12, 20)}
    expected = batches(loaders.eval_input, plain, -1, **options)
    reading(way)
    assert_same_bits(batches(loaders.eval_input, tiles, -1, **options), expected)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@slow
def test_rounded_voxels_are_those_of_the_numpy_reader(source, out, reading, dtype):
    write_task(source, {"a": (scan(), scan() * 0.37 * block(), block())}, "AB")
    built(source, out, records="tiles", dtype=dtype)
    reading("compiled")
    ((image, *_),) = batches(loaders.eval_input, out, -1, split="train", batch_size=1)
    assert_same_bits(image[0], voxelbeam.open(out)["a"].image)


def test_prediction(tmp_path):
    noise_cases(tmp_path / "source")
    plain, tiles = twins(tmp_path / "source", tmp_path)
    options = {"patch": (16, 64, 12), "dtype": "float32"}
    assert_same_bits(*(dict(loaders.predict(lambda x: x, out, "train", **options)) for out in (tiles, plain)))
    HARMS["tile"](tiles)
    with pytest.raises(DataError, match=re.escape(f"The shard {frames_of(tiles, 'a')[0]} is damaged")):
        list(loaders.predict(lambda x: x, tiles, "train", **options))


@pytest.mark.parametrize("way", ["plain", pytest.param("streamed", marks=slow)])
def test_harm_is_named(source, out, reading, way):
    noise_cases(source)
    built(source, out, records="tiles")
    reading(way)
    shard, _ = frames_of(out, "a")
    dataset, whole = loaders.eval_input(out, "train", batch_size=2)(), shard.read_bytes()
    for harm in HARMS.values():
        harm(out)
        with pytest.raises(tf.errors.InvalidArgumentError, match=re.escape(f"The shard {shard} ")):
            list(dataset)
        shard.write_bytes(whole)
    assert len(list(dataset)) == 1


def test_a_row_with_another_type_than_the_head_is_refused(source, out):
    noise_cases(source)
    built(source, out, records="tiles")
    edit_rows(out, lambda row: row["tiles"].update(types=["uint16", "uint8"]))
    dataset = loaders.eval_input(out, "train", batch_size=2)()
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"lacks the tiles of . that cases.jsonl lists"):
        list(dataset)
    graph = tf.compat.v1.GraphDef.FromString(dataset._as_serialized_graph().numpy())
    ops = {node.op for function in graph.library.function for node in function.node_def}
    assert "TFRecordDatasetV2" in ops and not [op for op in ops if "PyFunc" in op]
