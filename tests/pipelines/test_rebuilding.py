"""The same bytes however it runs; and a second build at the same OUT."""

import os
import shutil

import numpy as np
import pytest

from tests.scans import (
    brain,
    built,
    manifest_of,
    rows_of,
    save,
    shard_bytes,
    volumes_of,
    write_brains,
    write_case,
)
from voxelbeam import DataError, Manifest, UsageError
from voxelbeam.transforms.kinds import volumes


@pytest.fixture
def surveyed(monkeypatch):
    """The cases that the first pass has read."""
    names, summarise = [], volumes.summarise
    monkeypatch.setattr(
        volumes, "summarise", lambda case, *rest: names.append(case.case_id) or summarise(case, *rest)
    )
    return names


def files_of(out):
    return {str(path.relative_to(out)): path.stat().st_mtime_ns for path in out.rglob("*") if path.is_file()}


def test_the_same_bytes_on_any_workers_listing_and_place(source, tmp_path, monkeypatch):
    for number in range(7):  # Fractions, whose sums would show any change of order.
        write_case(
            source, f"case{number}", {r: v if r == "seg" else v * 0.37 for r, v in brain(number).items()}
        )
    options = {"validation": 0.3, "shards": 3, "compression": "gzip", "spacing": (1.3, 0.8, 1.1)}
    built(source, tmp_path / "one", **options)
    built(source, tmp_path / "threads", workers=2, **options)
    shutil.copytree(source, tmp_path / "elsewhere", copy_function=shutil.copy)
    listdir = os.listdir
    monkeypatch.setattr(os, "listdir", lambda path: listdir(path)[::-1])
    built(
        sorted((tmp_path / "elsewhere").iterdir(), reverse=True), tmp_path / "reversed", workers=3, **options
    )
    for other in ("threads", "reversed"):
        assert shard_bytes(tmp_path / other) == shard_bytes(tmp_path / "one")
    assert manifest_of(tmp_path / "threads") == manifest_of(tmp_path / "one")


def test_the_steps_alone_write_what_beam_does(source, tmp_path, request, monkeypatch):
    write_brains(source, 4)
    os.truncate(source / "case3/case3_t2.nii.gz", 60)
    options = {"spacing": "median", "skip_bad": True, "validation": 0.4}  # So that every step runs.
    built(source, tmp_path / "beam", **options)
    request.getfixturevalue("without_beam")
    monkeypatch.delattr("apache_beam.Pipeline.run")
    built(source, tmp_path / "steps", **options)
    for read in (shard_bytes, manifest_of, rows_of):
        assert read(tmp_path / "steps") == read(tmp_path / "beam")


def test_a_finished_build_does_nothing_and_mends_a_lost_shard(source, out, surveyed):
    write_brains(source)
    first = built(source, out)
    files, shards = files_of(out), shard_bytes(out)
    assert not (out / ".work").exists()
    assert built(source, out) == first == Manifest.load(out)
    assert (files_of(out), len(surveyed)) == (files, 3)
    assert built(source, out, overwrite=True) == first == Manifest.load(out)
    assert (files_of(out), len(surveyed)) == (files, 6)
    lost, cut, _ = sorted(out.glob("data-*/*.tfrecord"))
    lost.unlink()
    os.truncate(cut, 100)
    assert built(source, out) == first
    assert shard_bytes(out) == shards


def test_overwrite_deletes_only_what_is_ours(source, out):
    write_brains(source)
    old = built(source, out)
    mine = [out / "notes.txt", out / old.cases.replace("cases.jsonl", "mine.tfrecord"), out / ".work/mine"]
    for file in mine:
        file.parent.mkdir(exist_ok=True)
        file.write_text("mine")
    with pytest.raises(DataError, match="--overwrite"):
        built(source, out, dtype="float16")
    new = built(source, out, dtype="float16", overwrite=True)
    ours = {"manifest.json", new.cases, *(shard.path for shard in new.splits["train"].shards)}
    assert files_of(out).keys() == ours | {str(file.relative_to(out)) for file in mine}

    (out / "manifest.json").write_text('{"name": "my web app"}')
    with pytest.raises(DataError, match="not a voxelbeam manifest"):
        built(source, out, overwrite=True)


def test_mending_one_case_surveys_one_case(source, out, surveyed):
    write_brains(source, 4)
    (source / "case2/case2_t1.nii.gz").write_bytes(b"")
    with pytest.raises(DataError):
        built(source, out)
    assert not list(out.glob("data-*"))
    write_case(source, "case2", brain(2))
    surveyed.clear()
    built(source, out)
    assert surveyed == ["case2"]


