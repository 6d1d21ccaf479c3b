"""Storage on Google Cloud Storage. `STORAGE_EMULATOR_HOST` points it at an emulator."""

import base64
import functools
import io
import os
import posixpath
import re
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO

from google.api_core.exceptions import Forbidden, NotFound, PreconditionFailed
from google.cloud.storage import Client
from google.cloud.storage.retry import DEFAULT_RETRY

from voxelbeam.errors import MissingFile, StorageError, UsageError
from voxelbeam.storage.access import current_access
from voxelbeam.storage.backend import Buffer, Entry, Snapshot, Stored, changed
from voxelbeam.storage.gcs_errors import explain
from voxelbeam.storage.gzip_encoding import InflatingReader, plain_size
from voxelbeam.storage.streams import ChunkStream, RangeReader
from voxelbeam.threads import in_order

UPLOAD_BYTES = 16 << 20  # Each writer holds this much. GCS wants a multiple of 256 KiB.
_CONNECTIONS = 32
# The client copies a download in pieces of 8 KiB, which is slow, but lets a broken one carry on.
_SINGLE_SHOT_BYTES = 8 << 20
# Every request may be repeated: it reads, carries a precondition, or writes the same bytes again.
_RETRY = DEFAULT_RETRY.with_delay(initial=0.1, maximum=20.0, multiplier=2.0).with_timeout(180.0)
# Until GCS has answered once, no network is likelier than a passing fault, and someone is waiting.
_FIRST_RETRY = _RETRY.with_delay(maximum=2.0).with_timeout(10.0)
_TIMEOUT = (10.0, 60.0)  # To connect, and between two packets.
_CONTENT_TYPES = {".html": "text/html", ".json": "application/json"}  # So that a browser shows them.
# The version of an object that is read inflated: its generation, this mark, and its stored size.
_INFLATED = "+gzip"


