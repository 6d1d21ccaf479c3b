"""Which datasets are mapped, and what keeps a stream within its memory."""

import os
import sys
import warnings
from dataclasses import replace

import numpy as np
import pytest

from tests.loaders.datasets import Scan, coded, write_scans
from voxelbeam import loaders
from voxelbeam.dataset.selection import Selection
from voxelbeam.loaders import gcs_cache
from voxelbeam.loaders.shards import choice


def selected(folder, **options):
    return Selection.open(write_scans(folder, [coded(0, (2, 5, 10))], **options), "train", None)


def test_only_large_plain_records_on_a_local_disk_are_mapped(tmp_path, mapping, monkeypatch):
    plain = selected(tmp_path / "my data")
    assert not choice.can_map(plain)
    mapping(True)
    assert choice.can_map(plain)
    assert not choice.can_map(selected(tmp_path / "gzip", compression="gzip"))
    assert not choice.can_map(replace(plain, folder="gs://bucket/dataset"))
    monkeypatch.setattr(choice, "_MOUNTS", str(tmp_path / "mounts"))
    for point, kind, mapped in [
        (r"my\040data", "nfs4", False),
        (r"my\040data", "fuse.gcsfuse", False),
        (r"my\040data", "xfs", True),
        ("my", "nfs4", True),
    ]:
        (tmp_path / "mounts").write_text(f"/dev/a / ext4 rw 0 0\nb {tmp_path}/{point} {kind} rw 0 0\n")
        assert choice.can_map(plain) == mapped


def test_readers_are_as_many_as_the_budget_holds(tmp_path):
    selection, copies = selected(tmp_path), 3 * 100 * (4 * 4 + 1)
    budgets = [0, 3 * copies - 1, 3 * copies, 100 * copies]
    assert [choice.readers_within(selection, 8, budget) for budget in budgets] == [1, 2, 3, 8]


def test_the_call_says_when_patches_per_record_would_help(tmp_path, mapping):
    write_scans(tmp_path, [Scan(np.zeros((64, 256, 256, 1), np.float16))], dtype="float16")
    options = {"batch_size": 1, "patch": (64, 64, 64)}
    with warnings.catch_warnings(action="error"):
        loaders.train_input(tmp_path, **options)
        mapping(False)
        loaders.train_input(tmp_path, patches_per_record=8, **options)
        loaders.train_input(tmp_path, batch_size=1, patch=(64, 128, 128))
    with pytest.warns(
        UserWarning, match="16 times its size. Build it with --records tiles, give patches_per"
    ) as told:
        loaders.train_input(tmp_path, **options)
    assert told[0].filename == __file__


def test_the_cache_of_tensorflow_tpu_is_switched_off_or_named(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", {"GCS_READ_CACHE_BLOCK_SIZE_MB": "16"})
    bucket = replace(selected(tmp_path / "dataset"), folder="gs://bucket/dataset")
    assert gcs_cache.advice() is None and not gcs_cache.is_off()
    (tmp_path / "tensorflow_tpu-2.20.0.dist-info").mkdir()
    (tmp_path / "tensorflow_tpu-2.20.0.dist-info/METADATA").write_text("Name: tensorflow-tpu\n")
    monkeypatch.syspath_prepend(tmp_path)
    gcs_cache.switch_off()  # Too late, as TensorFlow has been imported.
    with pytest.warns(UserWarning, match="160 GiB .* export GCS_READ_CACHE_BLOCK_SIZE_MB=0"):
        choice.warn_of_gcs_cache(bucket)
    monkeypatch.delitem(sys.modules, "tensorflow")
    gcs_cache.switch_off()
    assert os.environ == {"GCS_READ_CACHE_BLOCK_SIZE_MB": "16", "GCS_READ_CACHE_MAX_SIZE_MB": "0"}
    assert gcs_cache.advice() is None


@pytest.mark.parametrize(("given", "is_off"), [({}, True), ({"GCS_READ_CACHE_MAX_SIZE_MB": "512"}, False)])
def test_blocks_are_switched_off_unless_the_user_wants_a_cache(monkeypatch, given, is_off):
    monkeypatch.setattr(os, "environ", dict(given))
    monkeypatch.delitem(sys.modules, "tensorflow")
    gcs_cache.switch_off()
    assert gcs_cache.is_off() == is_off and given.items() <= os.environ.items()
