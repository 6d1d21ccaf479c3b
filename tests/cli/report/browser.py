"""Headless Chromium, driven through its DevTools pipe, with a record of all that a page asks for or logs."""

import itertools
import json
import os
import select
import shutil
import subprocess
from dataclasses import dataclass

import pytest

_FLAGS = [
    "--headless",
    "--remote-debugging-pipe",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND",
]
_COMPLAINTS = ("Log.entryAdded", "Runtime.consoleAPICalled", "Runtime.exceptionThrown")
_PATIENCE_SECONDS = 120


@dataclass
class Visit:
    requests: list
    """All but the page itself and its data URLs."""
    complaints: list
    dialogs: list


def find_chromium():
    found = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("there is no chromium on PATH")
    return found


class Browser:
    def __init__(self, profile):
        flags = [*_FLAGS, f"--user-data-dir={profile}", *["--no-sandbox"] * (os.geteuid() == 0)]
        # Chromium reads commands from descriptor 3, and answers on 4.
        command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >&2', "sh", find_chromium(), *flags]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
        self._numbers, self._unread, self._events, self._session = itertools.count(), b"", [], {}
        target = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", flatten=True, **target)
        for domain in ("Page", "Network", "Log", "Runtime"):
            self.call(f"{domain}.enable")

    def visit(self, path):
        self._events.clear()
        self.call("Page.navigate", url=path.as_uri())
        while not self._seen("Page.loadEventFired"):
            self._receive()
        self.evaluate("new Promise(done => setTimeout(done))")
        urls = [event["request"]["url"] for event in self._seen("Network.requestWillBeSent")]
        return Visit(
            [url for url in urls if url != path.as_uri() and not url.startswith("data:")],
            self._seen(*_COMPLAINTS),
            self._seen("Page.javascriptDialogOpening"),
        )

    def evaluate(self, script):
        answer = self.call("Runtime.evaluate", expression=script, returnByValue=True, awaitPromise=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def call(self, method, **params):
        number = self._send(method, params)
        while (message := self._receive()).get("id") != number:
            pass
        assert "error" not in message, message
        return message["result"]

    def close(self):
        self._process.stdin.close()  # Chromium leaves when its pipe does.
        try:
            self._process.wait(_PATIENCE_SECONDS)
        finally:
            self._process.kill()
            self._process.stdout.close()

    def _send(self, method, params):
        message = {"id": next(self._numbers), "method": method, "params": params, **self._session}
        self._process.stdin.write(json.dumps(message).encode() + b"\0")
        return message["id"]

    def _receive(self):
        while b"\0" not in self._unread:
            ready, _, _ = select.select([self._process.stdout], [], [], _PATIENCE_SECONDS)
            data = ready and self._process.stdout.read(1 << 20)
            assert data, "Chromium has stopped answering"
            self._unread += data
        text, _, self._unread = self._unread.partition(b"\0")
        self._events.append(message := json.loads(text))
        if message.get("method") == "Page.javascriptDialogOpening":
            self._send("Page.handleJavaScriptDialog", {"accept": True})
        return message

    def _seen(self, *methods):
        return [event["params"] for event in self._events if event.get("method") in methods]
