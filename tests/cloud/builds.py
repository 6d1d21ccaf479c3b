"""Tiny synthetic cases, and ways to look at and to disturb a build."""

import json
import multiprocessing
import os
import signal
import sys
from collections import Counter
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from unittest import mock

import google_crc32c
import nibabel
import numpy as np
import pytest

from voxelbeam import storage
from voxelbeam.pipelines import build


def write_cases(folder, count, first=0, seed=0):
    """BraTS-named, with voxels that follow from the case's number and the seed."""
    for number in range(first, first + count):
        random, name = np.random.default_rng([number, seed]), f"case{number:02}"
        (folder / name).mkdir(parents=True, exist_ok=True)
        for kind in ("flair", "t1", "t1ce", "t2", "seg"):
            voxels = random.integers(0, 3 if kind == "seg" else 999, (8, 9, 10), np.int16)
            nibabel.save(nibabel.Nifti1Image(voxels, np.eye(4)), folder / name / f"{name}_{kind}.nii.gz")
    return folder


class Disk:
    """A folder, behind the methods that `FakeGcs` has for a bucket."""

    def get(self, path):
        try:
            with open(path, "rb") as file:
                return file.read()
        except FileNotFoundError:
            return None

    def put(self, path, data):
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, "wb") as file:
            file.write(data)

    def remove(self, path):
        os.unlink(path)

    def names(self, path):
        return sorted(
            os.path.relpath(f"{at}/{name}", path) for at, _, names in os.walk(path) for name in names
        )


def on(*cases):
    """Parametrise by a store and a `stage`, as in `on(("gcs", "listed"))`."""
    return pytest.mark.parametrize(("store", "stage"), cases, indirect=["store"])


def put_all(store, out, found):
    for name, data in found.items():
        store.put(f"{out}/{name}", data)


def files(store, out):
    return {name: store.get(f"{out}/{name}") for name in store.names(out)}


def dataset(store, out):
    """The manifest and each file that it names, after checking them against it. None if there is none."""
    document = store.get(f"{out}/manifest.json")
    if document is None:
        return None
    manifest = json.loads(document)
    found = {"manifest.json": document, manifest["cases"]: store.get(f"{out}/{manifest['cases']}")}
    assert found[manifest["cases"]].count(b"\n") == sum(
        split["cases"] for split in manifest["splits"].values()
    )
    for shard in (shard for split in manifest["splits"].values() for shard in split["shards"]):
        data = found[shard["path"]] = store.get(f"{out}/{shard['path']}")
        assert data is not None, f"{shard['path']} is missing"
        assert (len(data), google_crc32c.value(data)) == (shard["bytes"], shard["crc32c"])
    return found


def shards(found):
    """Without the folder's name, which depends on where the sources lie."""
    return {name.rpartition("/")[2]: data for name, data in found.items() if name.endswith(".tfrecord")}


@contextmanager
def counted_reads():
    """How often each case's FLAIR is opened: once by each pass."""
    opened, real = [], storage.open

    def counting(file):
        name = os.path.basename(getattr(file, "path", file))
        if name.endswith("_flair.nii.gz"):
            opened.append(name.removesuffix("_flair.nii.gz"))
        return real(file)

    counts = Counter()
    with mock.patch.object(storage, "open", counting):
        yield counts
    counts.update(opened)


@dataclass(frozen=True)
class Moment:
    """A call of a storage operation on a path that holds `part`. `when` is before, during or after."""

    when: str
    operation: str
    part: str
    count: int = 1


@contextmanager
def at(moment, action):
    """Do `action` at that moment of a build in this process."""
    real, calls = getattr(storage, moment.operation), []

    def halfway(items):
        items = [bytes(item) if isinstance(item, memoryview) else item for item in items]
        yield from items[: len(items) // 2]
        action()
        yield from items[len(items) // 2 :]

    def disturbed(path, *arguments):
        if moment.operation == "delete":
            arguments = (sorted(arguments[0]),)
        paths = arguments[0] if moment.operation == "delete" else [path]
        if not any(moment.part in path for path in paths):
            return real(path, *arguments)
        calls.append(token := object())
        if calls.index(token) + 1 != moment.count:
            return real(path, *arguments)
        if moment.when == "during" and moment.operation == "create":
            return real(path, halfway(*arguments))
        if moment.when == "during":
            real(path, paths[: len(paths) // 2])
        if moment.when != "after":
            action()
        result = real(path, *arguments)
        if moment.when == "after":
            action()
        return result

    with mock.patch.object(storage, moment.operation, disturbed):
        yield
    assert len(calls) >= moment.count, f"the build never came to {moment}"


_PROCESSES = multiprocessing.get_context("forkserver")
barrier = _PROCESSES.Barrier


def _preloaded():
    """Children come from a server that has made their imports, which saves each of them two seconds."""
    rooms = ("voxelbeam.pipelines", "voxelbeam.sources", "voxelbeam.storage", "voxelbeam.transforms")
    return [
        "tests.conftest",  # For its setting of the garbage collector.
        "voxelbeam.pipelines.runners",
        "voxelbeam.storage.gcs",
        __name__,
        *(name for name in list(sys.modules) if name.startswith(rooms)),  # A build imports some as it goes.
    ]


class Child:
    """A build in another process. At `moment` it is killed, or waits at the barrier `meeting`."""

    def __init__(self, *arguments, moment=None, meeting=None, **options):
        _PROCESSES.set_forkserver_preload(_preloaded())
        self._answers, sender = _PROCESSES.Pipe(duplex=False)
        given = (sender, dict(os.environ), moment, meeting, arguments, options)
        self._process = _PROCESSES.Process(target=_build, args=given, daemon=True)
        self._process.start()
        sender.close()

    def outcome(self):
        """One of: built, killed, or the text of its error."""
        self._process.join(120)
        return "killed" if self._process.exitcode == -signal.SIGKILL else self._answers.recv()


def _build(answers, environment, moment, meeting, arguments, options):
    os.environ.clear()
    os.environ.update(environment)
    action = (lambda: meeting.wait(60)) if meeting else (lambda: os.kill(os.getpid(), signal.SIGKILL))
    try:
        with at(moment, action) if moment else nullcontext():
            build(*arguments, **options)
        answers.send("built")
    except Exception as error:
        answers.send(f"{type(error).__name__}: {error}")
