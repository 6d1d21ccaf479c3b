import os
import subprocess
import sys

import pytest

from tests.cloud.fake_gcs import FakeGcs
from tests.cluster import engines
from tests.cluster.network import HEAD, PATIENCE, make_network


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    """The folder of the cluster's settings and logs."""
    make_network(folder := tmp_path_factory.mktemp("cluster"))
    return folder


@pytest.fixture(scope="session")
def emulator(site):
    server = FakeGcs(HEAD)
    os.environ["STORAGE_EMULATOR_HOST"] = server.url
    yield server
    server.close()


@pytest.fixture
def gcs(emulator):
    emulator.reset()
    emulator.make_bucket("bucket")
    return emulator


@pytest.fixture(scope="session", params=os.environ.get("ENGINES", "flink").split())
def running_cluster(request, site, emulator):
    cluster = getattr(engines, request.param.title())(site)
    cluster.start()
    yield cluster
    cluster.stop()


@pytest.fixture
def cluster(running_cluster):
    print(f"The servers' logs are in {running_cluster.folder}.")
    running_cluster.await_nodes()
    return running_cluster


@pytest.fixture
def flink(cluster):
    if not isinstance(cluster, engines.Flink):
        pytest.skip("This needs Flink.")
    return cluster


@pytest.fixture
def command():
    """Runs voxelbeam as a process of its own, as a user does."""

    def run(*words):
        line = [sys.executable, "-m", "voxelbeam", *map(str, words)]
        done = subprocess.run(line, capture_output=True, text=True, timeout=2 * PATIENCE)
        assert "Traceback" not in done.stderr, done.stderr
        print(done.stdout, done.stderr)
        return done

    return run
