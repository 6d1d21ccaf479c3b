"""Losing a machine, and changing from one runner to another. The bucket's requests give the moment."""

import threading

import pytest

from tests.cloud.builds import Child, Disk, Moment, dataset, files, shards, write_cases
from tests.cloud.fake_gcs import DROP_REQUEST
from tests.cluster.network import PATIENCE
from voxelbeam import Recipe
from voxelbeam.pipelines import build

RAW, CASES, SHARDS = "gs://bucket/raw", 24, 8
RESTARTS = ("type=fixed-delay", "fixed-delay.attempts=20", "fixed-delay.delay=3s")


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return write_cases(tmp_path_factory.mktemp("source"), CASES)


@pytest.fixture(scope="module")
def unbroken(source, tmp_path_factory):
    build(source, out := tmp_path_factory.mktemp("unbroken"), Recipe(shards=SHARDS))
    return shards(dataset(Disk(), out))


@pytest.fixture
def restarts(flink):
    """By default Flink does not restart a batch job's failed tasks."""
    flink.restart(*(f"restart-strategy.{setting}" for setting in RESTARTS))
    flink.await_nodes()
    yield
    flink.restart()


def assert_whole(out, unbroken):
    built = dataset(Disk(), out)
    assert shards(built) == unbroken
    assert files(Disk(), out) == built


class Outage:
    """A rule for the bucket. It kills a node as that reads a scan, once `is_due`, and then boots it again."""

    def __init__(self, cluster, is_due):
        self._cluster, self._node, self._is_due = cluster, cluster.nodes["node2"], is_due
        self._once = threading.Lock()
        self.is_over = threading.Event()

    def __call__(self, request):
        is_reading = request.kind == "download" and request.sender == self._node.address
        if not (is_reading and self._is_due() and self._once.acquire(blocking=False)):
            return None
        self._node.kill()
        self._cluster.start_node(self._node)
        self.is_over.set()
        return DROP_REQUEST


def test_a_node_lost_in_the_survey_and_the_job_finishes(flink, restarts, command, gcs, source, out, unbroken):
    gcs.put_folder(source, RAW)
    gcs.rule = outage = Outage(
        flink, lambda: any(out.rglob("node2-*.surveyed")) and not any(out.glob("data-*"))
    )
    done = command("build", RAW, "--out", out, "--shards", SHARDS, *flink.flags)
    assert outage.is_over.is_set()
    assert done.returncode == 0
    assert_whole(out, unbroken)


def test_a_node_lost_within_a_shard_and_the_same_command_finishes(flink, command, gcs, source, out, unbroken):
    gcs.put_folder(source, RAW)
    gcs.rule = outage = Outage(flink, lambda: any(out.rglob("node2-*.written")))
    words = ["build", RAW, "--out", out, "--shards", SHARDS, *flink.flags]
    done = command(*words)
    assert outage.is_over.wait(PATIENCE)
    assert (done.returncode, "The same command carries on" in done.stderr) == (1, True)
    assert dataset(Disk(), out) is None
    assert any(out.rglob("*.tfrecord.*.partial"))

    flink.await_nodes()
    gcs.log.clear()
    assert command(*words).returncode == 0
    assert_whole(out, unbroken)
    # The survey is kept, so no case is read twice.
    reads = [request.name for request in gcs.requests("download", name="_flair")]
    assert 0 < len(reads) == len(set(reads))


def test_a_build_begun_locally_is_finished_on_the_cluster(cluster, command, source, out, unbroken):
    begun = Child(
        source, out, Recipe(shards=SHARDS), workers=1, moment=Moment("during", "create", ".tfrecord", 4)
    )
    assert begun.outcome() == "killed"
    kept = {file: file.stat().st_mtime_ns for file in out.rglob("*.tfrecord")}
    assert len(kept) == 3

    done = command("build", source, "--out", out, "--shards", SHARDS, *cluster.own_server_flags)
    assert done.returncode == 0
    assert_whole(out, unbroken)
    assert {file: file.stat().st_mtime_ns for file in kept} == kept
