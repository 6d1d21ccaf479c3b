import hashlib
import json
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.scans import brain, built, records_of, rows_of, write_brains, write_case
from tests.sources.listings import assigned
from voxelbeam import DataError, Recipe, UsageError
from voxelbeam.sources.splits import EarlierSplits
from voxelbeam.transforms.case import Case


def splits_of(names, earlier=None, **options):
    assignment = assigned([Case(name) for name in names], Recipe(**options), earlier)
    return {case.case_id: case.split for case in assignment.cases}, assignment.cutoffs


@pytest.mark.parametrize(
    ("count", "share", "held_out"),
    [(1, 0.5, 0), (2, "1/11", 1), (22, "1/11", 2), (21, "1/11", 1), (100, 0.29, 29), (9, 0, 0)],
)
def test_the_lowest_hashes_are_held_out(count, share, held_out):
    names = [f"c{number}" for number in range(count)]
    splits, _ = splits_of(names, validation=share, seed=3)
    ranked = sorted(names, key=lambda name: hashlib.sha256(f"3:{name}".encode()).digest())
    assert {name for name in names if splits[name] == "validation"} == set(ranked[:held_out])


@given(
    st.sets(st.tuples(st.integers(0, 30), st.integers(0, 2)), min_size=15), st.integers(2, 5), st.integers()
)
def test_folds_are_even_disjoint_by_subject_and_stable(visits, folds, seed):
    names = [f"s{subject}_v{visit}" for subject, visit in visits]
    options = {"folds": folds, "seed": seed, "subject": "(.*)_v"}
    splits, cutoffs = splits_of(names, **options)
    pairs = {(name.split("_")[0], split) for name, split in splits.items()}
    assert len(pairs) == len({subject for subject, _ in visits})
    sizes = Counter(split for _, split in pairs)
    assert sizes.keys() == {f"fold{fold}" for fold in range(folds)}
    assert max(sizes.values()) - min(sizes.values()) <= 1
    assert splits_of(names[:3], EarlierSplits({}, cutoffs), **options)[0].items() <= splits.items()


def test_five_folds_store_each_case_once(source, out):
    cases = write_brains(source, 7)
    manifest = built(source, out, folds=5)
    assert list(manifest.splits) == [f"fold{fold}" for fold in range(5)]
    assert sorted(record["case_id"] for record in records_of(out)) == sorted(cases)
    assert manifest.channels[0].count == sum((case["flair"] != 0).sum() for case in cases.values())
    assert "all folds" in manifest.warnings[-1].message


def test_skipping_a_bad_case_moves_nobody(source, tmp_path):
    write_brains(source, 6)
    built(source, tmp_path / "whole", validation=0.5)
    splits = {name: row["split"] for name, row in rows_of(tmp_path / "whole").items()}
    bad = next(name for name, split in splits.items() if split == "validation")
    (source / bad / f"{bad}_t1.nii.gz").unlink()
    manifest = built(source, tmp_path / "less", validation=0.5, skip_bad=True)
    assert {name: row["split"] for name, row in rows_of(tmp_path / "less").items()} | {
        bad: "validation"
    } == splits
    assert [fault.case_id for fault in manifest.skipped] == [bad]
    with pytest.raises(DataError, match="--skip-bad"):
        built(source, tmp_path / "less", validation=0.5)


def test_unlabelled_cases(source, tmp_path):
    write_brains(source, 3)
    (source / "case1/case1_seg.nii.gz").unlink()
    with pytest.raises(DataError, match="--unlabelled test"):
        built(source, tmp_path / "refused")
    built(source, tmp_path / "test", unlabelled="test")
    assert {r["case_id"] for r in records_of(tmp_path / "test") if "label" not in r} == {"case1"}
    assert rows_of(tmp_path / "test")["case1"]["split"] == "test"
    manifest = built(source, tmp_path / "none", truth="none")
    assert (manifest.labels, manifest.label_dtype, manifest.splits["train"].cases) == ((), None, 3)


def test_a_splits_table_wins(source, tmp_path, out):
    write_brains(source, 4)
    table = tmp_path / "splits.csv"
    table.write_text("Splits\n\nCase ;SPLIT\ncase0;Valid\ncase1;Training\ncase2;test\nghost;val\n", "utf-16")
    manifest = built(source, out, splits=table, validation=0.9)
    splits = {name: row["split"] for name, row in rows_of(out).items()}
    assert splits == {"case0": "validation", "case1": "train", "case2": "test", "case3": "train"}
    assert {w.kind: w.cases for w in manifest.warnings} == {
        "splits_unknown": ("ghost",),
        "splits_unlisted": ("case3",),
    }
    for text, message in [
        ("case0,maybe", "Line 2.*maybe"),
        ("case0,val\ncase0,train", "two"),
        ("x,val", "none of"),
    ]:
        table.write_text(f"case,split\n{text}")
        with pytest.raises(DataError, match=message):
            built(source, tmp_path / "other", splits=table)


