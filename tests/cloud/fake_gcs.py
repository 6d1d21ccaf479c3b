"""`gcp-storage-emulator` on loopback, behind a proxy that adds what real GCS has and the emulator lacks.

That is: generation preconditions, paging, content encodings, upload parts that may be sent twice,
a check of each upload's checksum, and faults on request. Requests are logged.
"""

import base64
import http.client
import json
import logging
import random
import re
import ssl
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, quote, unquote, urlsplit

import google_crc32c
from gcp_storage_emulator.server import create_server

logging.getLogger("gcp_storage_emulator").setLevel(logging.CRITICAL)

STORAGE_HOSTS = ("storage.googleapis.com", "www.googleapis.com")
_OBJECT = re.compile(r"(?:/download|/upload)?/storage/v1/b/([^/]+)(/o)?(?:/(.+))?")


@dataclass
class Request:
    method: str
    target: str
    headers: dict[str, str]
    body: bytes
    sender: str = ""
    kind: str = "other"  # list, describe, download, upload, start, part, delete or bucket
    bucket: str = ""
    name: str = ""
    query: dict[str, str] = field(default_factory=dict)


@dataclass
class Reply:
    status: int
    body: bytes = b""
    headers: dict[str, str] = field(default_factory=dict)


@dataclass
class _Upload:
    start: Request
    data: bytearray = field(default_factory=bytearray)
    outcome: Reply | None = None


# What a rule may return besides a Reply: close the connection unheard, unanswered, or half answered.
DROP_REQUEST, DROP_REPLY, CUT_REPLY = "drop request", "drop reply", "cut reply"


def refusal(status, message):
    body = json.dumps({"error": {"code": status, "message": message}}).encode()
    return Reply(status, body, {"content-type": "application/json"})


class Storm:
    """A rule that spoils a share of all requests, in every way in turn."""

    FAULTS = (refusal(429, "Slow down"), refusal(503, "Backend error"), DROP_REQUEST, DROP_REPLY, CUT_REPLY)

    def __init__(self, share, seed=0):
        self.share, self.random, self.count = share, random.Random(seed), 0

    def __call__(self, request):
        if self.random.random() >= self.share:
            return None
        self.count += 1
        return self.FAULTS[self.count % len(self.FAULTS)]


