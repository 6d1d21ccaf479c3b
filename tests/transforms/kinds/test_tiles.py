"""Every command, on tiles."""

import json
import re
import shutil
from pathlib import Path

import nibabel
import numpy as np
import pytest

import voxelbeam
from tests.cloud.builds import Moment, at, counted_reads
from tests.scans import brain, built, manifest_of, rows_of, shard_bytes, write_brains, write_case
from tests.tiled import assert_same_bits, random_twins, twins
from voxelbeam import DataError
from voxelbeam.transforms.kinds import kept_voxels, tiles
from voxelbeam.transforms.scan import settings


def assert_same_cases(tiled, plain):
    found, expected = voxelbeam.open(tiled), voxelbeam.open(plain)
    assert found.cases() == expected.cases()
    for name in found.cases():
        assert_same_bits(*(vars(dataset[name]) | {"targets": 0} for dataset in (found, expected)))


def lose(file):
    file.unlink()


def spoil(file):
    file.write_bytes(file.read_bytes().replace(b"<i8", b"<u8", 1))


@pytest.mark.parametrize(("mishap", "reads"), [(None, 1), (lose, 2), (spoil, 2)])
def test_each_source_is_read_once_unless_its_tiles_are_lost(
    source, tmp_path, out, monkeypatch, mishap, reads
):
    write_brains(source, 2)
    built(source, tmp_path / "unharmed", records="tiles")
    find = kept_voxels.find

    def find_harmed(*arguments):
        if mishap:
            mishap(Path(find(*arguments).path))
        return find(*arguments)

    monkeypatch.setattr(kept_voxels, "find", find_harmed)
    with counted_reads() as counts:
        built(source, out, records="tiles")
    assert counts == {"case0": reads, "case1": reads}
    assert shard_bytes(out) == shard_bytes(tmp_path / "unharmed")
    assert not [path for path in out.glob(".work/**/*") if path.is_file()]


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(1, 12))])
def test_tiles_that_are_made_again_are_those_that_were_lost(tmp_path, monkeypatch, seed):
    _, kept = random_twins(tmp_path / "kept", seed)
    monkeypatch.setattr(kept_voxels, "find", lambda *_: None)
    _, made_again = random_twins(tmp_path / "lost", seed)
    assert shard_bytes(made_again) == shard_bytes(kept)


def test_a_resumed_or_repaired_build_on_any_workers_is_the_same(source, tmp_path, out):
    write_brains(source, 5)
    options = {"records": "tiles", "shards": 3, "spacing": (1.3, 0.8, 1.1)}
    built(source, unbroken := tmp_path / "unbroken", workers=2, **options)

    def stop():
        raise KeyboardInterrupt

    with at(Moment("after", "create", ".tfrecord", 2), stop), pytest.raises(KeyboardInterrupt):
        built(source, out, **options)
    with counted_reads() as counts:
        built(source, out, **options)
    assert not counts and (shard_bytes(out), rows_of(out)) == (shard_bytes(unbroken), rows_of(unbroken))

    for lost in (rows_of(out)["case3"]["shard"], manifest_of(out)["cases"]):
        (out / lost).unlink()
        built(source, out, **options)
        assert (shard_bytes(out), rows_of(out)) == (shard_bytes(unbroken), rows_of(unbroken))


def test_folds_appending_and_fitting(source, tmp_path):
    write_brains(source, 4)
    plain, tiled = twins(source, tmp_path, folds=2)
    write_case(source, "later", brain(9, (20, 9, 70)))
    (source / "case0/case0_t1.nii.gz").touch()
    for out in (plain, tiled):
        built(source, out, append=True)
    assert manifest_of(tiled)["format"] == 3 and "later" in rows_of(tiled)
    assert_same_cases(tiled, plain)
    assert_same_bits(
        *(list(voxelbeam.open(out).patches(patch=(5, 6, 7), fold=1, seed=0)) for out in (tiled, plain))
    )

    built(source / "later", tmp_path / "plain from tiles", fit_from=tiled, records="volume")
    built(source / "later", tmp_path / "tiles from plain", fit_from=plain, records="tiles")
    assert [manifest_of(tmp_path / name)["kind"] for name in ("plain from tiles", "tiles from plain")] == [
        "volumes",
        "tiles",
    ]
    assert_same_cases(tmp_path / "tiles from plain", tmp_path / "plain from tiles")


def test_check_info_verify_report_and_restore(source, tmp_path, cli):
    cases = write_brains(source, 2, (70, 20, 18))
    plain, tiled = twins(source, tmp_path)
    size = sum(map(len, shard_bytes(tiled).values()))
    estimate = re.search(r"about ([\d.]+) kB", cli("check", source, "--records", "tiles")[1])
    assert 0.9 * size < 1000 * float(estimate[1]) <= size
    assert "tiles from layout" in cli("info", tiled)[1]
    assert json.loads(cli("info", tiled, "--json")[1])["format"] == 3
    assert "is whole: 2 shards, 2 records" in cli("verify", tiled)[1]

    pictures = []
    for out in (plain, tiled):
        assert cli("report", out)[0] == 0
        pictures.append(re.findall(r"data:image/[^\"]+", (out / "report.html").read_text()))
    assert pictures[0] == pictures[1] != []
    shutil.copy(*(tiled / rows_of(tiled)[name]["shard"] for name in cases))
    cli("report", tiled)
    assert "case1 is not where cases.jsonl says" in (tiled / "report.html").read_text()

    (file,) = voxelbeam.restore(
        tiled, [("case0", voxelbeam.open(tiled)["case0"].label)], to=tmp_path / "labels"
    )
    np.testing.assert_array_equal(nibabel.load(file).dataobj, cases["case0"]["seg"])


def test_compression_beside_tiles_is_a_wrong_call(source, out, cli):
    status, _, errors = cli("build", source, "--out", out, "--records", "tiles", "--compression", "gzip")
    assert status == 2 and "leave out --compression" in errors and not out.exists()


@pytest.mark.parametrize("limit", ["MAX_PAYLOAD_BYTES", "_MOST_VOXELS"])
def test_a_case_that_no_record_holds_is_a_fault(source, out, monkeypatch, limit):
    write_brains(source, 1)
    monkeypatch.setattr(tiles, limit, 100)
    with pytest.raises(DataError, match=r"(?s)case0.*GiB of tiles.*--records slices"):
        built(source, out, records="tiles")


def test_tiles_hold_a_case_that_is_too_large_for_a_plain_record(source, out, monkeypatch):
    write_brains(source, 1)
    monkeypatch.setattr(settings, "MAX_PAYLOAD_BYTES", 100)
    with pytest.raises(DataError, match="--records tiles"):
        built(source, out)
    built(source, out, records="tiles")
    assert voxelbeam.open(out).cases() == ["case0"]
