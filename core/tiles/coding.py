"""One tile's voxels as bytes: differences along D, in planes of signed bytes, compressed, in a numbered frame."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np
import zstandard
from numpy.typing import NDArray

from voxelbeam.geometry import Shape
from voxelbeam.records import FOOTER_BYTES, HEADER_BYTES, Payload, framed, unframed
from voxelbeam.storage import Buffer

NUMBER_BYTES = 8
FRAME_OVERHEAD = HEADER_BYTES + NUMBER_BYTES + FOOTER_BYTES


def numbered_frame(number: int, content: Buffer) -> bytes:
    """A TFRecord frame, whose checksum shows damage, and whose number shows that it is the one that was sought."""
    chunks = [number.to_bytes(NUMBER_BYTES, "little"), content]
    return b"".join(framed(Payload(NUMBER_BYTES + len(content), chunks)))


def frame_content(frame: Buffer, number: int) -> memoryview:
    """ValueError if the frame is damaged, or has another number."""
    payload = unframed(frame)
    if int.from_bytes(payload[:NUMBER_BYTES], "little") != number:
        raise ValueError("it does not hold the tiles that cases.jsonl lists")
    return payload[NUMBER_BYTES:]


def blank_tile(size: int) -> tuple[bytes, bytes]:
    """A compressed tile of so many bytes of zeros, and the header that every tile of that size begins with."""
    tile = _compressor().compress(bytes(size))
    return tile, tile[: zstandard.frame_header_size(tile)]


def _compressor() -> zstandard.ZstdCompressor:
    # Short matches in noise save up to a tenth of the size, and take nearly half of the time to read.
    # The window holds the largest tile, so that tiles of one size all have the same header.
    settings = zstandard.ZstdCompressionParameters.from_level(
        1, source_size=1 << 17, window_log=19, min_match=7, hash_log=10, write_content_size=True
    )
    return zstandard.ZstdCompressor(compression_params=settings)


class TileEncoder:
    """For one thread."""

    def __init__(self, tile: Shape) -> None:
        self._tile = tile
        self._compressor = _compressor()

    def __call__(self, voxels: NDArray[Any]) -> bytes:
        """Voxels that are too few for a tile are filled up with zeros. A tile of zeros takes no bytes."""
        words = np.zeros(self._tile, f"u{voxels.itemsize}")
        words[tuple(map(slice, voxels.shape))] = voxels.view(words.dtype)
        if not words.max():
            return b""
        rest = np.empty_like(words)
        rest[0] = words[0]
        np.subtract(words[1:], words[:-1], out=rest[1:])
        # With signed digits a small difference of either sign leaves the higher planes at zero.
        planes = np.empty((words.itemsize, *self._tile), np.uint8)
        planes[0] = rest
        for plane in planes[1:]:
            rest += 0x80
            rest >>= 8
            plane[...] = rest
        return self._compressor.compress(planes.data)


class TileDecoder:
    """For one thread."""

    def __init__(self, tile: Shape) -> None:
        self._tile = tile
        self._decompressor = zstandard.ZstdDecompressor()

    def column(self, tiles: Sequence[Buffer], dtype: str, rows: slice, columns: slice) -> NDArray[Any]:
        """These rows and columns of tiles that follow each other along D. ValueError if one is no such tile."""
        width = np.dtype(dtype).itemsize
        planes = np.empty((len(tiles), width, *self._tile), np.int8)
        for tile, own in zip(tiles, planes, strict=True):
            self._inflate(tile, own)
        digits = planes[..., rows, columns]
        words = digits[:, -1].astype(f"i{width}")
        for place in reversed(range(width - 1)):
            words <<= 8
            words += digits[:, place]
        for depth in range(1, self._tile[0]):  # Several times as fast as cumsum.
            words[:, depth] += words[:, depth - 1]
        return words.reshape(prod(words.shape[:2]), *words.shape[2:]).view(dtype)

    def _inflate(self, tile: Buffer, planes: NDArray[np.int8]) -> None:
        if not len(tile):
            planes.fill(0)
            return
        try:
            if (claimed := zstandard.frame_content_size(tile)) != planes.size:
                raise ValueError(f"a tile claims {claimed:,} bytes instead of {planes.size:,}")
            if self._decompressor.stream_reader(tile).readinto(planes.data) != planes.size:
                raise ValueError("a tile is cut short")
        except zstandard.ZstdError as error:
            raise ValueError(f"a tile cannot be inflated ({error})") from None
