"""TIFF, through tifffile: one page, a stack, or a stack with channels as ImageJ and OME describe it."""

import io
import logging
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from math import prod
from typing import Any, BinaryIO, Literal

import numpy as np

from voxelbeam import storage
from voxelbeam.errors import BadFile, some
from voxelbeam.transforms.formats.raster.colours import as_stored, palette_from
from voxelbeam.transforms.formats.raster.pixels import Pixels
from voxelbeam.transforms.formats.scan import claims_too_much
from voxelbeam.transforms.formats.writer import RestoredLabel
from voxelbeam.transforms.voxels.arrays import Array

MAGIC = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB, _PALETTE, _YCBCR = 0, 1, 2, 3, 6
_UNCOMPRESSED, _JPEG = 1, (6, 7)
_ALPHA = (1, 2)
_MOST_RATIO = 1 << 15  # Zstandard's, on a blank mask.
_MARK_BYTES = 80
_MOST_TAGS = 4096


def open_tiff(stream: BinaryIO, file: storage.Entry, files: ExitStack) -> Pixels:
    import tifffile

    _check_pages_end(stream)
    with _strict():
        # Each of these kinds of TIFF may name other files, which are not followed.
        tiff = files.enter_context(
            tifffile.TiffFile(stream, _multifile=False, is_mmstack=False, is_ndtiff=False)
        )
        parts = _parts(tiff, file.path)
        first, page = parts[0], parts[0].keyframe
        axes, sides = "I" + first.axes, (len(parts), *first.shape)
        _check_stored(parts, sides, file)
        # ImageJ saves its display's colours as a palette, or as white for zero, over the measured values.
        colormap = page.colormap if page.photometric == _PALETTE and not tiff.is_imagej else None
    if first.dtype.kind not in "biuf":
        raise BadFile(file.path, f"Its pixels are {first.dtype}.", "Save them as integers or floats.")
    is_rgb = page.photometric == _RGB or (page.photometric == _YCBCR and page.compression in _JPEG)
    if not is_rgb and page.photometric not in (_WHITE_IS_ZERO, _BLACK_IS_ZERO, _PALETTE):
        name = getattr(page.photometric, "name", page.photometric)
        raise BadFile(file.path, f"Its colours are stored as {name}.", "Save it as grey or RGB.")

    stacked = [axis for axis, letter in enumerate(axes) if letter not in "YXCS"]
    channels = [axis for axis, letter in enumerate(axes) if letter in "CS"]
    if sum(sides[axis] > 1 for axis in stacked) > 1 or axes.count("Y") != 1 or axes.count("X") != 1:
        cause = f"It is a series of stacks: its axes {axes[1:]} have the shape {sides[1:]}."
        raise BadFile(file.path, cause, "Save the stacks that you want as files of their own.")
    order = [*stacked, axes.index("Y"), axes.index("X"), *channels]
    shape = (prod(sides[axis] for axis in stacked), sides[axes.index("Y")], sides[axes.index("X")])
    samples = prod(sides[axis] for axis in channels)
    has_alpha = samples == page.samplesperpixel and samples == (4 if is_rgb else 2)
    has_alpha = has_alpha and any(extra in _ALPHA for extra in page.extrasamples)

    def read() -> Array:
        values = np.empty(sides, first.dtype.newbyteorder("="))
        with _strict():
            for part, target in zip(parts, values, strict=True):
                part.asarray(out=target, maxworkers=1)
        if values.dtype == bool:
            values = values.view(np.uint8) * np.uint8(255)
        return values.transpose(order).reshape(*shape, samples)

    has_palette = colormap is not None and samples == 1 and first.dtype.kind == "u"
    orientation = page.tags.valueof("Orientation", 1)
    return Pixels(
        shape,
        samples - has_alpha,
        read,
        is_rgb=is_rgb and samples - has_alpha == 3,
        has_alpha=has_alpha,
        palette=_palette(colormap) if has_palette else None,
        orientation=orientation,
        is_lossy=page.compression in _JPEG,
        white_is_zero=page.photometric == _WHITE_IS_ZERO and first.dtype.kind in "bu" and not tiff.is_imagej,
        bits=8 if first.dtype == bool else int(np.max(page.bitspersample)),
    )


