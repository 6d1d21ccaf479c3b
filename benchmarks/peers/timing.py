"""Timing a tool's patches. The tool is imported once, and each run is a fresh fork of that process."""

import json
import math
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from multiprocessing.connection import Connection
from typing import Any

import psutil

PATCH, BATCH_SIZE = (128, 128, 128), 2
ANSWER = "timed: "
_FORKED = multiprocessing.get_context("fork")


@dataclass(frozen=True)
class Request:
    loader: str
    source: str
    prepared: str
    """The folder that this tool made of `source`."""
    augment: str
    """Empty, `flip and intensity`, or `nnunet`."""
    each: int
    """Patches for each volume that is read."""
    warm_up: int
    """Patches before the timing starts. Over the first ones, heaps and buffers still grow."""
    seconds: float
    epoch: int = 1
    """Patches are counted in whole rounds of this many, for a loader whose buffer fills and empties in each."""
    copies: int = 1
    """Processes that run the loader side by side, for one that has no workers of its own."""
    pause: float = 0
    """Seconds that the consumer waits after the warm-up, in which every buffer fills."""


@dataclass(frozen=True)
class Timing:
    per_second: float
    per_core_second: float
    added_bytes: int
    """The peak of the memory that is not the page cache, above what the imports take. Without any workers'."""
    first_batch: float
    """Seconds from the loader's call."""
    started: float
    stopped: float
    """By `time.monotonic`, which all processes share."""


Loader = Callable[[Request], tuple[Iterable[Any], int]]
"""Gives endless batches, and their size."""


def serve(**loaders: Loader) -> None:
    """Answer each line of the standard input, which is a `Request`, with its `Timing`."""
    for line in sys.stdin:
        print(ANSWER + json.dumps(asdict(_run(loaders, Request(**json.loads(line))))), flush=True)


def _run(loaders: Mapping[str, Loader], request: Request) -> Timing:
    together, runs = _FORKED.Barrier(request.copies), []
    try:
        for _ in range(request.copies):
            ours, theirs = _FORKED.Pipe()
            process = _FORKED.Process(target=_time, args=[loaders[request.loader], request, together, theirs])
            process.start()
            theirs.close()
            runs.append((process, ours))
        timings = [pipe.recv() for _, pipe in runs]
    finally:
        for process, _ in runs:  # The loaders are endless, and so are their workers.
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.join()
    return Timing(
        sum(timing.per_second for timing in timings),
        sum(timing.per_core_second for timing in timings) / len(timings),
        sum(timing.added_bytes for timing in timings),
        max(timing.first_batch for timing in timings),
        min(timing.started for timing in timings),
        max(timing.stopped for timing in timings),
    )


def _time(loader: Loader, request: Request, together: Any, pipe: Connection) -> None:
    os.setpgid(0, 0)
    process = psutil.Process()
    private = [_private_bytes(process)]

    def watch() -> None:
        while True:
            private.append(_private_bytes(process))
            time.sleep(0.05)

    threading.Thread(target=watch, daemon=True).start()
    called = time.monotonic()
    endless, size = loader(request)
    batches = iter(endless)
    next(batches)
    first_batch = time.monotonic() - called
    steps = math.ceil(request.epoch / size)
    for _ in range(steps * math.ceil(request.warm_up / (steps * size)) - 1):
        next(batches)
    time.sleep(request.pause)
    together.wait()
    count, used, started = 0, _core_seconds(process), time.monotonic()
    while (elapsed := time.monotonic() - started) < request.seconds:
        for _ in range(steps):
            next(batches)
        count += steps * size
    rates, added = (count / elapsed, count / (_core_seconds(process) - used)), max(private) - private[0]
    pipe.send(Timing(*rates, added, first_batch, started, started + elapsed))
    signal.pause()


def _private_bytes(process: psutil.Process) -> int:
    memory = process.memory_info()
    return memory.rss - memory.shared


def _core_seconds(process: psutil.Process) -> float:
    return sum(sum(member.cpu_times()[:2]) for member in [process, *process.children(recursive=True)])
