"""The memory that cases take. One that cannot fit is a fault, and those that do not fit together take turns."""

import functools
import os
import resource
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from voxelbeam.errors import BadFile

T = TypeVar("T")
FEWER_AT_ONCE = "Run again with fewer --workers, or on a cluster with fewer slots on each machine."
_PROGRAM_BYTES = 256 << 20  # Python, Beam and the slabs that are worked on.
_SMALL_BYTES = 1 << 20
_CGROUPS = Path("/sys/fs/cgroup")

_turn = threading.Condition()
_held: dict[int, int] = {}
"""The bytes that each thread's case takes."""


@functools.cache
def memory_limit() -> int:
    """The bytes that this process may use at most, whatever else runs on the machine."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *_container_limits()]
    limits += [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    return min(limit for limit in limits if limit > 0)


class TooLarge(BadFile):
    """A case does not fit in memory. `was_refused` says that it seemed to, until taking the memory failed."""

    def __init__(self, path: str, needed: int, was_refused: bool = False) -> None:
        size, limit = _gigabytes(needed + _PROGRAM_BYTES), _gigabytes(memory_limit())
        outcome = f"that was not to be had within {limit}" if was_refused else f"a worker may use {limit}"
        remedy = "Build on a machine with more memory, or cut the scan into parts."
        super().__init__(path, f"The case needs about {size} of memory, and {outcome}.", remedy)
        self.was_refused = was_refused


@contextmanager
def reserved(path: str, needed: int, alone: bool = False) -> Iterator[None]:
    """Wait until other threads' cases leave room for this one, and hold that room.

    Args:
        path: The file to blame with `TooLarge`, if the case cannot fit or memory runs out within the block.
        needed: The bytes that the case takes at its peak.
        alone: Whether to wait for all the room there is.
    """
    room, thread = memory_limit() - _PROGRAM_BYTES, threading.get_ident()
    takes_turns = alone or needed >= _SMALL_BYTES
    if takes_turns:
        if needed > room:
            raise TooLarge(path, needed)
        share = room if alone else needed
        with _turn:
            _held.pop(thread, None)
            _turn.wait_for(lambda: sum(_held.values()) + share <= room)
            _held[thread] = share
    try:
        yield
    except MemoryError:
        raise TooLarge(path, needed, was_refused=True) from None
    finally:
        if takes_turns:
            with _turn:
                _held.pop(thread, None)
                _turn.notify_all()


def alone_if_refused(attempt: Callable[[bool], T]) -> T:
    """`attempt(alone)`. Other threads' cases may be in the way of a first try, which is no fault of this one."""
    try:
        return attempt(False)
    except TooLarge as error:
        if not error.was_refused:
            raise
    return attempt(True)


def _container_limits() -> Iterator[int]:
    """Those of this process's control group and its ancestors, as Docker, Kubernetes and Slurm set them."""
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if controllers not in ("", "memory"):
                continue
            name = "memory.limit_in_bytes" if controllers else "memory.max"
            relative = Path(group.lstrip("/"))
            for folder in (relative, *relative.parents):
                with suppress(OSError, ValueError):  # No such file, or "max".
                    yield int((_CGROUPS / controllers / folder / name).read_text())


def _gigabytes(size: int) -> str:
    return f"{size / 1e9:,.1f} GB"
