import functools
import io
import json
import os
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest

from tests.cloud.builds import Disk, files, write_cases
from tests.cloud.fixtures import dataflow, gcs, gcs_server
from voxelbeam import Recipe
from voxelbeam.pipelines import build

__all__ = ["dataflow", "gcs", "gcs_server"]


@pytest.fixture(scope="session")
def source(tmp_path_factory):
    """Four tiny cases, which no test changes."""
    return write_cases(tmp_path_factory.mktemp("source"), 4)


@pytest.fixture(params=["disk", "gcs"])
def store(request):
    """A test runs on both, or on those that it names with `on`: each build costs a second."""
    return Disk() if request.param == "disk" else request.getfixturevalue("gcs")


@pytest.fixture
def out(store, tmp_path):
    return str(tmp_path / "out") if isinstance(store, Disk) else "gs://bucket/out"


@pytest.fixture(scope="session")
def unbroken(source, tmp_path_factory):
    """The files of an undisturbed build of `source`, by its dtype."""

    @functools.cache
    def built(dtype):
        build(source, out := tmp_path_factory.mktemp(dtype), Recipe(dtype=dtype))
        return files(Disk(), out)

    return built


@pytest.fixture(scope="session")
def run_job(tmp_path_factory):
    """Runs a graph from a wheel alone, with the environment of the moment, and returns the worker's report."""
    script, folders = Path(__file__).with_name("dataflow_worker.py"), {}
    command = [sys.executable, "-I", "-S", script, sysconfig.get_path("purelib")]

    def run(wheel, graph):
        with zipfile.ZipFile(io.BytesIO(wheel)) as archive:
            content = tuple(sorted((file.filename, file.CRC) for file in archive.infolist()))
            if content not in folders:  # So that the same modules are compiled once.
                folders[content] = tmp_path_factory.mktemp("installed")
                archive.extractall(folders[content])
        (path := tmp_path_factory.mktemp("job") / "graph").write_bytes(graph)
        job = {"installed": str(folders[content]), "graph": str(path), "environment": dict(os.environ)}
        print(json.dumps(job), file=host.stdin, flush=True)
        return json.loads(host.stdout.readline()) | {"packed": [name for name, _ in content]}

    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as host:
        yield run
        host.kill()  # Forked processes may hold its stdin open.
