"""What is particular to GCS: its faults, its errors and the number of requests."""

import os
import random
import subprocess
import sys
import threading

import google_crc32c
import h5py
import numpy as np
import pytest

from tests.cloud.fake_gcs import CUT_REPLY, DROP_REPLY, DROP_REQUEST, Reply, Storm, refusal
from tests.cloud.fixtures import gcs, gcs_server
from voxelbeam import storage
from voxelbeam.errors import StorageError
from voxelbeam.storage import Stored
from voxelbeam.storage import gcs as backend
from voxelbeam.threads import in_order

__all__ = ["gcs", "gcs_server"]

PART = 256 << 10
PATH = "gs://bucket/out/file"
OPERATIONS = {
    "walk": lambda root: list(storage.walk(root)),
    "stat": lambda root: storage.stat(f"{root}/file"),
    "read": lambda root: storage.read(f"{root}/file"),
    "snapshot": lambda root: storage.snapshot(f"{root}/file"),
    "create": lambda root: storage.create(f"{root}/file", [bytes(2 * PART)]),
    "write": lambda root: storage.write(f"{root}/file", b"x"),
    "swap": lambda root: storage.swap(f"{root}/file", b"x", None),
}


@pytest.fixture(autouse=True)
def small_and_quick(monkeypatch):
    monkeypatch.setattr(backend, "UPLOAD_BYTES", PART)
    for name in ("_RETRY", "_FIRST_RETRY"):
        monkeypatch.setattr(backend, name, getattr(backend, name).with_delay(initial=0.001, maximum=0.01))


def give_up_soon(monkeypatch):
    for name in ("_RETRY", "_FIRST_RETRY"):
        monkeypatch.setattr(backend, name, getattr(backend, name).with_timeout(0.1))


def once(kind, fault):
    pending = [fault]
    return lambda request: pending.pop() if pending and request.kind == kind else None