class FakeGcs:
    def __init__(self, host="127.0.0.1"):
        self.page_size = 1000
        self.rule: Callable[[Request], Reply | str | None] = lambda request: None
        self.log: list[Request] = []
        self.tls: ssl.SSLContext | None = None
        self.tunnels: list[str] = []
        self._uploads: list[_Upload] = []
        self._encodings: dict[tuple[str, str], str | None] = {}
        self._lock = threading.RLock()
        self._emulator = create_server("127.0.0.1", 0, in_memory=True)
        # Else each write saves the metadata of all objects, which nothing here reads again.
        self._emulator._storage._write_config_to_file = lambda: None
        self._emulator.start()
        self._emulator_port = self._emulator._api._httpd.server_port
        self.server = serve(type("Handler", (Handler,), {"gcs": self}), host)
        self.url = f"http://{host}:{self.server.server_port}"

    def close(self):
        self.server.shutdown()
        self.server.server_close()
        self._emulator.stop()

    def reset(self):
        self.page_size, self.rule, self.log, self._uploads = 1000, lambda request: None, [], []
        self.tls, self.tunnels, self._encodings = None, [], {}
        with self._lock:
            self._emulator.wipe()

    # The tests' own way in, which shares no code with the product.

    def make_bucket(self, name):
        body = json.dumps({"name": name, "softDeletePolicy": {"retentionDurationSeconds": "0"}}).encode()
        assert self._ask("POST", "/storage/v1/b", body, {"content-type": "application/json"}).status == 200
        return f"gs://{name}"

    def put(self, path, data, encoding=None):
        assert self._store(*_split(path), data).status == 200
        self._encodings[_split(path)] = encoding

    def put_folder(self, folder, path):
        for file in sorted(folder.rglob("*")):
            if file.is_file():
                self.put(f"{path}/{file.relative_to(folder)}", file.read_bytes())

    def get(self, path):
        reply = self._ask("GET", _address(*_split(path)) + "?alt=media")
        return reply.body if reply.status == 200 else None

    def remove(self, path):
        assert self._ask("DELETE", _address(*_split(path))).status < 300

    def names(self, path):
        """The objects below a folder, by their relative names."""
        bucket, name = _split(path + "/")
        listing = json.loads(self._ask("GET", f"/storage/v1/b/{bucket}/o?prefix={quote(name)}").body)
        return [item["name"].removeprefix(name) for item in listing["items"]]

    def requests(self, *kinds, name=""):
        return [request for request in self.log if request.kind in kinds and name in request.name]

    # The proxy.

    def classify(self, request):
        url = urlsplit(request.target)
        request.query = dict(parse_qsl(url.query))
        found = _OBJECT.fullmatch(url.path)
        if not found:
            return
        request.bucket, request.name = found[1], unquote(found[3] or request.query.get("name", ""))
        if "upload_id" in request.query:
            request.kind, request.name = "part", self._uploads[int(request.query["upload_id"])].start.name
        elif "uploadType" in request.query:
            request.kind = "start" if request.query["uploadType"] == "resumable" else "upload"
            request.name = request.name or _parts(request)[0]["name"]
        elif not found[3]:
            request.kind = "list" if found[2] else "bucket"
        elif request.method == "DELETE":
            request.kind = "delete"
        else:
            request.kind = "download" if request.query.get("alt") == "media" else "describe"

    def answer(self, request):
        with self._lock:
            if request.kind == "part":
                return self._take_part(request)
            if failed := self._precondition(request):
                return failed
            if request.kind == "start":
                return self._start_upload(request)
            if request.kind == "upload":
                resource, data = _parts(request)
                return self._finish(request, resource, data, resource.get("crc32c"))
            reply = self._ask(request.method, request.target, request.body, request.headers)
            if reply.status >= 300:
                return reply
            return self._page(request, reply) if request.kind == "list" else self._encoded(request, reply)

    def _encoded(self, request, reply):
        """GCS sends the stored bytes to a client that accepts gzip, and would inflate them for another."""
        if not (encoding := self._encodings.get((request.bucket, request.name))):
            return reply
        if request.kind == "describe":
            reply.body = json.dumps(json.loads(reply.body) | {"contentEncoding": encoding}).encode()
        elif request.kind == "download":
            assert request.headers["accept-encoding"] == encoding
            reply.headers["content-encoding"] = encoding
        return reply

    def _precondition(self, request):
        wanted = request.query.get("ifGenerationMatch")
        if wanted is None:
            return None
        live = self._ask("GET", _address(request.bucket, request.name))
        if live.status == 404 and request.kind == "download":
            return live
        generation = json.loads(live.body)["generation"] if live.status == 200 else "0"
        return None if generation == wanted else refusal(412, "A precondition did not hold.")

    def _page(self, request, reply):
        items = [
            item
            for item in json.loads(reply.body)["items"]
            if item["name"] > request.query.get("pageToken", "")
        ]
        if "contentEncoding" in request.query.get("fields", "contentEncoding"):
            for item in items:
                if encoding := self._encodings.get((request.bucket, item["name"])):
                    item["contentEncoding"] = encoding
        size = min(self.page_size, int(request.query.get("maxResults", 1000)))
        page = {"items": items[:size], "prefixes": json.loads(reply.body)["prefixes"]}
        if items[size:] and "nextPageToken" in request.query.get("fields", "nextPageToken"):
            page["nextPageToken"] = items[size - 1]["name"]
        return Reply(200, json.dumps(page).encode(), {"content-type": "application/json"})

    def _start_upload(self, request):
        if self._ask("GET", f"/storage/v1/b/{request.bucket}").status == 404:
            return refusal(404, "The specified bucket does not exist.")
        self._uploads.append(_Upload(request))
        location = f"{self.url}/upload/storage/v1/b/{request.bucket}/o?upload_id={len(self._uploads) - 1}"
        return Reply(200, headers={"location": location})

    def _take_part(self, request):
        upload = self._uploads[int(request.query["upload_id"])]
        if upload.outcome:
            return upload.outcome
        first, total = re.fullmatch(
            r"bytes (?:(\d+)-\d+|\*)/(\d+|\*)", request.headers["content-range"]
        ).groups()
        if total == "*" and len(request.body) % (256 << 10):
            return refusal(400, "A part must be a multiple of 256 KiB.")
        upload.data += request.body[len(upload.data) - int(first or 0) :]  # Bytes sent twice are ignored.
        if total == "*" or int(total) > len(upload.data):
            return Reply(308, headers={"range": f"bytes=0-{len(upload.data) - 1}"})
        claimed = request.headers.get("x-goog-hash", "").removeprefix("crc32c=")
        resource, data, upload.data = _parts(upload.start)[0], bytes(upload.data), bytearray()
        upload.outcome = self._precondition(upload.start) or self._finish(
            upload.start, resource, data, claimed
        )
        return upload.outcome

    def _finish(self, request, resource, data, claimed):
        if claimed and claimed != base64.b64encode(google_crc32c.Checksum(data).digest()).decode():
            return refusal(400, "Provided CRC32C doesn't match calculated CRC32C.")
        return self._store(request.bucket, request.name, data, resource.get("metadata"))

    def _store(self, bucket, name, data, metadata=None):
        # The emulator's resumable upload is its one way in that leaves any bytes as they are.
        resource = json.dumps({"name": name, "metadata": metadata or {}}).encode()
        with self._lock:
            target = f"/upload/storage/v1/b/{bucket}/o?uploadType=resumable"
            started = self._ask("POST", target, resource, {"content-type": "application/json"})
            if started.status != 200:
                return started
            return self._ask("PUT", f"{target}&{started.headers['location'].rpartition('&')[2]}", data)

    def _ask(self, method, target, body=b"", headers=None):
        with self._lock:
            connection = http.client.HTTPConnection("127.0.0.1", self._emulator_port)
            connection.request(method, target, body, headers or {})
            with connection.getresponse() as response:
                found = {key.lower(): value for key, value in response.getheaders()}
                return Reply(response.status, response.read(), found)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    gcs: FakeGcs

    def respond(self):
        length = int(self.headers.get("content-length", 0))
        headers = {key.lower(): value for key, value in self.headers.items()}
        request = Request(self.command, self.path, headers, self.rfile.read(length), self.client_address[0])
        if len(request.body) < length:  # The sender was killed.
            self.close_connection = True
            return
        self.gcs.classify(request)
        self.gcs.log.append(request)
        fault = self.gcs.rule(request)
        self.close_connection = self.close_connection or isinstance(fault, str)
        reply = fault if isinstance(fault, Reply) or fault == DROP_REQUEST else self.gcs.answer(request)
        if request.kind != "start":
            request.body = b""  # The log would hold every shard.
        if fault in (DROP_REQUEST, DROP_REPLY):
            return
        self.send_response_only(reply.status)
        for key, value in (reply.headers | {"content-length": len(reply.body)}).items():
            self.send_header(key, value)
        self.end_headers()
        self.wfile.write(reply.body[: len(reply.body) // 2] if fault == CUT_REPLY else reply.body)

    do_GET = do_POST = do_PUT = do_DELETE = respond

    def do_CONNECT(self):
        """As an HTTPS proxy it forwards nothing: it plays Google's storage hosts itself, or refuses."""
        self.gcs.tunnels.append(self.path)
        if not self.gcs.tls or self.path.removesuffix(":443") not in STORAGE_HOSTS:
            self.send_error(403)
            return
        self.send_response_only(200)
        self.end_headers()
        with self.gcs.tls.wrap_socket(self.connection, server_side=True) as tunnel:
            type(self)(tunnel, self.client_address, self.server)
        self.close_connection = True

    def log_message(self, format, *arguments):
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, request, client_address):
        logging.getLogger(__name__).debug("A client went away", exc_info=True)


def serve(handler, host="127.0.0.1"):
    server = _Server((host, 0), handler)
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    return server


def _split(path):
    bucket, _, name = path.removeprefix("gs://").partition("/")
    return bucket, name


def _address(bucket, name):
    return f"/storage/v1/b/{bucket}/o/{quote(name, safe='')}"


def _parts(request):
    """The resource and the bytes of a multipart upload. The start of a resumable one has no bytes."""
    if request.kind == "start":
        return json.loads(request.body), b""
    boundary = b"--" + request.headers["content-type"].partition("boundary=")[2].strip('"').encode()
    resource, data = (part.partition(b"\r\n\r\n")[2][:-2] for part in request.body.split(boundary)[1:3])
    return json.loads(resource), data
