"""Reading a series' many small files from a bucket, where each request is mostly waiting."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from voxelbeam import storage
from voxelbeam.storage import Entry

T = TypeVar("T")
_REQUESTS = 8


def in_order(read: Callable[[Entry], T], files: Sequence[Entry]) -> Iterator[T]:
    """`read` of each of the `files`. For a bucket a few run ahead, so memory holds only those."""
    if len(files) < 2 or not storage.is_remote(files[0].path):
        yield from map(read, files)
        return
    with ThreadPoolExecutor(_REQUESTS) as pool:
        pending: deque[Future[T]] = deque()
        for file in files:
            pending.append(pool.submit(read, file))
            if len(pending) > _REQUESTS:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
