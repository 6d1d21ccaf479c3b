"""The release's datasets in `info`, `verify`, `report` and `restore`. None of this needs TensorFlow."""

from pathlib import Path

import numpy as np
import pytest

from tests.released.catalogue import RELEASED, SCANS
from tests.released.oracle import assert_is_source_label, stored_case
from tests.scans import manifest_of, rows_of
from voxelbeam import Manifest


def assert_holds(value, stored):
    """Each key of the JSON is an attribute or an item, of the same value."""
    if isinstance(stored, dict):
        for key, part in stored.items():
            assert_holds(value[key] if isinstance(value, dict) else getattr(value, key), part)
    elif isinstance(stored, list):
        for ours, part in zip(value, stored, strict=True):
            assert_holds(ours, part)
    else:
        assert value == stored


@pytest.mark.parametrize("name", RELEASED)
def test_the_manifest_is_read_whole(name, stored, cli):
    out = stored(name)
    assert_holds(Manifest.load(out), manifest_of(out))
    status, printed, _ = cli("info", out)
    assert status == 0
    assert all(split in printed for split in manifest_of(out)["splits"])


@pytest.mark.parametrize("name", RELEASED)
def test_verify_reads_every_shard(name, stored, cli):
    out = stored(name)
    assert cli("verify", out)[0] == 0
    shards = list(out.glob("data-*/*.tfrecord*"))
    for shard in shards:
        shard.write_bytes(shard.read_bytes()[::-1])
    status, printed, errors = cli("verify", out)
    assert status == 1
    assert all(f"{shard.parent.name}/{shard.name}" in printed + errors for shard in shards)


@pytest.mark.parametrize("name", RELEASED)
def test_the_report_shows_every_case(name, stored, cli):
    out = stored(name)
    assert cli("report", out, "--to", "report.html")[0] == 0
    page = Path("report.html").read_text(encoding="utf-8")
    assert [case_id for case_id in rows_of(out) if case_id not in page] == []
    assert "data:image/" in page


@pytest.mark.parametrize("name", SCANS)
def test_restore_gives_the_source_labels_back(name, stored, cli):
    out = stored(name)
    labelled = {case_id: row for case_id, row in rows_of(out).items() if row["label_voxels"]}
    assert len(labelled) >= 2
    for case_id, row in labelled.items():
        np.save(f"{case_id}.npy", stored_case(name, out, row)[1])
        assert cli("restore", out, f"{case_id}.npy", "--to", "restored")[0] == 0
        (file,) = Path("restored").glob(f"{case_id}.*")
        assert_is_source_label(name, case_id, file)