@pytest.mark.parametrize("seed", range(4))
def test_everything_comes_through_a_storm(gcs, seed):
    files = {
        f"gs://bucket/out/{index}": random.Random(index).randbytes(index * PART // 2) for index in range(8)
    }
    gcs.rule, gcs.page_size = Storm(0.4, seed), 3
    for path, data in files.items():
        assert storage.create(path, [data]) == Stored(len(data), google_crc32c.value(data))
        assert gcs.get(path) == data
    entries = list(storage.walk("gs://bucket/out"))
    assert [entry.path for entry in entries] == list(files)
    for entry in entries:
        with storage.open(entry) as stream:
            assert stream.read(10) + stream.read(PART) + stream.read() == files[entry.path]
    token = None
    for text in (b"1", b"2", b"3"):
        assert storage.swap(PATH, text, token)
        token = storage.snapshot(PATH).token
    storage.delete("gs://bucket/out", files)
    assert gcs.names("gs://bucket/out") == ["file"]
    assert gcs.rule.count >= 2 * len(Storm.FAULTS)


def test_a_swap_whose_answer_was_lost_has_won(gcs):
    gcs.rule = once("upload", DROP_REPLY)
    assert storage.swap(PATH, b"mine", None)
    assert len(gcs.requests("upload")) == 2
    assert not storage.swap(PATH, b"mine", None)


@pytest.mark.parametrize("size", [100, 2 * PART + 100])
def test_bytes_damaged_on_the_way_up_leave_no_object(gcs, size):
    def damage(request):
        request.body = request.body.replace(b"AAAA", b"AAAB", 1) if request.kind != "start" else request.body

    gcs.rule = damage
    with pytest.raises(StorageError, match="CRC32C"):
        storage.create(PATH, [b"A" * size])
    assert gcs.names("gs://bucket") == []


def test_bytes_damaged_on_the_way_down_are_noticed(gcs):
    gcs.put(PATH, b"right")

    def damage(request):
        return Reply(200, b"wrong", gcs.answer(request).headers) if request.kind == "download" else None

    gcs.rule = damage
    with pytest.raises(StorageError, match="checksum"):
        storage.read(PATH)


def test_a_header_costs_one_small_request_and_a_file_a_few(gcs):
    data = random.Random(0).randbytes(12 << 20)
    gcs.put(PATH, data)
    (entry,) = storage.walk("gs://bucket/out")
    gcs.log.clear()
    with storage.open(entry) as stream:
        assert stream.read(352) == data[:352]
        assert [request.headers.get("range") for request in gcs.log] == [f"bytes=0-{PART - 1}"]
        assert b"".join(iter(lambda: stream.read(100_000), b"")) == data[352:]
    assert [request.kind for request in gcs.log] == ["download"] * 3
    # Without this GCS would inflate an object that is stored with a gzip encoding.
    assert {request.headers["accept-encoding"] for request in gcs.log} == {"gzip"}


def test_an_object_stored_with_a_gzip_encoding_is_not_inflated(gcs):
    def label(request):
        reply = gcs.answer(request)
        return Reply(reply.status, reply.body, reply.headers | {"content-encoding": "gzip"})

    gcs.put(PATH, b"the client would choke on this")
    entry = storage.stat(PATH)
    gcs.rule = label
    assert storage.read(entry) == b"the client would choke on this"


def test_a_small_file_is_written_in_one_request(gcs):
    storage.create(PATH, [b"a", b"b"])
    assert [request.kind for request in gcs.log] == ["upload"]


def test_many_requests_at_once_keep_their_connections(gcs, caplog):
    storage.write(PATH, b"x")
    together = threading.Barrier(16, timeout=30)

    def answer_all_at_once(request):
        together.wait()

    gcs.rule = answer_all_at_once
    assert all(in_order(storage.stat, [PATH] * together.parties, together.parties))
    assert "Connection pool is full" not in caplog.text


def test_folder_placeholders_are_no_files(gcs):
    folders = (b"out/", b"out/a/")

    def with_placeholders(request):
        items = b"".join(b'{"name": "%s", "size": "0", "generation": "1"},' % name for name in folders)
        reply = gcs.answer(request)
        return Reply(200, reply.body.replace(b'"items": [', b'"items": [' + items), reply.headers)

    gcs.put(PATH, b"x")
    gcs.rule = with_placeholders
    assert [entry.path for entry in storage.walk("gs://bucket/out")] == [PATH]


@pytest.mark.parametrize("fault", [refusal(503, "Backend error"), refusal(403, "No"), CUT_REPLY, "change"])
def test_a_failure_in_the_middle_of_a_read_is_no_damaged_file(gcs, monkeypatch, tmp_path, fault):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["data"] = np.arange(1 << 18)
    gcs.put(PATH, (tmp_path / "a.h5").read_bytes())
    with storage.open(PATH) as stream, h5py.File(stream) as file:
        give_up_soon(monkeypatch)
        if fault == "change":
            gcs.put(PATH, b"other")
        else:
            gcs.rule = lambda request: fault
        with pytest.raises(StorageError, match=PATH):
            file["data"][:]


@pytest.mark.parametrize("operation", OPERATIONS)
def test_a_missing_bucket(gcs, operation):
    with pytest.raises(StorageError, match=r"^Cannot .*: There is no bucket gs://absent\. .*it\.$"):
        OPERATIONS[operation]("gs://absent/out")


@pytest.mark.parametrize("operation", OPERATIONS)
def test_a_missing_permission_is_not_retried(gcs, operation):
    gcs.rule = lambda request: refusal(403, "someone does not have\naccess.")
    with pytest.raises(StorageError, match=r"^Cannot .*denied \(someone does not have access\).*roles/.*$"):
        OPERATIONS[operation]("gs://bucket/out")
    assert len(gcs.log) <= 2


@pytest.mark.parametrize("operation", OPERATIONS)
@pytest.mark.parametrize(
    ("fault", "cause"), [(DROP_REQUEST, "cannot be reached"), (refusal(503, "Busy"), "503")]
)
def test_retries_end(gcs, monkeypatch, operation, fault, cause):
    give_up_soon(monkeypatch)
    gcs.rule = lambda request: fault
    with pytest.raises(StorageError, match=f"^Cannot .*{cause}.*$"):
        OPERATIONS[operation]("gs://bucket/out")


def test_a_failed_delete_is_reported(gcs):
    gcs.rule = lambda request: refusal(403, "No")
    with pytest.raises(StorageError, match="Cannot delete"):
        storage.delete("gs://bucket/out", [PATH])


def test_missing_credentials(gcs):
    # google-auth asks no metadata server under NO_GCE_CHECK, and the fixture hides gcloud's files.
    environment = os.environ | {"NO_GCE_CHECK": "true", "API_ENDPOINT_OVERRIDE": gcs.url}
    del environment["STORAGE_EMULATOR_HOST"]
    code = "from voxelbeam import storage; storage.stat('gs://bucket/file')"
    done = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True)
    last = done.stderr.splitlines()[-1]
    assert "StorageError: Cannot read gs://bucket/file: No usable Google Cloud credentials" in last
    assert "gcloud auth application-default login" in last
    assert not gcs.log
