"""A map gives what the stream gives, finds damage, and outlives its files."""

import numpy as np
import pytest
import tensorflow as tf

import voxelbeam
from tests.loaders.datasets import Scan, coded, gather, host, write_scans
from voxelbeam import DataError, loaders, storage
from voxelbeam.loaders.shards.memory_map import maps_work, read_pieces

SHAPES = [(5, 7, 6), (2, 9, 3), (6, 4, 37)]


def graph_of(dataset):
    serialised = tf.raw_ops.DatasetToGraphV2(input_dataset=tf.data.experimental.to_variant(dataset)).numpy()
    graph = tf.compat.v1.GraphDef.FromString(serialised)
    return serialised, " ".join(
        {node.op for function in graph.library.function for node in function.node_def}
    )


def random_scans(classes):
    random = np.random.default_rng(0)
    return [
        Scan(
            random.standard_normal((*shape, 3), np.float32),
            random.integers(classes, size=shape) if classes else None,
        )
        for shape in SHAPES
    ]


@pytest.mark.parametrize(
    ("stored", "options"),
    [
        (
            {"classes": 300, "dtype": "bfloat16"},
            {"patch": (3, 5, 4), "foreground_share": 0.5, "center_slice": True},
        ),
        ({"classes": 0, "dtype": "float16", "kind": "slices"}, {"patch": (5, 5), "pad": "edge"}),
        ({"classes": 4}, {"patch": (4, 4, 4), "augment": [loaders.Rotate(p=0.7)]}),
    ],
    ids=["2.5-D on foreground", "unlabelled slices", "warped"],
)
@pytest.mark.slow
def test_a_seed_gives_the_same_batches_mapped_and_streamed(tmp_path, mapping, stored, options):
    write_scans(tmp_path, random_scans(stored["classes"]), shards=2, **stored)
    options = options | {"batch_size": 4, "patches_per_record": 12, "seed": 3, "with_case": True}
    runs = {}
    for op, mapped in (("ImmutableConst", True), ("TFRecordDataset", False)):
        mapping(mapped)
        train = loaders.train_input(tmp_path, dtype="float32", **options)
        dataset = train(host(1, 2))
        ops = graph_of(dataset)[1]
        assert op in ops and "PyFunc" not in ops
        runs[mapped] = gather(dataset, 2 * train.steps)
    for ours, theirs in zip(runs[True], runs[False], strict=True):
        np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("mapped", [True, False])
def test_tiles_predictions_and_open_hold_the_same_voxels(tmp_path, mapping, mapped):
    mapping(mapped)
    scans = [coded(number, shape) for number, shape in enumerate(SHAPES)]
    dataset = voxelbeam.open(write_scans(tmp_path, scans, shards=2))
    options = {"batch_size": 8, "patch": (4, 5, 8), "dtype": "float32"}
    image, label, weight = gather(loaders.eval_input(tmp_path, "train", **options)())
    voxels, classes = image[weight == 1], label[weight == 1]
    predictions = dict(loaders.predict(lambda batch: batch, tmp_path, "train", overlap=0, **options))
    for number, scan in enumerate(scans):
        case, own = dataset[f"case{number}"], voxels[:, 3] == number
        places = tuple(voxels[own, :3].astype(int).T)
        assert own.sum() == scan.label.size
        np.testing.assert_array_equal(case.image, scan.image)
        np.testing.assert_array_equal(case.image[places], voxels[own])
        np.testing.assert_array_equal(case.label[places], classes[own])
        np.testing.assert_allclose(predictions[f"case{number}"], case.image, atol=1e-4)


