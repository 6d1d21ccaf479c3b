"""What the user reads when the data, the workers or the call are wrong."""

import os
import shutil
import signal
import subprocess
import sys
import sysconfig
import threading
import zipfile

import pytest

from tests.cloud.builds import Disk, dataset, write_cases
from tests.cluster.network import PATIENCE, until
from voxelbeam.pipelines import build
from voxelbeam.pipelines.runners.wheel import write_wheel


@pytest.fixture
def source(tmp_path):
    return write_cases(tmp_path / "source", 8)


@pytest.fixture
def spread(cluster):
    if not cluster.nodes:
        pytest.skip("This needs workers on other machines.")
    return cluster


def last_line(done):
    return done.stderr.splitlines()[-1]


def test_every_faulty_case_is_listed_as_it_is_locally(cluster, command, cli, source, out, tmp_path):
    for number in (1, 2, 4, 7):
        (source / f"case0{number}/case0{number}_t2.nii.gz").write_text("<html>")
    (source / "case05/case05_t1.nii.gz").unlink()
    done = command("build", source, "--out", out, *cluster.flags)
    status, _, local = cli("build", source, "--out", tmp_path / "local")
    assert done.returncode == status == 1
    faults = done.stderr.partition("voxelbeam: 5 faults")[2]
    assert faults == local.partition("voxelbeam: 5 faults")[2]
    assert all(f"case0{number}:" in faults for number in (1, 2, 4, 5, 7))


def test_verify_names_each_bad_shard(cluster, command, cli, source, out):
    build(source, out)
    first, second, third, *_ = sorted(out.rglob("*.tfrecord"))
    first.unlink()
    second.write_bytes(second.read_bytes()[:-1])
    third.write_bytes(third.read_bytes()[::-1])
    done = command("verify", out, *cluster.flags)
    assert (done.returncode, done.stdout) == cli("verify", out)[:2]
    assert [line.split()[0] for line in done.stdout.splitlines()] == list(map(str, (first, second, third)))
    assert not (out / ".work").exists()


@pytest.mark.parametrize("unseen", ["source", "out"])
def test_a_path_that_workers_cannot_see(spread, command, site, source, out, unseen):
    private = site / "unshared" / f"{type(spread).__name__}-{unseen}"
    paths = (shutil.copytree(source, private), out) if unseen == "source" else (source, private)
    done = command("build", paths[0], "--out", paths[1], *spread.flags)
    assert done.returncode == 1
    assert last_line(done).startswith("voxelbeam: The worker on node")
    assert f"cannot see {private}" in last_line(done)


@pytest.mark.parametrize(
    ("pool", "port", "message"),
    [
        ("none", 50001, "has no Python worker pool at localhost:50001."),
        ("bare", 50002, "A worker does not have voxelbeam. Install"),
        ("changed", 50003, "has voxelbeam 0."),
    ],
)
def test_workers_that_cannot_run_the_job(spread, command, source, out, tmp_path, pool, port, message):
    if pool != "none":
        # With -S, Python finds the libraries by PYTHONPATH alone, and so no editable install.
        (python := tmp_path / "python").write_text(f'#!/bin/sh\nexec {sys.executable} -S "$@"\n')
        python.chmod(0o755)
        if pool == "changed":
            with zipfile.ZipFile(write_wheel(str(tmp_path))) as wheel:
                wheel.extractall(tmp_path / "installed")
            with open(tmp_path / "installed/voxelbeam/records.py", "a") as module:
                module.write("# Another version.\n")
        libraries = f"{tmp_path}/installed:{sysconfig.get_path('purelib')}"
        for node in spread.nodes.values():
            spread.start_pool(node, port, PATH=f"{tmp_path}:{os.environ['PATH']}", PYTHONPATH=libraries)
        spread.await_nodes(port)
    done = command(
        "build",
        source,
        "--out",
        out,
        *spread.flags,
        f"--environment_config=localhost:{port}",
        "--environment_type=EXTERNAL",
    )
    assert done.returncode == 1
    assert message in last_line(done)
    assert dataset(Disk(), out) is None


def test_a_flag_that_the_job_server_does_not_know_either(flink, command, source, out):
    done = command("build", source, "--out", out, "--max_bundle_sise", 10, *flink.flags)
    assert done.returncode == 2
    assert "Did you mean --max_bundle_size?" in last_line(done)


def test_a_job_outlives_no_wait(flink, command, cli, source, out):
    done = command(
        "build", source, "--out", out, "--no-wait", "--execution_mode_for_batch", "BATCH_FORCED", *flink.flags
    )
    assert done.returncode == 0
    until((out / "manifest.json").exists, "the manifest")
    flink.await_nodes()
    assert "is up to date" in cli("build", source, "--out", out)[2]
    assert cli("verify", out)[0] == 0
    assert not (out / ".work").exists()


def test_ctrl_c_stops_the_job(flink, gcs, source, out):
    gcs.put_folder(source, "gs://bucket/raw")
    reading, released = threading.Event(), threading.Event()

    def hold(request):
        if request.kind == "download" and request.sender in [node.address for node in flink.nodes.values()]:
            reading.set()
            released.wait(PATIENCE)

    gcs.rule = hold
    line = [sys.executable, "-m", "voxelbeam", "build", "gs://bucket/raw", "--out", out, *flink.flags]
    with subprocess.Popen(line, stderr=subprocess.PIPE, text=True, preexec_fn=heed_ctrl_c) as process:
        assert reading.wait(PATIENCE)
        process.send_signal(signal.SIGINT)
        said = process.communicate(timeout=PATIENCE)[1]
    released.set()
    assert (process.returncode, "Traceback" in said) == (130, False), said
    flink.await_nodes()
    assert dataset(Disk(), out) is None


def heed_ctrl_c():
    """A shell's background jobs ignore it, and pass that on."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
