"""Working on several things at once, in one process."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from typing import TypeVar

S = TypeVar("S")
T = TypeVar("T")
HEADERS_AT_ONCE = 16


def usable_cores() -> int:
    return (len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()) or 1


def in_order(work: Callable[[S], T], items: Iterable[S], threads: int, ahead: int = 0) -> Iterator[T]:
    """`map`, on so many `threads`, in the caller's context.

    To spare memory, only two items wait for each thread, and `ahead` more.
    """
    if threads < 2 and not ahead:
        yield from map(work, items)
        return
    pool = ThreadPoolExecutor(threads)  # One for each call, since threads do not survive a fork.
    pending: deque[Future[T]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(copy_context().run, work, item))
            if len(pending) >= 2 * threads + ahead:  # So that one slow item leaves no thread idle.
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
