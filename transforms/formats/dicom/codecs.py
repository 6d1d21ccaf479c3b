"""Compressed frames, through imagecodecs, which releases the GIL."""

import struct

import numpy as np

from voxelbeam.transforms.voxels.arrays import Array

_SYNTAX = "1.2.840.10008.1.2"
CODECS = {
    f"{_SYNTAX}.5": "rle",
    **{f"{_SYNTAX}.4.{number}": "jpeg" for number in (50, 51, 57, 70)},
    **{f"{_SYNTAX}.4.{number}": "jpeg-ls" for number in (80, 81)},
    **{f"{_SYNTAX}.4.{number}": "jpeg2000" for number in (90, 91, 201, 202, 203)},
}
LOSSLESS = (f"{_SYNTAX}.5", *(f"{_SYNTAX}.4.{number}" for number in (57, 70, 80, 90, 201, 202)))
FRAME_STARTS = (b"\xff\xd8\xff", b"\xff\x4f\xff\x51", b"\0\0\0\x0cjP")

_JPEG_FRAME_MARKERS = (0xC0, 0xC1, 0xC2, 0xC3, 0xF7)
_END_OF_IMAGE = b"\xff\xd9"
_MOST_PADDING_BYTES = 16
_RLE_HEADER = struct.Struct("<16I")
_MOST_RLE_RATIO = 64


def decode(data: bytes, codec: str, shape: tuple[int, int], bits: int) -> tuple[Array, int]:
    """One frame of `shape` pixels of at most `bits`, and how many bits the codestream gives each.

    The codestream's own size is compared first, so a damaged one takes no memory.
    """
    import imagecodecs

    if codec == "rle":
        return _decode_rle(data, shape, bits // 8), bits
    rows, columns, samples, precision = _jpeg2000_size(data) if codec == "jpeg2000" else _jpeg_size(data)
    if (rows, columns) != shape or samples != 1 or precision > max(bits, 16):
        raise ValueError(
            f"its compressed pixels are {rows}×{columns}×{samples} of {precision} bits, "
            f"and its header says {shape[0]}×{shape[1]} of {bits}"
        )
    # libjpeg makes up the rest of a frame that was cut short.
    if _END_OF_IMAGE not in data.rstrip(b"\0")[-_MOST_PADDING_BYTES:]:
        raise ValueError("its compressed pixels are truncated")
    if codec == "jpeg":
        return imagecodecs.jpeg8_decode(data), precision
    if codec == "jpeg-ls":
        return imagecodecs.jpegls_decode(data), precision
    return imagecodecs.jpeg2k_decode(data), precision


def _decode_rle(data: bytes, shape: tuple[int, int], width: int) -> Array:
    """Each byte of a pixel has a run-length coded plane of its own, the most significant first."""
    import imagecodecs

    count, *starts = _RLE_HEADER.unpack_from(data)
    pixels = shape[0] * shape[1]
    if count != width or pixels * width > len(data) * _MOST_RLE_RATIO:
        raise ValueError(f"its run-length data cannot hold {shape[0]}×{shape[1]} pixels of {width * 8} bits")
    frame = np.empty((pixels, width), np.uint8)
    for byte, (start, stop) in enumerate(zip(starts[:count], [*starts[1:count], len(data)], strict=True)):
        plane = np.frombuffer(imagecodecs.packbits_decode(data[start:stop]), np.uint8)
        if not pixels <= len(plane) <= pixels + 1:
            raise ValueError(f"its run-length data gives {len(plane):,} pixels, not {pixels:,}")
        frame[:, width - 1 - byte] = plane[:pixels]
    return frame.view(f"<u{width}").reshape(shape)


def _jpeg_size(data: bytes) -> tuple[int, int, int, int]:
    at = 2
    while data[at : at + 1] == b"\xff" and at + 10 <= len(data):
        if data[at + 1] in _JPEG_FRAME_MARKERS:
            precision, rows, columns, samples = struct.unpack_from(">BHHB", data, at + 4)
            return rows, columns, samples, precision
        at += 1 if data[at + 1] == 0xFF else 2 + int.from_bytes(data[at + 2 : at + 4], "big")
    raise ValueError("its pixels are not JPEG, as its header says")


def _jpeg2000_size(data: bytes) -> tuple[int, int, int, int]:
    at = data.find(FRAME_STARTS[1])
    if at < 0:
        raise ValueError("its pixels are not JPEG 2000, as its header says")
    right, bottom, left, top, *_, samples, depth = struct.unpack_from(">8IHB", data, at + 8)
    return bottom - top, right - left, samples, (depth & 0x7F) + 1
