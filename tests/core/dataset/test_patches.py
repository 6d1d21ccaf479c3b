import json
import multiprocessing
import os
import pickle
import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import voxelbeam
from tests.cloud.fixtures import gcs, gcs_server  # noqa: F401
from tests.loaders.datasets import BACKGROUND, CLASSES, Scan, class_at, coded, write_scans
from tests.scans import manifest_of, rows_of
from voxelbeam import DataError, UsageError, storage
from voxelbeam.geometry import Box
from voxelbeam.records import numpy_dtype

# The last is large enough that rows are skipped, and planes are read in several pieces.
SHAPES = [(6, 7, 8), (3, 9, 4), (5, 5, 5), (9, 70, 64)]
STORED = {
    "plain": {},
    "gzip": {"compression": "gzip"},
    "bfloat16": {"dtype": "bfloat16", "classes": 300},
    "slices": {"kind": "slices", "dtype": "float16"},
}
FORKED = multiprocessing.get_context("fork")


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    scans = [coded(number, shape) for number, shape in enumerate(SHAPES)]
    return {
        name: write_scans(tmp_path_factory.mktemp(name), scans, shards=2, **how)
        for name, how in STORED.items()
    }


def corner(patch):
    return tuple(patch["image"].reshape(-1, 4)[0].astype(int).tolist())


def in_a_fork(function):
    ours, theirs = FORKED.Pipe()
    process = FORKED.Process(target=lambda: theirs.send(function()))
    process.start()
    process.join(60)
    assert process.exitcode == 0
    return ours.recv()


