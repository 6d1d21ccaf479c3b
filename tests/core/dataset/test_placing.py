"""`balance`, `cases` and `centres` of `patches`, and its `batches`."""

import pickle
import threading
from collections import Counter

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from scipy.spatial.transform import Rotation

import voxelbeam
from tests.cohorts import write_cohort, write_graded
from tests.scans import built, save
from tests.tiled import assert_same_bits
from voxelbeam import DataError, UsageError

SMALL = (2, 2, 2)


@pytest.fixture
def graded(source, out):
    grades = ["a"] * 9 + ["b"] * 2 + ["c"]
    built(source, out, **write_graded(source, grades, age=range(50, 62), coded=[0] * 10 + [1] * 2))
    return voxelbeam.open(out)


def drawn(dataset, patches):
    return [dataset.cases()[patch["case"]] for patch in patches]


@pytest.mark.parametrize("seed", [None, 3])
def test_each_word_is_drawn_equally_often_and_its_cases_too(graded, seed):
    patches = graded.patches(patch=SMALL, count=54, balance="dx", seed=seed)
    words = [int(patch["dx"]) for patch in patches]
    assert all(sorted(words[first : first + 3]) == [0, 1, 2] for first in range(0, 54, 3))
    assert len(set(words[::3])) == 3, "ranks that share items out by index each get every word"
    counts = Counter(drawn(graded, pickle.loads(pickle.dumps(patches))))
    assert [counts[name] for name in sorted(graded)] == [2] * 9 + [9] * 2 + [18]
    assert sum(patch["coded"] for patch in graded.patches(patch=SMALL, balance="coded", seed=seed)) == 6


def test_short_epochs_without_a_seed_reach_every_case(graded):
    patches = graded.patches(patch=SMALL, balance="dx")
    assert {name for _ in range(60) for name in drawn(graded, patches)} == set(graded)


def test_only_the_cases_that_are_named(graded):
    patches = graded.patches(patch=SMALL, cases=(name for name in ["c11", "c03", "c03"]))
    assert sorted(drawn(graded, pickle.loads(pickle.dumps(patches)))) == ["c03", "c11"]
    assert repr(patches) != repr(graded.patches(patch=SMALL, cases=["c03", "c04"]))
    with pytest.warns(UserWarning, match="None of these cases has the dx b"):
        patches = graded.patches(patch=SMALL, cases=["c00", "c01", "c11"], balance="dx", count=8)
    assert Counter(drawn(graded, patches)) == {"c00": 2, "c01": 2, "c11": 4}


def test_cases_without_a_value_are_named_and_lists_of_words_count_under_each(source, out):
    built(source, out, multi_label="dx", **write_graded(source, ["a|b", "a", "", "n/a"]))
    dataset = voxelbeam.open(out)
    with pytest.warns(UserWarning, match="never draws 1 case without a dx: c03"):
        patches = dataset.patches(patch=SMALL, count=12, balance="dx")
    assert Counter(drawn(dataset, patches)) == {"c00": 6, "c01": 2, "c02": 4}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"balance": "age"}, "holds numbers"),
        ({"balance": "dz"}, "choose from dx"),
        ({"balance": "dx", "split": "validation"}, "change what these cases measure"),
        ({"cases": []}, "at least one case"),
        ({"cases": [3]}, "at least one case"),
        ({"cases": ["c1"]}, "no case 'c1'"),
        ({"cases": ["c00", "c01", "c02", "c03"]}, r"\(validation\) cannot be drawn from train"),
        ({"centres": [("c00", (0, 0, 0))]}, "need space="),
        ({"centres": [("c00", (0, 0, 0))], "space": "LAS"}, "choose from LPS, RAS"),
        ({"centres": [("c00", (0, 0))], "space": "LPS"}, r"centres\[0\]"),
        ({"centres": [("c00", (0, 0, np.nan))], "space": "LPS"}, r"centres\[0\]"),
        ({"centres": [], "space": "LPS"}, "at least one case"),
        ({"centres": [("c00", (0, 0, 0))], "space": "LPS", "count": 4}, "count=4"),
        ({"centres": [("c00", (0, 0, 0))], "space": "LPS", "balance": "dx"}, "balance="),
        (
            {"centres": [("c00", (5, 5, 1))], "space": "RAS", "split": ["train", "validation"]},
            "1 lie outside",
        ),
        ({"space": "LPS"}, "that of centres"),
    ],
)
def test_wrong_calls(source, out, arguments, message):
    built(source, out, validation=0.25, **write_graded(source, "abab", age=range(50, 54)))
    with pytest.raises(UsageError, match=message):
        voxelbeam.open(out).patches(patch=SMALL, **arguments)


