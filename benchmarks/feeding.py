"""What the loader benchmarks share: each pipeline is timed in a process of its own, under one allocator."""

import multiprocessing
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from typing import Any

import psutil

# glibc reads these when a process starts. `tuned` is what docs/loaders.md recommends.
ALLOCATORS = {
    "default": "",
    "tuned": "glibc.malloc.arena_max=1:glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=8000000000",
}


@dataclass(frozen=True)
class Measurement:
    per_second: float
    per_core_second: float
    peak_bytes: int
    """What the pipeline adds to the process, without the page cache that it maps."""


def in_own_process(allocator: str, function: Callable[..., Measurement], *arguments: Any) -> Measurement:
    os.environ["GLIBC_TUNABLES"] = ALLOCATORS.get(allocator, allocator)
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def measure(
    dataset: Any, *, batch_size: int, epoch_steps: int, seconds: float, warm_epochs: int = 1
) -> Measurement:
    """Whole epochs after the warm-up, so that no work done ahead into a buffer is counted as free."""
    process, done = psutil.Process(), threading.Event()

    def own_bytes() -> int:
        memory = process.memory_info()
        return memory.rss - getattr(memory, "shared", 0)

    resident = [own_bytes()]

    def watch() -> None:
        while not done.wait(0.02):
            resident.append(own_bytes())

    threading.Thread(target=watch, daemon=True).start()
    batches = iter(dataset)

    def epoch() -> int:
        for _ in range(epoch_steps):
            next(batches)
        return epoch_steps * batch_size

    for _ in range(warm_epochs):
        epoch()
    count, started, used = 0, time.perf_counter(), time.process_time()
    while time.perf_counter() - started < seconds:
        count += epoch()
    wall, cores = time.perf_counter() - started, time.process_time() - used
    done.set()
    return Measurement(count / wall, count / cores, max(resident) - resident[0])
