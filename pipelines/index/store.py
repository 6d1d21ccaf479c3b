"""The folder in which an index is kept, so that no header is read twice.

headers/DIGEST.gz   a batch: a line that lists its files, then a line for each header
series.gz           what the last job made of them, a line for each series
.job-XXXX/          a running job's own files
"""

import functools
import gzip
import io
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import xxhash
from pydantic import TypeAdapter

from voxelbeam import storage
from voxelbeam.storage import Entry
from voxelbeam.transforms.formats.dicom.header import Header
from voxelbeam.transforms.formats.dicom.series import Series

FILES, HEADER, SERIES = TypeAdapter(list[Entry]), TypeAdapter(Header), TypeAdapter(Series)
_VERSION = 3  # Raise it when headers are read or sorted otherwise: what is kept then counts for nothing.
_DAMAGE = (ValueError, EOFError, gzip.BadGzipFile, zlib.error)


@dataclass(frozen=True)
class Store:
    folder: str

    @functools.cached_property
    def batches(self) -> list[Entry]:
        return sorted(storage.walk(self._path("headers"), _is_hidden), key=lambda entry: entry.path)

    def keep_batch(self, files: Sequence[Entry], headers: Sequence[bytes]) -> None:
        listed = FILES.dump_json(list(files))
        write_packed(self._path(f"headers/{xxhash.xxh3_128_hexdigest(listed)}.gz"), [listed, *headers])

    def series(self) -> list[Series]:
        """What the last job found, or nothing if that is missing or damaged."""
        entry = storage.stat(self._path("series.gz"))
        try:
            return [SERIES.validate_json(line) for line in read_packed(entry)] if entry else []
        except _DAMAGE:
            return []

    def keep_series(self, lines: Iterable[bytes]) -> None:
        write_packed(self._path("series.gz"), lines)

    def _path(self, name: str) -> str:
        return storage.join(self.folder, f"v{_VERSION}", name)


def files_of_batch(batch: Entry) -> list[Entry]:
    """The files whose headers a batch holds, or none if it is damaged."""
    try:
        with gzip.open(io.BytesIO(storage.read(batch))) as lines:
            files = FILES.validate_json(lines.readline())
            lines.read()  # To its checksum.
            return files
    except _DAMAGE:
        return []


def write_packed(path: str, lines: Iterable[bytes]) -> None:
    storage.write(path, gzip.compress(b"\n".join(lines), compresslevel=1, mtime=0))


def read_packed(file: str | Entry) -> list[bytes]:
    return gzip.decompress(storage.read(file)).splitlines()


def _is_hidden(name: str) -> bool:
    return name.startswith(".")