@pytest.mark.parametrize("seed", range(6))
def test_a_patch_lies_around_the_point_that_simpleitk_gives(source, out, seed):
    random, centres, expected = np.random.default_rng(seed), [], []
    for name in "ab":
        affine = np.eye(4)
        affine[:3] = np.column_stack([Rotation.random(rng=random).as_matrix() * [0.7, 0.9, 2], [9, -40, 70]])
        voxels = np.pad(random.permutation(np.arange(1, 481, dtype=np.int16)).reshape(6, 8, 10), 2)
        image = nibabel.Nifti1Image(voxels, np.diag([1e-3] * 3 + [1]) @ affine if name == "b" else affine)
        image.header.set_xyzt_units("meter" if name == "b" else "mm")
        nibabel.save(image, path := save(source / f"{name}.nii", voxels))
        for index in [(2, 2, 2), (7, 9, 11), *random.integers(2, 8, (3, 3)).tolist()]:
            nearby = (index + random.uniform(-0.4, 0.4, 3)).tolist()
            centres.append((name, sitk.ReadImage(path).TransformContinuousIndexToPhysicalPoint(nearby)))
            expected.append(voxels[*index])
    records = ["volume", "tiles", "slices"][seed % 3]
    built(source, out, truth="none", normalize="none", crop="case", records=records)
    dataset, patch = voxelbeam.open(out), (5, 4) if records == "slices" else (3, 5, 4)
    patches = dataset.patches(patch=patch, centres=centres, space="LPS")
    assert [one["image"][*(side // 2 for side in patch), 0] for one in patches] == expected
    assert drawn(dataset, patches) == [name for name, _ in centres]
    assert patches[0]["image"].min() == 0, "it is padded, and not moved"
    in_ras = [(name, (-x, -y, z)) for name, (x, y, z) in centres]
    again = pickle.loads(pickle.dumps(dataset.patches(patch=patch, centres=in_ras, space="RAS")))
    assert_same_bits(list(again), list(patches))


FORMS = [
    {},
    {"channels_first": True, "labels": "one_hot", "foreground_share": 0.5},
    {"patch": (12, 5), "labels": [[1]], "label_dtype": "uint8", "pad": "edge"},
]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("records", "mode", "threads"), [("volume", "train", 3), ("tiles", "background", 1)])
def test_batches_are_the_items_in_order(source, out, form, records, mode, threads):
    options = write_cohort(source, "folders", {"a": "t1 t2 pd seg", "b": "t2", "c": "t1 seg"})
    built(
        source,
        out,
        unlabelled=mode,
        missing_channel="zero",
        absent_class="unknown",
        records=records,
        **options,
    )
    patches = voxelbeam.open(out).patches(count=11, seed=0, **{"patch": (8, 4, 4)} | form)
    batches, items = patches.batches(4, threads), list(patches)
    expected = [
        {key: np.stack([item[key] for item in items[first : first + 4]]) for key in items[0]}
        for first in (0, 4, 8)
    ]
    assert len(batches) == 3
    for _ in range(2):
        assert_same_bits(kept := list(batches), expected)
    assert all(one.flags.c_contiguous and one.flags.writeable for batch in kept for one in batch.values())
    if mode == "train":
        weightless = [item for item in items if item["present"].tolist() == [0, 1, 0]]
        assert weightless and not any(item["weight"].any() for item in weightless)


def test_a_transform_runs_on_the_callers_thread(graded):
    def transform(patch):
        return {"sum": patch["image"].sum(), "thread": threading.get_ident()}

    patches = graded.patches(patch=SMALL, seed=0, transform=transform)
    (batch,) = patches.batches(12, threads=2)
    assert batch["sum"].tolist() == [item["sum"] for item in patches]
    assert set(batch["thread"]) == {threading.get_ident()}
    with pytest.raises(UsageError, match="not a dict"):
        next(iter(graded.patches(patch=SMALL, transform=lambda patch: patch["image"]).batches(2)))


def test_leaving_early_ends_the_threads_and_damage_is_raised(graded, out):
    before = threading.active_count()
    for _ in graded.patches(patch=SMALL, count=10**9).batches(2, threads=4):
        break
    assert threading.active_count() == before
    batches = graded.patches(patch=SMALL).batches(2)
    next(out.glob("data-*/train-00005*")).unlink()
    with pytest.raises(DataError, match="train-00005"):
        list(batches)
    for arguments in [(0,), (2, 0), (2.5,)]:
        with pytest.raises(UsageError, match="whole number"):
            batches.patches.batches(*arguments)
