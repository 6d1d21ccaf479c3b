"""Tiles in a bucket: built, read by the patch, and read through faults."""

import os
import re
import subprocess
import sys
import threading

import pytest

import voxelbeam
from tests.cloud.builds import Disk, counted_reads, dataset, files, shards
from tests.cloud.fake_gcs import CUT_REPLY, DROP_REPLY, Storm, refusal
from tests.cloud.tls import serve_tensorflow
from tests.scans import built, rows_of
from tests.tiled import assert_same_bits, noise_cases
from voxelbeam import DataError
from voxelbeam.storage import gcs as backend

RAW, OUT = "gs://bucket/raw", "gs://bucket/out"
COMPARE_BATCHES = """
import sys
if sys.argv[3] == "late":
    import tensorflow
import numpy as np
from voxelbeam import loaders

def batches(path):
    centres = loaders.eval_input(path, "train", batch_size=2, patch=(8, 70, 8), tiles="center", dtype="float32")
    return list(centres().as_numpy_iterator())

np.testing.assert_equal(batches(sys.argv[2]), batches(sys.argv[1]))
"""


def spans(requests):
    found = (re.fullmatch(r"bytes=(\d+)-(\d+)", request.headers["range"]).groups() for request in requests)
    return [range(int(first), int(last) + 1) for first, last in found]


def fetched(requests):
    return sum(map(len, spans(requests)))


@pytest.fixture
def large(gcs, without_beam, tmp_path):
    """Two cases of 4 MB each, on the disk and at OUT."""
    noise_cases(tmp_path / "source", shape=(48, 192, 192))
    built(tmp_path / "source", tmp_path / "local", records="tiles")
    gcs.put_folder(tmp_path / "local", OUT)
    return tmp_path / "local"


def test_a_build_from_bucket_to_bucket_reads_each_source_once(gcs, source, tmp_path, without_beam, cli):
    gcs.put_folder(source, RAW)
    with counted_reads() as counts:
        status, _, errors = cli("build", RAW, "--out", OUT, "--records", "tiles")
    assert (status, list(counts.values())) == (0, [1] * 4) and "--records tiles" not in errors
    assert files(gcs, OUT) == dataset(gcs, OUT)
    for out in (tmp_path / "plain", "gs://bucket/plain"):
        assert ("--records tiles" in cli("build", source, "--out", out)[2]) == str(out).startswith("gs://")
    cli("build", source, "--out", tmp_path / "local", "--records", "tiles")
    assert shards(dataset(gcs, OUT)) == shards(dataset(Disk(), tmp_path / "local"))
    assert_same_bits(voxelbeam.open(OUT)["case02"].image, voxelbeam.open(tmp_path / "plain")["case02"].image)


def test_patches_fetch_their_own_tiles_also_through_a_storm(gcs, large, monkeypatch):
    local, remote = (voxelbeam.open(out).patches(patch=(8, 70, 8), count=12, seed=0) for out in (large, OUT))
    assert not gcs.requests("download", "describe", name=".tfrecord")
    assert_same_bits(remote[0], local[0])
    assert fetched(gcs.requests("download", name=".tfrecord")) < 12 * 140_000

    assert_same_bits(remote.__getitems__([5, 2, -1]), [local[5], local[2], local[11]])
    callers = voxelbeam.open(OUT).patches(patch=(8, 8), count=5, transform=lambda _: threading.get_ident())
    assert set(callers) == {threading.get_ident()}

    monkeypatch.setattr(backend, "_RETRY", backend._RETRY.with_delay(initial=0.001, maximum=0.01))
    gcs.rule = Storm(0.4)
    assert_same_bits(list(remote), list(local))
    assert gcs.rule.count > len(Storm.FAULTS)

    first, second = (f"{OUT}/{row['shard']}" for row in rows_of(large).values())
    size = len(gcs.get(first))
    gcs.put(first, gcs.get(second)[:size].ljust(size))
    for _ in range(2):  # As the version that was read before, and as a new one.
        with pytest.raises(DataError, match=f"The shard {first} is damaged, or was replaced"):
            list(remote)


@pytest.mark.slow
@pytest.mark.parametrize("imported", ["first", "late"])
def test_tensorflow_fetches_tiles_or_says_why_it_cannot(gcs, large, tmp_path, imported):
    page = "Later. " * 300  # Longer than a case's head.
    of_reads = [refusal(429, page), refusal(503, page), DROP_REPLY, None, CUT_REPLY]
    of_probes = [refusal(429, page)] if imported == "first" else []

    def rule(request):
        span = spans([request])[0] if request.target.endswith(".tfrecord") else range(0)
        faults = of_reads if len(span) > 1 else of_probes
        return faults.pop(0) if faults and span.start else None

    gcs.rule = rule
    environment = {name: value for name, value in os.environ.items() if not name.startswith("GCS_READ_CACHE")}
    command = [sys.executable, "-c", COMPARE_BATCHES, large, OUT, imported]
    done = subprocess.run(
        command,
        env=environment | serve_tensorflow(gcs, tmp_path),
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    assert ("export GCS_READ_CACHE_BLOCK_SIZE_MB=0" in done.stderr) == (imported == "late")
    if imported == "first":
        reads = [request for request in gcs.log if request.target.endswith(".tfrecord")]
        list(voxelbeam.open(OUT).patches(patch=(8, 70, 8), sampling="center", count=2))
        needed = spans([read for read in gcs.requests("download", name=".tfrecord") if read not in reads])
        assert not of_reads and not of_probes
        # TensorFlow probes the byte before each read, and reads up to there if that is refused.
        found = {span for span in spans(reads) if len(span) > 1 and span.start}
        assert found == {range(span.start, max(span.stop, span.start + 8192)) for span in needed}