@given(
    st.sampled_from(list(STORED)),
    st.tuples(st.integers(1, 10), st.integers(1, 11), st.integers(1, 11)),
    st.sampled_from(["background", "edge"]),
    st.booleans(),
    st.integers(0, 99),
)
def test_a_patch_is_numpys_cut_of_the_padded_case(folders, stored, sides, pad, channels_first, seed):
    dataset = voxelbeam.open(folders[stored])
    flat = stored == "slices" or sides[0] == 10
    sides = (1, *sides[1:]) if flat else sides
    patches = dataset.patches(patch=sides[flat:], count=4, seed=seed, pad=pad, channels_first=channels_first)
    background = np.float32(BACKGROUND).astype(numpy_dtype(dataset.manifest.dtype)).astype(np.float32)
    for patch in patches:
        assert all(array.flags.writeable and array.flags.c_contiguous for array in patch.values())
        assert {name: array.dtype.name for name, array in patch.items()} == {
            "image": "float32",
            "label": "int64",
            "case": "int64",
        }
        number = int(dataset.cases()[patch["case"]].removeprefix("case"))
        scan = coded(number, SHAPES[number])
        image = np.moveaxis(patch["image"], 0, -1) if channels_first else patch["image"]
        assert image.shape == (*sides[flat:], 4) and patch["label"].shape == sides[flat:]
        start = image[image[..., 3] == number][:, :3].min(axis=0).astype(int)
        region = tuple(slice(first, first + side) for first, side in zip(start, sides, strict=True))
        lacking = np.maximum(np.subtract(sides, SHAPES[number]), 0)
        widths = [(-(-lack // 2), lack // 2) for lack in lacking]
        edge = pad == "edge"
        expected = np.pad(
            scan.image[region],
            [*widths, (0, 0)],
            **{"mode": "edge"} if edge else {"constant_values": background},
        )
        np.testing.assert_array_equal(image.reshape(expected.shape), expected)
        label = np.pad(scan.label[region], widths, "edge" if edge else "constant")
        np.testing.assert_array_equal(patch["label"].reshape(sides), label)


def test_each_record_comes_once_in_a_pass_and_a_short_pass_misses_none_for_ever(folders):
    dataset = voxelbeam.open(folders["slices"])
    records = [(depth, number) for number, shape in enumerate(SHAPES) for depth in range(shape[0])]
    for seed in (None, 0):
        patches = dataset.patches(patch=(2, 2), seed=seed)
        assert sorted(corner(patch)[::3] for patch in patches) == sorted(records)
    twice = dataset.patches(patch=(2, 2), count=2 * len(records))
    assert Counter(corner(patch)[::3] for patch in twice) == Counter(2 * records)
    short = voxelbeam.open(folders["plain"]).patches(patch=(1, 1, 1), count=1)
    assert {int(short[0]["case"]) for _ in range(100)} == {0, 1, 2, 3}


def test_a_seed_fixes_each_item_and_without_one_each_fork_draws_afresh(folders):
    dataset = voxelbeam.open(folders["plain"])

    def corners(patches):
        return [corner(patch) for patch in patches]

    seeded, free = (dataset.patches(patch=(1, 2, 2), count=12, seed=seed) for seed in (3, None))
    first = corners(seeded)
    assert first == [corner(seeded[index]) for index in np.arange(-12, 0)]
    assert first == in_a_fork(lambda: corners(seeded)) == corners(pickle.loads(pickle.dumps(seeded)))
    with ThreadPoolExecutor(4) as pool:
        assert first == corners(
            pool.map(dataset.patches(patch=(1, 2, 2), count=12, seed=3).__getitem__, range(12))
        )
    assert first != corners(dataset.patches(patch=(1, 2, 2), count=12, seed=4))
    draws = [corners(free), corners(free), in_a_fork(lambda: corners(free)), in_a_fork(lambda: corners(free))]
    assert len(set(map(tuple, draws))) == 4
    assert [place[3] for place in corners(pickle.loads(pickle.dumps(free)))] == [
        place[3] for place in draws[0]
    ]
    assert repr(seeded) == repr(pickle.loads(pickle.dumps(seeded)))
    with pytest.raises(IndexError):
        seeded[12]


def test_a_pickle_does_not_grow_with_the_dataset(tmp_path):
    patches = voxelbeam.open(write_scans(tmp_path, [coded(0, (2, 2, 2))] * 200, shards=50)).patches(
        patch=None
    )
    assert len(list(patches)) == 200
    assert len(pickle.dumps(patches)) < 1000


def test_where_patches_lie(tmp_path):
    scan = coded(0, (3, 4, 42))
    scan.label[...] = 0
    scan.label[1, 1, 5], scan.label[:, :, 30:33] = 1, 2
    dataset = voxelbeam.open(write_scans(tmp_path, [scan]))

    def starts(count=600, **options):
        return np.array(
            [corner(patch)[:3] for patch in dataset.patches(patch=(2, 3, 3), count=count, seed=0, **options)]
        )

    uniform = starts()
    assert [set(axis) for axis in uniform.T] == [{0, 1}, {0, 1}, set(range(40))]
    assert (starts(5, sampling="center") == (0, 0, 19)).all()
    normal = starts(sampling="normal")[:, 2]
    assert (normal.mean(), normal.std()) == pytest.approx((19.5, 42 / 8), abs=0.6)
    around = Counter(starts(foreground_share=1)[:, 2])
    assert set(around) == {4, 29, 30, 31} and 250 < around[4] < 350, "a class of one voxel gets its half"
    assert 0.1 < np.mean(starts(foreground_share=0.3)[:, 2] == 4) < 0.25


@pytest.mark.parametrize("channels_first", [False, True])
def test_the_forms_of_a_label(folders, channels_first):
    dataset = voxelbeam.open(folders["plain"])
    options = {"patch": (3, 4, 4), "seed": 0, "channels_first": channels_first}
    index = dataset.patches(**options)[0]["label"]
    for labels, masks in [
        ("one_hot", [index == value for value in range(CLASSES)]),
        ("one_hot_no_background", [index == value for value in range(1, CLASSES)]),
        ("binary", [index > 0]),
        ([[1, 3], [3]], [index % 2 == 1, index == 3]),
    ]:
        label = dataset.patches(labels=labels, **options)[0]["label"]
        np.testing.assert_array_equal(label, np.stack(masks, axis=0 if channels_first else -1))
        assert label.dtype == np.float32 and label.flags.c_contiguous


def test_a_class_that_the_manifest_lacks_is_not_given_another_s_mask(tmp_path):
    write_scans(tmp_path, [coded(0, (4, 4, 4))], classes=2)
    with pytest.raises(DataError, match="case0 has a class that the manifest lacks"):
        voxelbeam.open(tmp_path).patches(patch=None, labels="one_hot")[0]


def test_the_cases_are_read_once_and_a_pickle_finds_the_same(tmp_path):
    splits = ["train", "validation", "test"] * 3
    write_scans(tmp_path, [coded(number, (2, 2, 2), split) for number, split in enumerate(splits)], shards=2)
    dataset, table = voxelbeam.open(tmp_path), tmp_path / "data-0/cases.jsonl"
    table.rename(hidden := tmp_path / "hidden")
    patches = dataset.patches(["test", "train"], patch=None, seed=0, cases=["case2", "case3", "case6"])
    numbers = [corner(patch)[3] for patch in patches]
    hidden.rename(table)
    assert sorted(numbers) == [2, 3, 6]
    assert [corner(patch)[3] for patch in pickle.loads(pickle.dumps(patches))] == numbers


def test_a_label_may_be_of_a_smaller_type_that_holds_its_classes(folders):
    few, many = voxelbeam.open(folders["plain"]), voxelbeam.open(folders["bfloat16"])
    for dataset, labels, dtype in [
        (few, "index", np.uint8),
        (many, "index", "int16"),
        (many, "binary", "uint8"),
    ]:
        usual, small = (
            dataset.patches(patch=(3, 3), seed=0, labels=labels, label_dtype=d)[0] for d in (None, dtype)
        )
        np.testing.assert_array_equal(small["label"], usual["label"].astype(dtype), strict=True)
    with pytest.raises(UsageError, match="cannot hold 300 classes"):
        many.patches(patch=(3, 3), label_dtype="uint8")


def test_ignored_voxels_become_class_0_of_weight_0(tmp_path):
    scan = coded(0, (4, 4, 4))
    scan.label[:2] = 255
    dataset = voxelbeam.open(write_scans(tmp_path, [scan], ignore_index=255))
    case, patch = dataset["case0"], dataset.patches(patch=(4, 4, 4))[0]
    for label, weight in ((case.label, case.weight), (patch["label"], patch["weight"])):
        np.testing.assert_array_equal(label, np.where(scan.label == 255, 0, scan.label))
        np.testing.assert_array_equal(weight, (scan.label != 255).astype(np.float32), strict=True)
    assert (dataset.patches(patch=(4, 4, 4), labels="one_hot")[0]["label"][:2] == [1, 0, 0, 0]).all()
    padded = dataset.patches(patch=(6, 4, 4), pad="edge")[0]
    assert padded["weight"][:, 0, 0].tolist() == [0, 0, 0, 1, 1, 1]


def test_targets_and_cases_without_labels(tmp_path):
    targets = [{"name": "grade", "kind": "word", "words": ["a", "b"]}, {"name": "case", "kind": "number"}]
    out = write_scans(tmp_path, [coded(n, (2, 2, 2), labelled=False) for n in range(2)], targets=targets)
    values = [{"grade": 1, "case": 61}, {"grade": -1, "case": None}]
    rows = [
        json.dumps(row | {"targets": own}) for row, own in zip(rows_of(out).values(), values, strict=True)
    ]
    (out / manifest_of(out)["cases"]).write_text("\n".join(rows))
    dataset = voxelbeam.open(out)
    assert dataset["case0"].targets == values[0] and dataset["case0"].label is None
    assert np.isnan(dataset["case1"].targets["case"])
    first, second = sorted(dataset.patches(patch=None), key=lambda patch: patch["case"])
    assert list(first) == ["image", "case", "grade", "target/case"], "a target never hides another key"
    for patch, grade, number in ((first, 1, 61), (second, -1, np.nan)):
        np.testing.assert_array_equal(patch["grade"], np.array(grade, np.int64), strict=True)
        np.testing.assert_array_equal(patch["target/case"], np.array(number, np.float32), strict=True)
    with pytest.raises(UsageError, match="no labels"):
        dataset.patches(patch=None, foreground_share=0.5)


def test_a_transform_makes_the_item_and_its_errors_are_its_own(folders):
    dataset = voxelbeam.open(folders["plain"])
    assert list(dataset.patches(patch=(1, 1), count=2, transform=len)) == [3, 3]
    with pytest.raises(IndexError):
        list(dataset.patches(patch=(1, 1), transform=lambda patch: patch["image"][5]))
    with pytest.raises(ValueError, match="reshape"):
        dataset.patches(patch=(1, 1), transform=lambda patch: patch["image"].reshape(7))[0]


@pytest.mark.parametrize(
    "wrong",
    [
        {"patch": (0, 2, 2)},
        {"patch": None},
        {"patch": (2, 2, 2)},
        {"split": "validation"},
        {"fold": 0},
        {"count": 0},
        {"seed": -1},
        {"transform": [len]},
        {"labels": [[9]]},
        {"label_dtype": "uint4"},
        {"foreground_share": 2},
        {"sampling": "centre"},
        {"pad": "zero"},
    ],
    ids=str,
)
def test_a_wrong_argument_is_refused_at_the_call(folders, wrong):
    with pytest.raises(UsageError, match=f"^{next(iter(wrong))}="):
        voxelbeam.open(folders["slices"]).patches(**{"patch": (2, 2)} | wrong)


def flip_a_bit(shard):
    data = bytearray(shard.read_bytes())
    data[len(data) // 2] ^= 1
    shard.write_bytes(data)


HARMS = {"flipped": flip_a_bit, "cut": lambda shard: os.truncate(shard, 100), "deleted": os.unlink}


@pytest.mark.parametrize("compression", ["none", "gzip"])
@pytest.mark.parametrize("harm", HARMS)
def test_a_shard_that_is_harmed_under_a_reader_is_named(tmp_path, harm, compression):
    dataset = voxelbeam.open(write_scans(tmp_path, [coded(0, (8, 8, 8))], compression=compression))
    patches, (shard,) = dataset.patches(patch=(2, 2, 2), seed=0), tmp_path.glob("*/*.tfrecord")
    before, whole = patches[0]["image"], shard.read_bytes()
    os.utime(shard, ns=(0, 0))  # As old as it would be in life, so that the clock's step does not matter.
    patches[0]
    HARMS[harm](shard)
    for read in (lambda: patches[0], lambda: dataset["case0"]):
        with pytest.raises(DataError, match=re.escape(f"The shard {shard} is ")):
            read()
    shard.write_bytes(whole)
    np.testing.assert_array_equal(patches[0]["image"], before)


@pytest.mark.parametrize("harm", HARMS)
def test_harm_in_the_middle_of_a_read_is_named_too(tmp_path, harm):
    dataset = voxelbeam.open(write_scans(tmp_path, [coded(0, (16, 16, 16))]))
    (file,), (shard,) = dataset.patches(patch=None).selection.files, tmp_path.glob("*/*.tfrecord")
    os.utime(shard, ns=(0, 0))
    with pytest.raises(DataError, match=re.escape(f"The shard {shard} is ")), file.records(0) as records:
        record = next(records)
        HARMS[harm](shard)
        record.read(Box.whole((16, 16, 16)), np.empty((16, 16, 16, 4)), None)


def test_what_one_fork_has_checked_the_next_does_not(tmp_path, monkeypatch):
    patches = voxelbeam.open(write_scans(tmp_path, [coded(0, (2, 2, 2))] * 4, shards=2)).patches(patch=None)
    checked, checksum = [], storage.checksum
    monkeypatch.setattr(storage, "checksum", lambda path: checked.append(path) or checksum(path))
    assert [in_a_fork(lambda: list(patches) and len(checked)) for _ in range(2)] == [2, 0]


@pytest.mark.parametrize("stored", STORED)
def test_a_bucket_gives_what_a_disk_gives(folders, gcs, stored):  # noqa: F811
    gcs.put_folder(folders[stored], "gs://bucket/out")
    local, remote = voxelbeam.open(folders[stored]), voxelbeam.open("gs://bucket/out")
    options = {"patch": (3, 3), "count": 4, "seed": 0, "foreground_share": 0.5}
    patches = remote.patches(**options)
    np.testing.assert_equal(list(patches), list(local.patches(**options)))
    np.testing.assert_equal(in_a_fork(lambda: patches[1]), patches[1])
    np.testing.assert_equal(vars(remote["case2"]), vars(local["case2"]))


def test_in_a_bucket_only_a_patchs_rows_are_fetched_and_damage_is_named(tmp_path, gcs):  # noqa: F811
    image = np.moveaxis(np.indices((4, 256, 256), np.float32), 0, -1)
    out = write_scans(tmp_path, [Scan(image, class_at(image))] * 2)
    gcs.put_folder(out, "gs://bucket/out")
    patches = voxelbeam.open("gs://bucket/out").patches(patch=(2, 8, 8), seed=0)
    for patch in patches:
        np.testing.assert_array_equal(patch["label"], class_at(patch["image"]))
        assert (np.ptp(patch["image"], axis=(0, 1, 2)) == (1, 7, 7)).all()
    ranges = [
        re.findall(r"\d+", request.headers["range"]) for request in gcs.requests("download", name="tfrecord")
    ]
    (shard,) = out.glob("*/*.tfrecord")
    assert sum(int(last) + 1 - int(first) for first, last in ranges) < shard.stat().st_size / 20
    gcs.log.clear()
    patches[0]
    assert [request.kind for request in gcs.log] == ["download"] * 3, "two bands of image, and the label"

    path = f"gs://bucket/out/{shard.relative_to(out)}"
    flip_a_bit(shard)
    gcs.put(path, shard.read_bytes())
    for words in ("changed while it was read", "checksum is not the manifest's"):
        with pytest.raises(DataError, match=f"{path} is damaged.*{words}"):
            patches[0]
    gcs.remove(path)
    with pytest.raises(DataError, match=f"{path} is missing"):
        patches[0]


@pytest.mark.parametrize("kind", ["volumes", "slices"])
def test_ranks_without_a_seed_see_every_record_once_between_them(tmp_path, kind):
    write_scans(tmp_path, [coded(number, (2, 1, 1)) for number in range(12)], kind=kind)
    ranks = [voxelbeam.open(tmp_path).patches(patch=None) for _ in range(4)]
    seen = [corner(ranks[index % 4][index]) for index in range(len(ranks[0]))]
    assert len(set(seen)) == len(seen) == (12 if kind == "volumes" else 24)


def test_labels_that_unlabelled_cases_take_away_are_missed_aloud(tmp_path, recwarn):
    scans = [coded(0, (2, 2, 2)), coded(1, (2, 2, 2), "test", labelled=False)]
    dataset = voxelbeam.open(write_scans(tmp_path, scans))
    assert "label" in dataset.patches("train", patch=None)[0]
    assert "label" not in dataset.patches("test", patch=None)[0]
    assert not recwarn
    with pytest.warns(UserWarning, match="no labels.*without one: case1") as given:
        assert "label" not in dataset.patches(["train", "test"], patch=None)[0]
    assert given[0].filename == __file__
