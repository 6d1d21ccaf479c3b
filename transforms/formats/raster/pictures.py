"""PNG, BMP and JPEG, through Pillow."""

import io
import struct
import zlib
from typing import Any, BinaryIO

import numpy as np

from voxelbeam import storage
from voxelbeam.errors import BadFile
from voxelbeam.transforms.formats.byte_stream import MOST_RATIO
from voxelbeam.transforms.formats.raster.colours import as_stored, palette_from
from voxelbeam.transforms.formats.raster.pixels import Pixels
from voxelbeam.transforms.formats.scan import FETCH_AGAIN, check_download, claims_too_much
from voxelbeam.transforms.formats.writer import RestoredLabel
from voxelbeam.transforms.voxels.arrays import Array

_MOST_PIXELS = 1 << 28
_ORIENTATION_TAG = 274
_PNG_DEPTH, _PNG_COLOUR_TYPE, _PNG_HEADER_END = 24, 25, 33
_PNG_SAMPLES = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}


def open_picture(stream: BinaryIO, file: storage.Entry) -> Pixels:
    """By its first bytes, whatever it is called."""
    from PIL import BmpImagePlugin, JpegImagePlugin, PngImagePlugin

    # Not Image.open, whose limit on pixels is one setting for the whole program.
    kinds: dict[bytes, Any] = {
        b"\x89P": PngImagePlugin.PngImageFile,
        b"BM": BmpImagePlugin.BmpImageFile,
        b"\xff\xd8": JpegImagePlugin.JpegImageFile,
    }
    start = stream.read(64)
    if start[:2] not in kinds:
        check_download(file.path, start)
        raise BadFile(file.path, "It is not a PNG, TIFF, BMP or JPEG.", FETCH_AGAIN)
    stream.seek(0)
    picture = kinds[start[:2]](stream)
    is_png, shape = picture.format == "PNG", (1, picture.height, picture.width)
    if getattr(picture, "n_frames", 1) > 1:
        raise BadFile(file.path, "It is an animation.", "Save its frames as a TIFF stack.")
    if picture.height * picture.width * _least_bits(picture, start) > 8 * file.size:
        raise claims_too_much(file, f"the shape {shape[1:]}")
    if picture.height * picture.width > _MOST_PIXELS:
        raise BadFile(file.path, "It has more than 2²⁸ pixels.", "Cut it into parts, or save it as TIFF.")

    is_deep = is_png and start[_PNG_DEPTH] == 16
    bands = _PNG_SAMPLES[start[_PNG_COLOUR_TYPE]] if is_png else len(picture.getbands())
    if picture.mode == "CMYK":
        bands = 3

    def read() -> Array:
        stream.seek(0)
        data = stream.read()
        if is_png:  # Decoding alone does not look at the checksums.
            kinds[start[:2]](io.BytesIO(data)).verify()
        if is_deep and bands > 1:  # Of these, Pillow keeps 8 bits.
            import imagecodecs

            values = np.asarray(imagecodecs.png_decode(data))[..., :bands]
        else:
            whole = kinds[start[:2]](io.BytesIO(data))
            values = np.array(whole.convert({"1": "L", "CMYK": "RGB"}.get(whole.mode, whole.mode)))
        return values.reshape(*shape, bands)

    has_exif = "exif" in picture.info  # Without any, Pillow would decode a PNG to look further.
    return Pixels(
        shape,
        samples=3 if bands >= 3 else 1,
        read=read,
        is_rgb=bands >= 3,
        has_alpha=bands in (2, 4),
        palette=_palette(picture) if picture.mode == "P" else None,
        orientation=picture.getexif().get(_ORIENTATION_TAG, 1) if has_exif else 1,
        is_lossy=picture.format == "JPEG",
        bits=16 if is_deep else 8,
    )


def _least_bits(picture: Any, start: bytes) -> float:
    """The fewest bits that the file can spend on a pixel."""
    if picture.format == "PNG":
        return start[_PNG_DEPTH] * _PNG_SAMPLES[start[_PNG_COLOUR_TYPE]] / MOST_RATIO["zlib"]
    is_plain_bmp = picture.format == "BMP" and picture.info.get("compression") not in (1, 2)
    return 1 if is_plain_bmp else 1 / MOST_RATIO["zlib"]


def _palette(picture: Any) -> Array:
    order, data = picture.palette.getdata()
    entries = np.frombuffer(data, np.uint8, len(data) // len(order) * len(order)).reshape(-1, len(order))
    return entries[:, [order.index(colour) for colour in "RGB"]]


def encode_png(label: RestoredLabel) -> bytes:
    from PIL import Image

    if label.grid.shape[0] != 1:
        cause = f"It has {label.grid.shape[0]} slices, and a PNG holds one."
        raise BadFile(label.case_id, cause, "Choose another --format, such as tiff or nifti.")
    values = as_stored(label)[0]
    if values.dtype not in (np.uint8, np.uint16):
        cause = f"Its label values are {values.dtype}, and a PNG holds 0 to 65535."
        raise BadFile(label.case_id, cause, "Choose another --format, such as tiff or nifti.")
    picture = Image.fromarray(values)
    if picture.mode == "L" and (palette := palette_from(label)) is not None:
        picture.putpalette(palette.tobytes())
    encoded = io.BytesIO()
    picture.save(encoded, "PNG")
    start, rest = encoded.getvalue()[:_PNG_HEADER_END], encoded.getvalue()[_PNG_HEADER_END:]
    chunk = b"tEXtComment\0" + label.mark(rest)
    return start + struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) + rest