class GcsStorage:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._clients: dict[bool, Any] = {}
        self._buckets_found: set[str] = set()

    def resolve(self, path: str) -> str:
        bucket, name = _split(path)
        if not re.fullmatch(r"[a-z0-9][a-z0-9._-]*[a-z0-9]", bucket):
            raise UsageError(f"{path!r} names no bucket. Give gs://bucket/…, with the bucket in lower case.")
        return f"gs://{bucket}{posixpath.normpath('/' + name.lstrip('/'))}".rstrip("/")

    def walk(self, root: str, skip: Callable[[str], bool]) -> Iterator[Entry]:
        bucket, name = _split(root.rstrip("/"))
        prefix = f"{name}/" if name else ""
        is_folder = False
        encoded = []
        for blob in self._list(root, prefix):
            is_folder = True
            if not blob.name.endswith("/") and not any(map(skip, blob.name[len(prefix) :].split("/"))):
                entry = _entry(f"gs://{bucket}/{blob.name}", blob)
                if blob.content_encoding == "gzip":
                    encoded.append(entry)
                else:
                    yield entry
        yield from in_order(self._inflated, encoded, _CONNECTIONS)
        if not is_folder and (file := self.stat(root)):
            yield file

    def stat(self, path: str) -> Entry | None:
        blob = self._described(path)
        if blob is None:
            return None
        return self._inflated(_entry(path, blob)) if blob.content_encoding == "gzip" else _entry(path, blob)

    def open(self, path: str, listed: Entry | None) -> BinaryIO:
        entry = listed or self.stat(path)
        if entry is None:
            raise MissingFile(f"Cannot read {path}: No such file.")
        stored = _as_stored(entry)
        reader = RangeReader(path, stored.size, functools.partial(self._fetch, stored))
        return io.BufferedReader(reader if stored == entry else InflatingReader(path, entry.size, reader))

    def read_range(self, entry: Entry, start: int, stop: int) -> bytes:
        if _as_stored(entry) == entry:
            return self._fetch(entry, start, stop) if start < stop else b""
        with self.open(entry.path, entry) as stream:
            stream.seek(start)
            return stream.read(stop - start)

    def snapshot(self, path: str) -> Snapshot | None:
        while entry := self.stat(path):
            if (stored := _as_stored(entry)) != entry:
                return Snapshot(self.read_range(entry, 0, entry.size), stored.version)
            data = self._download(entry, 0, entry.size)
            if data is not None:  # Else it was replaced between the two requests.
                return Snapshot(data, entry.version)
        return None

    def checksum(self, path: str) -> Stored | None:
        blob = self._described(path)
        if blob is None or blob.content_encoding != "gzip":
            return None if blob is None else _stored(blob)
        with self.open(path, None) as stream:  # GCS's own checksum is that of the compressed bytes.
            return Stored.of_stream(stream)

    def create(self, path: str, chunks: Iterable[Buffer]) -> Stored:
        stream = ChunkStream(chunks)
        # A known size makes a small file one request. A large one exists only once its last part is in.
        size = stream.size_within(UPLOAD_BYTES)
        try:
            blob = self._upload(path, stream, size, generation=0)
        except StorageError:
            if stream.failure:
                raise stream.failure from stream.failure.__cause__
            raise
        if blob is not None:
            return _stored(blob)
        stream.exhaust()  # As on a disk, every chunk is asked for, whoever wins.
        stored = self.checksum(path)
        if stored is None:
            raise changed(path)
        return stored

    def write(self, path: str, data: bytes) -> None:
        self._upload(path, io.BytesIO(data), len(data))

    def swap(self, path: str, data: bytes, expected: str | None) -> bool:
        mark = {"voxelbeam-write": os.urandom(8).hex()}
        if self._upload(path, io.BytesIO(data), len(data), generation=int(expected or 0), metadata=mark):
            return True
        # If the answer to a write that landed was lost, its repeat fails the precondition too.
        current = self._described(path)
        return current is not None and current.metadata == mark

    def flush(self, path: str) -> None:
        """An object is durable once its upload has returned."""

    def delete(self, root: str, paths: list[str]) -> None:
        # The client's batch requests retry nothing, and hide the answers to their parts.
        list(in_order(self._delete, paths, _CONNECTIONS))

    def _inflated(self, stored: Entry) -> Entry:
        size = plain_size(stored.path, stored.size, functools.partial(self._fetch, stored))
        return (
            stored if size is None else Entry(stored.path, size, f"{stored.version}{_INFLATED}{stored.size}")
        )

    def _delete(self, path: str) -> None:
        with self._request("delete", path) as call, suppress(NotFound):
            self._blob(path).delete(**call)

    def _list(self, path: str, prefix: str) -> Iterator[Any]:
        fields = "items(name,size,generation,contentEncoding),nextPageToken"
        with self._request("list", path) as call:
            # The pages share one policy, and a long listing needs the patient one.
            if not self._buckets_found:
                self._find_bucket(path, call)
            call["retry"] = _RETRY
            yield from self._bucket(path).list_blobs(prefix=prefix, fields=fields, **call)

    def _find_bucket(self, path: str, call: dict[str, Any]) -> None:
        """Raise NotFound for a missing bucket. A listing needs fewer rights than the bucket's metadata."""
        with suppress(Forbidden):
            next(self._bucket(path).list_blobs(prefix=_split(path)[1], max_results=1, **call).pages)

    def _described(self, path: str) -> Any:
        """The object's metadata, or None if it is missing from a bucket that exists."""
        bucket, name = _split(path)
        with self._request("read", path) as call:
            if name and (blob := self._bucket(path).get_blob(name, **call)):
                return blob
            if bucket not in self._buckets_found:  # A missing bucket is a 404 too.
                self._find_bucket(path, call)
        return None

    def _fetch(self, entry: Entry, start: int, stop: int) -> bytes:
        data = self._download(entry, start, stop)
        if data is None:
            raise changed(entry.path)
        if len(data) != stop - start:
            raise StorageError(f"Cannot read {entry.path}: {len(data):,} of {stop - start:,} bytes arrived.")
        return data

    def _download(self, entry: Entry, start: int, stop: int) -> bytes | None:
        """The stored bytes, never inflated, or None if this generation is no longer the live one."""
        # GCS sends a checksum, which the client checks, only where no range is asked for.
        span = {} if stop - start == entry.size else {"start": start, "end": stop - 1}
        span["single_shot_download"] = stop - start <= _SINGLE_SHOT_BYTES
        with self._request("read", entry.path) as call, suppress(NotFound, PreconditionFailed):
            data: bytes = self._blob(entry.path).download_as_bytes(
                raw_download=True, if_generation_match=int(entry.version), checksum="crc32c", **span, **call
            )
            return data
        return None

    def _upload(
        self,
        path: str,
        stream: io.BytesIO | ChunkStream,
        size: int | None,
        *,
        generation: int | None = None,
        metadata: dict[str, str] | None = None,
    ) -> Any:
        """The new object, or None if the live generation is not `generation`, where 0 stands for none."""
        lost = () if generation is None else (PreconditionFailed,)
        with self._request("write", path) as call, suppress(*lost):
            blob = self._blob(path)
            blob.chunk_size, blob.metadata = UPLOAD_BYTES, metadata
            blob.upload_from_file(
                stream,
                size=size,
                content_type=_CONTENT_TYPES.get(posixpath.splitext(path)[1]),
                if_generation_match=generation,
                checksum="crc32c",
                **call,
            )
            return blob
        return None

    @contextmanager
    def _request(self, action: str, path: str) -> Iterator[dict[str, Any]]:
        """Gives the arguments that every call of the client takes, and explains whatever it raises."""
        bucket, anonymous = _split(path)[0], current_access().is_anonymous(path)
        try:
            yield {"retry": _RETRY if self._buckets_found else _FIRST_RETRY, "timeout": _TIMEOUT}
        except Exception as error:  # The client lets through the errors of five libraries below it.
            raise StorageError(
                f"Cannot {action} {path}: {explain(error, bucket, action, anonymous)}"
            ) from error
        self._buckets_found.add(bucket)

    def _blob(self, path: str) -> Any:
        return self._bucket(path).blob(_split(path)[1])

    def _bucket(self, path: str) -> Any:
        access = current_access()
        return self._client(access.is_anonymous(path)).bucket(
            _split(path)[0], user_project=access.payer(path)
        )

    def _client(self, anonymous: bool) -> Any:
        with self._lock:
            if anonymous not in self._clients:
                # Else the client asks after each bucket in the background, only to label its traces.
                os.environ.setdefault("DISABLE_GCS_PYTHON_CLIENT_OTEL_BUCKET_METADATA", "true")
                client = Client.create_anonymous_client() if anonymous else Client(project=None)
                # No public setting widens its pool of ten: 640 requests in 32 threads opened 270 connections, not 38.
                for adapter in client._http.adapters.values():
                    adapter.init_poolmanager(1, max(_CONNECTIONS, os.cpu_count() or 1))
                self._clients[anonymous] = client
            return self._clients[anonymous]


def _split(path: str) -> tuple[str, str]:
    bucket, _, name = path.removeprefix("gs://").partition("/")
    return bucket, name


def _entry(path: str, blob: Any) -> Entry:
    return Entry(path, blob.size, str(blob.generation))


def _as_stored(entry: Entry) -> Entry:
    generation, inflated, stored_size = entry.version.partition(_INFLATED)
    return Entry(entry.path, int(stored_size), generation) if inflated else entry


def _stored(blob: Any) -> Stored:
    return Stored(blob.size, int.from_bytes(base64.b64decode(blob.crc32c)))