@pytest.mark.parametrize("size", [70, 1024, 1087, 5001])
def test_pieces_are_the_file_s_bytes_up_to_its_very_end(size):
    random, width = np.random.default_rng(size), 100
    data = random.integers(256, size=size, dtype=np.uint8)
    for low, high in [(0, 1), (0, size), (size - 30, size), (size // 2, size // 2 + 20), (3, size - 60)]:
        starts = np.array([low, high - 1, *random.integers(low, high, 6)])
        pieces = read_pieces(tf.constant(data), tf.constant(starts), width).numpy()
        for start, piece in zip(starts, pieces, strict=True):
            np.testing.assert_array_equal(piece[: size - start], data[start : start + width])


def test_a_map_stays_out_of_the_graph(tmp_path):
    assert maps_work()
    write_scans(tmp_path, [Scan(np.ones((110, 100, 100, 1)))])  # Large enough to be mapped unasked.
    serialised, ops = graph_of(loaders.train_input(tmp_path, batch_size=1, patch=(1, 1, 1))())
    assert "ImmutableConst" in ops and len(serialised) < 1 << 20


def test_a_tensorflow_without_the_private_setter_streams(monkeypatch):
    def gone(*_):
        raise AttributeError("_set_attr")

    monkeypatch.setattr(tf.Operation, "_set_attr", gone)
    assert not maps_work.__wrapped__()


@pytest.fixture
def twins(tmp_path, mapping):
    """Two shards of one size."""
    mapping(True)
    write_scans(tmp_path, [coded(number, (4, 6, 6)) for number in range(2)], shards=2)
    return sorted(tmp_path.glob("*/*.tfrecord"))


def test_damage_is_named_before_the_first_batch(tmp_path, twins):
    data = bytearray(twins[1].read_bytes())
    data[500] ^= 1
    twins[1].write_bytes(data)
    for call in (
        loaders.train_input(tmp_path, batch_size=1),
        loaders.eval_input(tmp_path, "train", batch_size=1),
        lambda: next(loaders.predict(abs, tmp_path, "train")),
    ):
        with pytest.raises(DataError, match=f"{twins[1].name} is damaged"):
            call()


def test_a_job_outlives_its_shards_and_checks_each_once(tmp_path, twins, monkeypatch):
    checked, checksum = [], storage.checksum
    monkeypatch.setattr(storage, "checksum", lambda path: checked.append(path) or checksum(path))
    dataset = loaders.train_input(tmp_path, batch_size=2, dtype="float32", shuffle_bytes=1)()
    running = dataset.as_numpy_iterator()
    next(running)
    list(loaders.predict(abs, tmp_path, "train"))
    assert sorted(checked) == [str(shard) for shard in twins]

    storage.write(str(twins[0]), twins[1].read_bytes())
    with pytest.raises(tf.errors.OpError, match=f"{twins[0].name} was replaced"):
        gather(dataset, 1)
    storage.write(str(twins[0]), b"shorter")
    with pytest.raises(tf.errors.OpError, match=twins[0].name):
        gather(dataset, 1)
    for shard in twins:
        shard.unlink()
    with pytest.raises(tf.errors.OpError, match="train-0000"):
        gather(dataset, 1)
    for _ in range(30):  # Far more than its buffers hold.
        images, _ = next(running)
        for image in images:
            np.testing.assert_array_equal(image, coded(image[0, 0, 0, 3], (4, 6, 6)).image)


def test_swapped_shards_are_an_error_when_streamed(tmp_path, twins, mapping):
    mapping(False)
    first, second = (shard.read_bytes() for shard in twins)
    twins[0].write_bytes(second)
    twins[1].write_bytes(first)
    told = f"{twins[0].name} holds case1 where cases.jsonl lists case0"
    with pytest.raises(DataError, match=f"{twins[0].name} is damaged, or was replaced"):
        next(loaders.predict(abs, tmp_path, "train"))
    with pytest.raises(tf.errors.OpError, match=told):
        gather(loaders.eval_input(tmp_path, "train", batch_size=1)())


def test_swapped_rows_are_an_error_when_mapped(tmp_path, twins):
    table = tmp_path / "data-0/cases.jsonl"
    table.write_text(table.read_text().replace("case0", "#").replace("case1", "case0").replace("#", "case1"))
    with pytest.raises(DataError, match=r"holds case0 where cases\.jsonl lists case1"):
        loaders.eval_input(tmp_path, "train", batch_size=1)()
    with pytest.raises(DataError, match=r"case1 is not where cases\.jsonl says"):
        next(loaders.predict(abs, tmp_path, "train"))