def _check_pages_end(stream: BinaryIO) -> None:
    """Each page points to the next. tifffile follows a loop of them until memory runs out."""
    head = stream.read(16)
    order: Literal["little", "big"] = "little" if head.startswith(b"II") else "big"
    count_bytes, tag_bytes, pointer_bytes = (8, 20, 8) if b"+" in head[2:4] else (2, 12, 4)
    page, seen = int.from_bytes(head[pointer_bytes : 2 * pointer_bytes], order), set()
    end = stream.seek(0, io.SEEK_END)
    while 0 < page < end:
        if page in seen:
            raise ValueError("its pages lead round in a loop")
        seen.add(page)
        stream.seek(page)
        tags = min(int.from_bytes(stream.read(count_bytes), order), _MOST_TAGS)
        page = int.from_bytes(stream.read(tags * tag_bytes + pointer_bytes)[-pointer_bytes:], order)
    stream.seek(0)


def _parts(tiff: Any, path: str) -> list[Any]:
    """Its one series, or each of its pages where they were written one by one."""
    parts = [series for series in tiff.series if not series.keyframe.is_reduced] or tiff.series[:1]
    if not parts:
        raise ValueError("it has no pages")
    if tiff.is_ome and parts[0].kind != "ome":
        cause = "Its OME description names other files, or does not fit its pages."
        raise BadFile(path, cause, "Save the stack as one file.")
    alike = len({(part.shape, part.dtype, len(part)) for part in parts}) == 1 and len(parts[0]) == 1
    if len(parts) > 1 and (tiff.is_ome or not alike):
        cause = f"It holds {len(parts)} images, of the shapes {some(part.shape for part in parts)}."
        raise BadFile(path, cause, "Save the one that you want as a file of its own.")
    return list(parts)


def _check_stored(parts: list[Any], sides: tuple[int, ...], file: storage.Entry) -> None:
    """tifffile would fill with zeros whatever the file lacks."""
    keyframe, claim = parts[0].keyframe, f"the shape {sides[1:]}"
    ratio = 1 if keyframe.compression == _UNCOMPRESSED else _MOST_RATIO
    values = max(prod(sides), prod(keyframe.chunks))
    if not prod(sides) or values * np.max(keyframe.bitspersample) > 8 * file.size * ratio:
        raise claims_too_much(file, claim)
    for page in (page for part in parts for page in part):
        if page is None:
            raise BadFile(file.path, "Some of its pages are in other files.", "Save the stack as one file.")
        pieces = list(zip(page.dataoffsets, page.databytecounts, strict=True))
        is_whole = all(offset and 0 < size <= file.size - offset for offset, size in pieces)
        if not is_whole or len(pieces) < prod(keyframe.chunked):
            raise claims_too_much(file, claim)


def _palette(colormap: Any) -> Array:
    return np.asarray(colormap.T >> (8 if colormap.max() > 255 else 0), np.uint8).reshape(len(colormap.T), 3)


@contextmanager
def _strict() -> Iterator[None]:
    """Of a broken chain of pages or a wrong description, tifffile only logs a line and reads less."""
    complaints: list[str] = []
    thread = threading.get_ident()

    def note(record: logging.LogRecord) -> bool:
        message = record.getMessage()
        if record.thread == thread and (record.levelno >= logging.ERROR or "TiffTag" not in message):
            complaints.append(message.rpartition("> ")[2])
        return record.thread != thread

    logger = logging.getLogger("tifffile")
    logger.addFilter(note)
    try:
        yield
    finally:
        logger.removeFilter(note)
    if complaints:
        raise ValueError(complaints[0])


def encode_tiff(label: RestoredLabel) -> bytes:
    import tifffile

    values, palette = as_stored(label), palette_from(label)
    has_palette = palette is not None and values.dtype == np.uint8 and values.ndim == 3
    encoded = io.BytesIO()
    with tifffile.TiffWriter(encoded) as writer:
        # TIFF reaches everything by offsets, so the mark may lie between its first 8 bytes and the rest.
        start = writer.filehandle.tell()
        writer.filehandle.write(bytes(_MARK_BYTES))
        writer.write(
            values[0] if len(values) == 1 else values,
            photometric="rgb" if values.ndim == 4 else "palette" if has_palette else "minisblack",
            colormap=palette.T.astype(np.uint16) * 257 if palette is not None and has_palette else None,
            compression="zlib",
            maxworkers=1,
        )
    return label.marked(encoded.getvalue(), _MARK_BYTES, start)
