"""A side channel from workers to the driver, since Beam's metrics arrive only at the end.

The channel is a folder. Each process has a file there for each kind of event, whose size is its count: so
no two processes write to one file, and one listing gives every count. The driver deletes a local folder to
make the workers stop.
"""

import enum
import os
import socket
import threading
import time
from collections import Counter
from contextlib import suppress

from voxelbeam import storage
from voxelbeam.errors import StorageError, VoxelbeamError

_UPLOAD_SECONDS = 5.0  # GCS takes one write a second to an object.
_lock = threading.Lock()
_counts: Counter[str] = Counter()
_uploaded_at: dict[str, float] = {}


class Tick(enum.StrEnum):
    SURVEYED = "surveyed"
    FAULTY = "faulty"
    WRITTEN = "written"


def tick(channel: str | None, event: Tick) -> None:
    """Count one `event` in the folder `channel`, if there is one."""
    if channel is None:
        return
    path = storage.join(channel, f"{socket.gethostname()}-{os.getpid()}.{event}")
    if storage.is_remote(channel):
        _upload(path)
    else:
        _append(path)


def read_ticks(channel: str) -> Counter[str]:
    """The count of each `Tick` so far, over all workers. Work that is tried again is counted again."""
    counts: Counter[str] = Counter()
    for entry in storage.walk(channel):
        counts[entry.path.rpartition(".")[2]] += entry.size
    return counts


def _append(path: str) -> None:
    try:
        with open(path, "ab", buffering=0) as file:
            file.write(b".")
    except FileNotFoundError:
        raise VoxelbeamError("The build was stopped.") from None
    except OSError:
        pass  # A full disk is better reported by the shard that it stops.


def _upload(path: str) -> None:
    with _lock:
        _counts[path] += 1
        count, now = _counts[path], time.monotonic()
        if path in _uploaded_at and now < _uploaded_at[path] + _UPLOAD_SECONDS:
            return
        _uploaded_at[path] = now
    with suppress(StorageError):
        storage.write(path, bytes(count))
