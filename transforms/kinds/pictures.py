"""The two passes over a picture: check and measure it, and later encode it."""

import io
import re
from collections.abc import Iterator

import numpy as np
import xxhash
from PIL import ExifTags, Image, ImageFile, ImageOps, UnidentifiedImageError

from voxelbeam import schema, storage
from voxelbeam.errors import BadFile, FaultyCases
from voxelbeam.geometry import Box, Grid
from voxelbeam.records import MAX_PAYLOAD_BYTES, encode_record
from voxelbeam.storage import Buffer
from voxelbeam.transforms.case import Case
from voxelbeam.transforms.formats.legacy.examples import read_examples
from voxelbeam.transforms.formats.scan import FETCH_AGAIN, decoding, failed_download
from voxelbeam.transforms.job import Job
from voxelbeam.transforms.kinds import CaseTask, StoredSize, check_unchanged
from voxelbeam.transforms.scan import memory
from voxelbeam.transforms.scan.summary import Summary

MAX_PIXELS = 1 << 28
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP")
_KIND = "a JPEG, PNG, BMP, GIF, TIFF or WebP picture"
_PIXEL_BYTES = 8  # As Pillow holds RGB, and once more to turn or convert it.
_SIDEWAYS = (5, 6, 7, 8)
# Pillow's own limit, which is lower, would refuse or warn of pictures that are allowed here.
Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS and max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)


def draws_per_epoch(height: int, width: int, crop: int) -> int:
    """The most crops that are more likely than not to be all distinct, by the birthday problem."""
    share = crop * crop / (height * width)
    draws, distinct = 1, 1.0
    while (distinct := distinct * (1 - draws * share)) >= 0.5:
        draws += 1
    return draws


def summarise(case: Case, job: Job) -> Summary:
    if case.faults:
        raise FaultyCases(case.faults)
    data = _read(case)
    with decoding(case.place, _KIND):
        _open(case, data).verify()
        picture = _open(case, data)
        (width, height), losses = picture.size, _losses(picture)
        if picture.format != "TIFF" and _rotation(picture) in _SIDEWAYS:  # Pillow turns a TIFF by itself.
            width, height = height, width
        untouched = _decodes_right(picture)
        picture.draft(None, (1, 1))  # A JPEG shows its damage just as well at an eighth of its size.
        pixels = picture.width * picture.height
        memory.alone_if_refused(lambda alone: _load(picture, case.place, _PIXEL_BYTES * pixels, alone))
    crop = job.recipe.image_crop
    if min(height, width) < crop:
        cause = f"It is {height} high and {width} wide, smaller than the crop of {crop}."
        raise BadFile(case.place, cause, "Take it out, or lower --image-crop.")
    return Summary(
        grid=Grid((1, height, width)),
        digest=xxhash.xxh3_64_hexdigest(data),
        picture_bytes=len(data) if untouched else height * width * 3 // 2,
        duplicates=case.duplicates or draws_per_epoch(height, width, crop),
        warnings={"picture_is_scan": ", ".join(losses)} if losses else {},
    )


def size_of(case: Case, summary: Summary, box: Box, job: Job) -> StoredSize:
    return StoredSize((*box.shape, 3), records=1, image_bytes=summary.picture_bytes)


def encode(task: CaseTask, job: Job) -> Iterator[Buffer]:
    case = task.case
    data = _read(case)
    check_unchanged(task, xxhash.xxh3_64_hexdigest(data))
    with decoding(case.place, _KIND):
        picture = _open(case, data)
        if not _decodes_right(picture):
            data = _as_png(picture)
    _, height, width = task.box.shape
    return encode_record(
        {
            schema.FILENAME: case.case_id.encode(),
            schema.ENCODED: data,
            schema.HEIGHT: [height],
            schema.WIDTH: [width],
            schema.DUPLICATES: [task.duplicates or 1],
        }
    )


def _read(case: Case) -> bytes:
    source = case.images[0]
    if source.format == "picture_record":
        return bytes(next(read_examples(source.file, source.offset)).data("bytes"))
    if source.file.size > MAX_PAYLOAD_BYTES:
        raise BadFile(case.place, "It is larger than the 2 GiB that a record holds.", "Cut it into parts.")
    return storage.read(source.file)


def _open(case: Case, data: bytes) -> ImageFile.ImageFile:
    too_large = BadFile(case.place, "It has more than 2²⁸ pixels.", "Cut it into parts, or scale it down.")
    try:
        picture = Image.open(io.BytesIO(data), formats=_FORMATS)
    except UnidentifiedImageError:
        raise BadFile(case.place, failed_download(data[:64]) or f"It is not {_KIND}.", FETCH_AGAIN) from None
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise too_large from None
    if picture.width * picture.height > MAX_PIXELS:
        raise too_large
    if picture.mode in ("I", "F", "LAB"):
        cause = f"Its pixels (mode {picture.mode}) have no plain meaning as RGB."
        raise BadFile(case.place, cause, "Save it as RGB or grey, with 8 or 16 bits.")
    return picture


def _load(picture: Image.Image, path: str, needed: int, alone: bool) -> None:
    with memory.reserved(path, needed, alone):
        picture.load()


def _rotation(picture: Image.Image) -> object:
    return picture.getexif().get(ExifTags.Base.Orientation, 1)


def _decodes_right(picture: Image.Image) -> bool:
    """Whether TensorFlow, which knows nothing of EXIF and little of CMYK, shows the file as it is meant."""
    if _rotation(picture) in range(2, 9):
        return False
    if picture.format == "PNG":
        return not getattr(picture, "is_animated", False)
    return picture.format in ("JPEG", "MPO") and picture.mode in ("L", "RGB")


def _losses(picture: ImageFile.ImageFile) -> list[str]:
    """What the loader's one page of 8-bit RGB leaves out. The picture must not be loaded yet."""
    # Pillow calls 16-bit colour RGB too, and only its decoder's arguments tell.
    is_deep = ";16" in picture.mode or any(re.search(r";16[BLN]", str(tile.args)) for tile in picture.tile)
    # A camera's MPO holds a preview beside the photograph.
    has_pages = picture.format != "MPO" and getattr(picture, "is_animated", False)
    return [loss for loss, is_lost in (("16 bits", is_deep), ("several pages", has_pages)) if is_lost]


def _as_png(picture: Image.Image) -> bytes:
    upright = ImageOps.exif_transpose(picture)
    if upright.mode.startswith("I;16"):
        upright = Image.fromarray(np.asarray(upright).astype(np.uint16))
    elif upright.mode != "L":
        upright.info.clear()  # Transparency and profiles say nothing of the RGB values.
        upright = upright.convert("RGB")
    encoded = io.BytesIO()
    upright.save(encoded, "PNG", compress_level=1, icc_profile=None)
    return encoded.getvalue()