def test_a_kept_survey_is_not_used_under_other_options(source, out, tmp_path):
    write_brains(source, 3)
    (source / "case2/case2_t1.nii.gz").write_bytes(b"")
    with pytest.raises(DataError):
        built(source, out)
    options = {"clip": (5, 50), "skip_bad": True}
    assert built(source, out, **options).channels == built(source, tmp_path / "fresh", **options).channels


def test_append_keeps_what_is_there(source, out, surveyed):
    for name in ("a_1", "b_1", "c_1", "d_1"):
        write_case(source, name, brain(ord(name[0])))
    first = built(source, out, validation=0.5, subject="(.*)_", dtype="float16")
    files, rows = files_of(out), rows_of(out)
    wide = brain(5) | {"t1": np.ones((12, 10, 8), np.int16)}
    for name, volumes_ in {
        "a_2": brain(97),
        "b_2": brain(98),
        "c_2": brain(99),
        "d_2": brain(100),
        "e_1": wide,
    }.items():
        write_case(source, name, volumes_)
    os.utime(source / "a_1/a_1_t1.nii.gz")
    surveyed.clear()

    second = built(source, out, append=True)
    assert sorted(surveyed) == ["a_1", "a_2", "b_2", "c_2", "d_2", "e_1"]
    assert (second.channels, second.box, second.dtype, second.shape) == (
        first.channels,
        first.box,
        "float16",
        None,
    )
    assert {path: time for path, time in files.items() if path.endswith("tfrecord")}.items() <= files_of(
        out
    ).items()
    now, stored = rows_of(out), volumes_of(out)
    assert len(now) == len(stored) == sum(split.cases for split in second.splits.values()) == 9
    for subject in "abcd":
        assert now[f"{subject}_2"]["split"] == now[f"{subject}_1"]["split"] == rows[f"{subject}_1"]["split"]
        assert np.array_equal(stored[f"{subject}_2"]["image"], stored[f"{subject}_1"]["image"])
    assert (stored["e_1"]["shape"], "own_box" in now["e_1"]["warnings"]) == ([8, 10, 12, 4], True)
    assert sum(label.voxels for label in second.labels) == sum(
        record["label"].size for record in stored.values()
    )

    surveyed.clear()
    assert (built(source, out, append=True, dtype="float16"), surveyed) == (second, [])
    with pytest.raises(UsageError, match="--dtype float32 cannot go with --append"):
        built(source, out, append=True, dtype="float32")
    write_case(source, "a_1", brain(1))
    with pytest.raises(DataError, match=r"(?s)a_1.*already holds this case"):
        built(source, out, append=True)
    assert Manifest.load(out) == second


def test_append_from_another_folder_and_to_nothing(tmp_path, out):
    write_brains(tmp_path / "first", 2)
    write_case(tmp_path / "second", "new", brain(0))
    built(tmp_path / "first", out, append=True, validation=0)
    assert built(tmp_path / "second", out, append=True).splits["train"].cases == 3
    write_case(tmp_path / "third", "newer", brain(1))
    with pytest.raises(UsageError, match="--modalities"):
        built(tmp_path / "third", out, append=True, modalities="t1")
    assert built(tmp_path / "third", out, append=True).splits["train"].cases == 4


def test_fit_from_prepares_new_scans_as_the_old(source, tmp_path, out):
    cases = write_brains(source)
    parent = built(source, out, modalities="t2,t1", clip=(5, 90), orientation="RAS", zero_background=True)
    for role in ("t1", "t2"):
        save(tmp_path / f"new/same/same_{role}.nii", cases["case1"][role])
        save(tmp_path / f"new/larger/larger_{role}.nii", np.pad(cases["case1"][role], (0, 2)))
    fitted = built(tmp_path / "new", tmp_path / "fitted", fit_from=out)
    assert (fitted.channels, fitted.box, list(fitted.splits)) == (parent.channels, parent.box, ["test"])
    assert [label.value for label in fitted.labels] == [0, 1, 2, 4]
    assert np.array_equal(volumes_of(tmp_path / "fitted")["same"]["image"], volumes_of(out)["case1"]["image"])
    assert {warning.kind: warning.cases for warning in fitted.warnings}["own_box"] == ("larger",)
    for options in ({"normalize": "case"}, {"modalities": "t1,t2"}, {"validation": 0.5}):
        with pytest.raises(UsageError):
            built(tmp_path / "new", tmp_path / "other", fit_from=out, **options)