def test_nnunets_folds(source, tmp_path, out):
    write_brains(source, 3)
    file = tmp_path / "splits_final.json"
    file.write_text(
        json.dumps([{"train": ["case1"], "val": ["case2", "case0"]}, {"train": [], "val": ["case1"]}])
    )
    with pytest.raises(UsageError, match="--folds 2"):
        built(source, out, splits=file, folds=5)
    built(source, out, splits=file, folds=2)
    assert {n: row["split"] for n, row in rows_of(out).items()} == {
        "case0": "fold0",
        "case1": "fold1",
        "case2": "fold0",
    }
    write_case(source, "extra", brain(9))
    with pytest.raises(DataError, match="in no fold"):
        built(source, tmp_path / "other", splits=file, folds=2)


def test_only_a_single_fold_is_asked_for_its_train_cases(source, tmp_path, out):
    write_brains(source, 2)
    file = tmp_path / "splits_final.json"
    file.write_text(json.dumps([{"train": None, "val": ["case0"]}, {"train": "the rest", "val": ["case1"]}]))
    built(source, out, splits=file, folds=2)
    assert {n: row["split"] for n, row in rows_of(out).items()} == {"case0": "fold0", "case1": "fold1"}

    file.write_text(json.dumps([{"train": ["case1"], "val": ["case0"]}]))
    with pytest.raises(UsageError, match="Leave out --folds"):
        built(source, one := tmp_path / "one", splits=file, folds=2)
    built(source, one, splits=file)
    assert {n: row["split"] for n, row in rows_of(one).items()} == {"case0": "validation", "case1": "train"}

    file.write_text(json.dumps([{"train": "the rest", "val": ["case0"]}]))
    with pytest.raises(DataError, match="not a list of folds"):
        built(source, tmp_path / "refused", splits=file)


def test_a_subject_in_two_splits_is_a_fault(source, tmp_path, out):
    write_brains(source, 2)
    (tmp_path / "splits.csv").write_text("case,split\ncase0,train\ncase1,val")
    with pytest.raises(DataError, match="subject case is put in 2 splits: train, validation"):
        built(source, out, splits=tmp_path / "splits.csv", subject="(case)")


def empty_split(cases, earlier=None, **options):
    """What is said of the splits that are asked for and stay empty."""
    asked = Recipe(**options)
    recipe = asked if asked.folds else asked.model_copy(update={"validation": asked.validation or 1 / 11})
    notices = assigned(cases, recipe, earlier, asked).notices
    return "".join(notice.message for notice in notices if notice.kind == "empty_split")


def test_an_empty_split_that_was_asked_for_says_why(tmp_path):
    anonymous, named = [Case(name, subject="ANON") for name in "abc"], [Case(name) for name in "abc"]
    assert "all 3 cases that could go there have the one subject ANON" in empty_split(
        anonymous, validation=0.2
    )
    assert not empty_split(anonymous, validation=0.2, subject="(.*)")
    assert "mend --subject" in empty_split([Case("p1"), Case("p2")], validation=0.2, subject="(p)")
    assert "a is the only case" in empty_split(named[:1], validation=0.2)
    assert "another split already" in empty_split(
        [Case(name, split="train") for name in "ab"], validation=0.2
    )
    earlier = EarlierSplits({"z": "train"}, splits_of(["z"], validation=0.2)[1])
    assert "--overwrite" in empty_split(named, earlier, validation=0.2)
    assert not empty_split(named, EarlierSplits({"z": "validation"}, earlier.cutoffs), validation=0.2)
    assert (
        not empty_split(named[:1]) and not empty_split(anonymous) and not empty_split(named, validation=0.01)
    )

    file = tmp_path / "splits.csv"
    file.write_text("case,split\na,train\nb,train\ngone,test\n")
    said = empty_split(named, splits=file, validation=0.2)
    assert "validation is empty: " in said and "lists no case for it" in said
    assert "test is empty: the source has none" in said
    file.write_text("case,split\na,fold0\nb,fold0\nc,fold2\n")
    assert empty_split(named, splits=file, folds=3).startswith("The split fold1 is empty")
    assert not empty_split(named, folds=3)


def test_frames_follow_their_scan(tmp_path):
    frames = [Case(f"{scan}_t{n}", frame_of=scan) for scan in "ab" for n in range(2)]
    for options in ({}, {"subject": "(.*)"}):
        assert [case.subject for case in assigned(frames, Recipe(**options)).cases] == list("aabb")
    (tmp_path / "splits.csv").write_text("case,split\na,train\nb,test\n")
    assignment = assigned(frames, Recipe(splits=tmp_path / "splits.csv"))
    assert [case.split for case in assignment.cases] == ["train"] * 2 + ["test"] * 2
    assert not assignment.notices
