"""Objects stored with `Content-Encoding: gzip`, as `gcloud storage cp --gzip-local-all` leaves them.

GCS can inflate them itself, but then ignores ranges and sends no checksum. So they are inflated here.
"""

import gzip
import io
import tempfile
import zlib
from collections.abc import Callable

from voxelbeam.errors import StorageError
from voxelbeam.storage.streams import RangeReader

Fetch = Callable[[int, int], bytes]
_MAGIC = b"\x1f\x8b"
_HEAD_BYTES = 4 << 10
_CHUNK_BYTES = 1 << 20
_BYTES_IN_MEMORY = 32 << 20


def plain_size(path: str, stored_size: int, fetch: Fetch) -> int | None:
    """The object's size once inflated, or None if its stored bytes are the file that its name promises."""
    head = fetch(0, min(stored_size, _HEAD_BYTES)) if stored_size else b""
    if not head.startswith(_MAGIC):
        return None
    if path.lower().endswith(".gz"):  # A .nii.gz may be compressed once more, or only labelled so.
        try:
            if zlib.decompressobj(wbits=31).decompress(head, len(_MAGIC)) != _MAGIC:
                return None
        except zlib.error:
            return None
    trailer = head[-4:] if len(head) == stored_size else fetch(stored_size - 4, stored_size)
    return int.from_bytes(trailer, "little")


class InflatingReader(RangeReader):
    """Inflates as far as is read, and keeps the result, so that a seek backwards downloads nothing."""

    def __init__(self, name: str, size: int, stored: RangeReader) -> None:
        super().__init__(name, size, self._inflate)
        self._stream = gzip.GzipFile(fileobj=io.BufferedReader(stored))
        self._plain = tempfile.SpooledTemporaryFile(_BYTES_IN_MEMORY)  # noqa: SIM115

    def close(self) -> None:
        self._plain.close()
        super().close()

    def _inflate(self, start: int, stop: int) -> bytes:
        wanted = stop + 1 if stop == self._size else stop  # Reading past the end checks the CRC and the size.
        length = self._plain.seek(0, io.SEEK_END)
        try:
            while length < wanted and (chunk := self._stream.read(min(wanted - length, _CHUNK_BYTES))):
                length += self._plain.write(chunk)
        except (OSError, EOFError, zlib.error) as error:
            raise self._unreadable(f"it cannot be inflated ({error})") from error
        if not stop <= length <= self._size:
            raise self._unreadable("in several parts or beyond 4 GiB, so that its size is unknown")
        self._plain.seek(start)
        return self._plain.read(stop - start)

    def _unreadable(self, cause: str) -> StorageError:
        return StorageError(
            f"Cannot read {self.name}: It is stored with Content-Encoding: gzip, but {cause}. "
            "Upload it again without that encoding."
        )
