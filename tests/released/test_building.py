"""Today's build on the releases' datasets, and against their bytes. None of this needs TensorFlow."""

from pathlib import Path

import pytest

from tests.released.catalogue import (
    DICOM,
    LABELLED,
    RELEASED,
    appending,
    fitting,
    golden,
    move_paths,
    shard_hashes,
    words,
)
from tests.scans import manifest_of, rows_of


@pytest.fixture
def run(cli):
    def succeed(command, out):
        status, printed, errors = cli(*words(command, out), "--workers", 1)
        assert status == 0, errors
        return printed + errors

    return succeed


def assert_golden(out, name, step):
    expected = golden()[name][step]
    assert list(shard_hashes(out).values()) == list(expected["shards"].values()), "the bytes have changed"
    assert manifest_of(out)["fingerprint"] == expected["fingerprint"]
    assert shard_hashes(out).keys() == expected["shards"].keys()


def files_of(out):
    """But for the kept DICOM headers, which are read again once their files have moved."""
    files = (file for file in out.rglob("*") if file.is_file() and not file.is_relative_to(out / ".index"))
    return {file: (file.read_bytes(), file.stat().st_mtime_ns) for file in files}


@pytest.mark.parametrize("name", RELEASED)
def test_the_same_command_is_up_to_date(name, stored, run):
    out = stored(name)
    if name == "fitted":
        stored("volumes")
    assert_golden(out, name, "built")
    before = files_of(out)
    assert "up to date" in run(RELEASED[name].commands[-1], out)
    assert files_of(out) == before


@pytest.mark.parametrize("name", DICOM)
def test_it_is_up_to_date_by_the_headers_that_the_release_kept(name, stored, run):
    out = stored(name)
    move_paths(out, Path.cwd())
    assert "up to date" in run(RELEASED[name].commands[-1], out)


@pytest.mark.parametrize("name", RELEASED)
def test_a_fresh_build_has_the_same_bytes_and_fingerprint(name, stored, run, out):
    if name == "fitted":
        stored("volumes")
    for command in RELEASED[name].commands:
        run(command, out)
    assert_golden(out, name, "built")


@pytest.mark.parametrize("name", ["volumes", "gzip", "fitted", "kits", "pictures", "pet"])
def test_a_deleted_shard_is_written_again(name, stored, run, cli):
    out = stored(name)
    if name == "fitted":
        stored("volumes")
    (out / next(iter(shard_hashes(out)))).unlink()
    run(RELEASED[name].commands[-1], out)
    assert_golden(out, name, "built")
    assert cli("verify", out)[0] == 0


@pytest.mark.parametrize("name", RELEASED)
@pytest.mark.usefixtures("without_beam")
def test_a_case_can_be_appended(name, stored, run, cli):
    out = stored(name)
    rows = rows_of(out)
    run(appending(name), out)
    assert_golden(out, name, "appended")
    new_case = RELEASED[name].new_case
    assert rows_of(out).keys() == {*rows, new_case}
    assert rows_of(out)[new_case].get("targets") == RELEASED[name].targets.get(new_case)
    for case_id, row in rows.items():
        del row["warnings"]  # Which shape is the odd one depends on all the cases.
        assert rows_of(out)[case_id].items() >= row.items()
    assert shard_hashes(out).items() > golden()[name]["built"]["shards"].items()
    assert cli("verify", out)[0] == 0


@pytest.mark.parametrize("name", LABELLED)
@pytest.mark.usefixtures("without_beam")
def test_a_case_can_be_fitted(name, stored, run, out):
    stored(name)
    run(fitting(name), out)
    assert_golden(out, name, "fitted")
    assert {case_id: row["split"] for case_id, row in rows_of(out).items()} == {
        RELEASED[name].new_case: "test"
    }
