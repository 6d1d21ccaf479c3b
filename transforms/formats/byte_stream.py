"""A file's bytes, inflated on the way straight into arrays, so that no more is inflated than was asked for."""

import bz2
import io
from collections.abc import Container, Iterator
from contextlib import contextmanager
from math import prod
from typing import Any, BinaryIO, Literal

import numpy as np
from isal import igzip, isal_zlib

from voxelbeam.errors import BadFile
from voxelbeam.geometry import Shape
from voxelbeam.transforms.formats.scan import FETCH_AGAIN, decoding
from voxelbeam.transforms.voxels.arrays import Array

Compression = Literal["none", "gzip", "zlib", "bzip2"]
MOST_RATIO: dict[Compression, int] = {"none": 1, "gzip": 1032, "zlib": 1032, "bzip2": 1 << 21}
"""How many bytes each method can make of one."""
_MOST_TRAILING_BYTES = 1 << 20
_PIECE_BYTES = 1 << 19
_TRUNCATED = "It is truncated: it ends before its last voxel."


class ByteStream:
    """Reads on from where `raw` stands. `kind` names the format in messages."""

    def __init__(self, raw: BinaryIO, path: str, kind: str, compression: Compression) -> None:
        self._path, self._kind, self._compression = path, kind, compression
        self._stream: Any = raw
        if compression == "gzip":
            self._stream = igzip.IGzipFile(fileobj=raw, mode="rb")
        elif compression == "zlib":
            self._stream = io.BufferedReader(_ZlibReader(raw))
        elif compression == "bzip2":
            self._stream = bz2.BZ2File(raw)

    def read(self, size: int) -> bytes:
        with self._inflating():
            return bytes(self._stream.read(size))

    def skip(self, size: int) -> int:
        """Returns how many bytes there were."""
        skipped = 0
        while skipped < size and (piece := self.read(min(size - skipped, _PIECE_BYTES))):
            skipped += len(piece)
        return skipped

    def pass_over(self, size: int) -> None:
        """Skip bytes that must be there."""
        if self.skip(size) < size:
            raise BadFile(self._path, _TRUNCATED, FETCH_AGAIN)

    def volumes(
        self, count: int, shape: Shape, dtype: np.dtype[Any], wanted: Container[int]
    ) -> Iterator[tuple[int, Array]]:
        """The `wanted` ones of `count` volumes that follow each other, with their places."""
        for index in range(count):
            if index in wanted:
                yield index, self.fill(np.empty(shape, dtype))
            else:
                self.pass_over(prod(shape) * dtype.itemsize)

    def fill(self, voxels: Array) -> Array:
        """Read into the contiguous `voxels`, and return the same memory in this machine's byte order."""
        target = voxels.reshape(-1).view(np.uint8)
        with self._inflating():
            pieces = (target[at : at + _PIECE_BYTES] for at in range(0, target.size, _PIECE_BYTES))
            filled = sum(
                map(self._stream.readinto if self._compression == "none" else self._inflate_into, pieces)
            )
        if filled < voxels.nbytes:
            raise BadFile(self._path, _TRUNCATED, FETCH_AGAIN)
        if voxels.dtype.isnative:
            return voxels
        return voxels.byteswap(inplace=True).view(voxels.dtype.newbyteorder("="))

    def finish(self, most_trailing: int = _MOST_TRAILING_BYTES) -> None:
        """Read on to the checksum, which stands at the very end."""
        if self._compression != "none" and self.read(1) and len(self.read(most_trailing)) == most_trailing:
            excess = "far more" if most_trailing else "more"
            raise BadFile(self._path, f"It inflates to {excess} than its header describes.", FETCH_AGAIN)

    def _inflate_into(self, piece: Array) -> int:
        """The stream's own `readinto` copies from a buffer too, but holds the GIL while it does."""
        data = np.frombuffer(self._stream.read(piece.size), np.uint8)
        piece[: data.size] = data
        return data.size

    @contextmanager
    def _inflating(self) -> Iterator[None]:
        with decoding(self._path, self._kind):
            try:
                yield
            except EOFError:
                raise BadFile(
                    self._path, f"Its {self._compression} data is truncated.", FETCH_AGAIN
                ) from None
            except (igzip.BadGzipFile, isal_zlib.error) as error:
                cause = f"Its {self._compression} data is damaged: {error}."
                raise BadFile(self._path, cause, FETCH_AGAIN) from None


def little_endian(voxels: Array) -> memoryview:
    return np.ascontiguousarray(voxels, voxels.dtype.newbyteorder("<")).reshape(-1).view(np.uint8).data


class _ZlibReader(io.RawIOBase):
    def __init__(self, raw: BinaryIO) -> None:
        start = raw.tell()
        is_gzip = raw.read(2) == b"\x1f\x8b"  # MetaImage's own library takes either wrapper.
        raw.seek(start)
        self._raw = raw
        self._inflater = isal_zlib.decompressobj(isal_zlib.MAX_WBITS + 16 * is_gzip)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        target = memoryview(buffer).cast("B")
        while not self._inflater.eof:
            packed = self._inflater.unconsumed_tail or self._raw.read(_PIECE_BYTES // 8)
            if data := self._inflater.decompress(packed, len(target)):
                target[: len(data)] = data
                return len(data)
            if not packed and not self._inflater.eof:
                raise EOFError
        return 0
