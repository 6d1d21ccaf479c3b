"""A folder as a read-only bucket on loopback, which answers late and counts what it sends."""

import base64
import functools
import json
import re
import time
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote, urlsplit

from tests.cloud.fake_gcs import Handler, Reply, Request, refusal, serve
from tests.cloud.tls import serve_tensorflow
from voxelbeam import storage

NAME = "bucket"
LATENCY = 0.02
# The client library's paths, and TensorFlow's.
_OBJECT = re.compile(rf"(?:(?:/download)?(/storage/v1/b)/{NAME}/o|/{NAME})/?(.*)")


class Sent(NamedTuple):
    at: float
    size: int


class FolderBucket:
    """Stands behind the handler of the tests' emulator, which itself serves one request at a time."""

    def __init__(self, folder: Path, scratch: Path) -> None:
        self.log: list[Request] = []
        self.tunnels: list[str] = []
        self._folder, self._sent = folder, []
        url = f"http://127.0.0.1:{serve(type('Handler', (Handler,), {'gcs': self})).server_port}"
        self.environment = {
            **serve_tensorflow(self, scratch),
            **dict.fromkeys(
                ["STORAGE_EMULATOR_HOST", "http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"], url
            ),
            **dict.fromkeys(["no_proxy", "NO_PROXY"], "127.0.0.1"),
            "NO_GCE_CHECK": "true",
        }
        """In which both clients reach this bucket, and nothing else."""

    def url_of(self, path: Path) -> str:
        return f"gs://{NAME}/{path.relative_to(self._folder)}"

    def sent_between(self, started: float, stopped: float) -> list[int]:
        """The size of each answer."""
        return [sent.size for sent in self._sent if started <= sent.at < stopped]

    def classify(self, request: Request) -> None:
        request.query = dict(parse_qsl(urlsplit(request.target).query))

    def rule(self, request: Request) -> None:
        time.sleep(LATENCY)

    def answer(self, request: Request) -> Reply:
        reply = self._reply(request)
        self._sent.append(Sent(time.monotonic(), len(reply.body)))
        return reply

    def _reply(self, request: Request) -> Reply:
        found = _OBJECT.fullmatch(urlsplit(request.target).path)
        if not found or request.method != "GET":
            return refusal(400, "This bucket is only read.")
        if not found[2]:
            files = sorted(filter(Path.is_file, (self._folder / request.query["prefix"]).rglob("*")))
            return _json({"items": list(map(self._described, files))})
        file = self._folder / unquote(found[2])
        if not file.is_file():
            return refusal(404, "No such object.")
        if found[1] and request.query.get("alt") != "media":
            return _json(self._described(file) | {"crc32c": _crc32c(file)})
        size, span = file.stat().st_size, re.fullmatch(r"bytes=(\d+)-(\d+)", request.headers.get("range", ""))
        first, last = (int(span[1]), min(int(span[2]), size - 1)) if span else (0, size - 1)
        if first >= size:
            return Reply(416)
        with file.open("rb") as stream:
            stream.seek(first)
            body = stream.read(last + 1 - first)
        if span:
            return Reply(206, body, {"content-range": f"bytes {first}-{last}/{size}"})
        return Reply(200, body, {"x-goog-hash": f"crc32c={_crc32c(file)}"})

    def _described(self, file: Path) -> dict[str, str]:
        facts = {"name": file.relative_to(self._folder), "size": file.stat().st_size, "generation": 1}
        return {key: str(value) for key, value in facts.items()} | {"updated": "2026-01-01T00:00:00Z"}


@functools.cache
def _crc32c(file: Path) -> str:
    return base64.b64encode(storage.checksum(str(file)).crc32c.to_bytes(4, "big")).decode()


def _json(document: object) -> Reply:
    return Reply(200, json.dumps(document).encode(), {"content-type": "application/json"})
