"""File objects over what an object store offers: reads of a range, and uploads that pull their bytes."""

import io
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

from voxelbeam.storage.backend import Buffer

FIRST_WINDOW = 256 << 10  # Any header, and the whole of a small file.
LARGEST_WINDOW = 8 << 20
_GROWTH = 16
_WINDOWS_KEPT = 3  # HDF5 goes to and fro between its index and its chunks.


class RangeReader(io.RawIOBase):
    """Reads through `fetch(start, stop)`: little after a jump, and more while the reader moves forward.

    The client's own reader has one window: 40 MiB for a header, or at 256 KiB 50 requests where this makes 3.
    """

    def __init__(self, name: str, size: int, fetch: Callable[[int, int], bytes]) -> None:
        self.name = name
        self._size = size
        self._fetch = fetch
        self._position = 0
        self._windows: deque[tuple[int, bytes]] = deque(maxlen=_WINDOWS_KEPT)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self._size)[whence]
        if position < 0:
            raise ValueError(f"negative seek position {position}")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        target = memoryview(buffer).cast("B")
        if self._position >= self._size or not target:
            return 0
        start, data = self._window(len(target))
        part = memoryview(data)[self._position - start :][: len(target)]
        target[: len(part)] = part
        self._position += len(part)
        return len(part)

    def readall(self) -> bytes:
        start, self._position = self._position, max(self._position, self._size)
        return self._fetch(start, self._size) if start < self._size else b""

    def close(self) -> None:
        self._windows.clear()
        super().close()

    def _window(self, wanted: int) -> tuple[int, bytes]:
        """A window that holds the current position, which then counts as the latest used."""
        length = max(wanted, FIRST_WINDOW)
        for index, (start, data) in enumerate(self._windows):
            if start <= self._position < start + len(data):
                del self._windows[index]
                break
            if start <= self._position < start + 2 * len(data):
                length = max(length, _GROWTH * len(data))
        else:
            start = self._position
            data = self._fetch(start, min(start + min(length, LARGEST_WINDOW), self._size))
        self._windows.append((start, data))
        return start, data


class ChunkStream:
    """An iterator of chunks as a file to upload. `failure` keeps what the iterator raised."""

    def __init__(self, chunks: Iterable[Buffer]) -> None:
        self.failure: Exception | None = None
        self._chunks = iter(chunks)
        self._rest = memoryview(b"")
        self._ahead = b""
        self._position = 0

    def size_within(self, limit: int) -> int | None:
        """Look ahead, before any read: the whole size, if it is less than `limit`."""
        self._ahead = self._pull(limit)
        return len(self._ahead) if len(self._ahead) < limit else None

    def tell(self) -> int:
        return self._position

    def read(self, size: int) -> bytes:
        data, self._ahead = self._ahead[:size], self._ahead[size:]
        data += self._pull(size - len(data))
        self._position += len(data)
        return data

    def exhaust(self) -> None:
        deque(self._chunks, maxlen=0)

    def _pull(self, size: int) -> bytes:
        gathered = io.BytesIO()
        try:
            while gathered.tell() < size:
                if not self._rest:
                    chunk = next(self._chunks, None)
                    if chunk is None:
                        break
                    self._rest = memoryview(chunk).cast("B") if len(chunk) else self._rest
                self._rest = self._rest[gathered.write(self._rest[: size - gathered.tell()]) :]
        except Exception as error:
            self.failure = error
            raise
        return gathered.getvalue()
