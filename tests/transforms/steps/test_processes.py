"""Many small files are worked on in processes, with the same result."""

import os
import subprocess
import sys

import pytest

from tests.scans import built, manifest_of, rows_of, shard_bytes, write_brains
from voxelbeam import DataError
from voxelbeam.pipelines import execution
from voxelbeam.storage import Entry
from voxelbeam.transforms.case import Case, Source
from voxelbeam.transforms.kinds import volumes


@pytest.mark.slow
def test_processes_write_the_same_bytes_and_report_the_same_faults(source, tmp_path, monkeypatch):
    write_brains(source, 5)
    built(source, tmp_path / "threads", workers=2)
    monkeypatch.setattr(execution, "_FEWEST_FILES", 1)
    monkeypatch.setattr(volumes, "summarise", None)  # So that no case can be read in this process.
    built(source, tmp_path / "processes", workers=2)
    for read in (shard_bytes, manifest_of, rows_of):
        assert read(tmp_path / "processes") == read(tmp_path / "threads")
    os.truncate(source / "case3/case3_t2.nii.gz", 60)
    with pytest.raises(DataError, match=r"(?s)case3_t2.*truncated"):
        built(source, tmp_path / "faulty", workers=2)


@pytest.mark.parametrize(
    ("cases", "megabytes", "workers", "expected"),
    [
        (1000, 0.01, 2, True),
        (1000, 0.01, 1, False),
        (1000, 9, 2, False),
        (1000, 9, 16, True),
        (8, 9, 16, False),
        (1000, 900, 16, False),
    ],
)
def test_processes_serve_small_files_and_large_machines(monkeypatch, cases, megabytes, workers, expected):
    monkeypatch.setattr(execution, "memory_limit", lambda: 64 << 30)
    case = Case("a", (Source(Entry("a.nii", int(megabytes * 1e6), "1"), "nifti"),))
    assert execution.needs_processes([case] * cases, workers) is expected


def test_the_steps_and_the_driver_are_imported_without_beam():
    """Else every worker process, and every command on a finished dataset, would wait for it."""
    code = "import sys, voxelbeam.pipelines.graph; print('apache_beam' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "False\n"
