"""Between a mask's pixels and label values. A grey is its level, and a colour is the number 1RRRGGGBBB."""

from collections.abc import Collection

import numpy as np

from voxelbeam.errors import BadFile, some
from voxelbeam.transforms.formats.writer import RestoredLabel
from voxelbeam.transforms.voxels.arrays import Array

_COLOUR = 1_000_000_000
_PLACES = np.array([1_000_000, 1_000, 1], np.uint32)
_WHITES = (255, 65535)
_MOST_CLASSES_SHOWN = 12
_KEPT_PALETTE_ENTRIES = 32  # Each case's row holds them.
_JPEG_NOISE = 64


def is_grey(colours: Array) -> bool:
    """Of anything with red, green and blue on its last axis."""
    return all(np.array_equal(colours[..., 0], colours[..., other]) for other in (1, 2))


def values_of(colours: Array, path: str) -> Array:
    if is_grey(colours):
        return np.ascontiguousarray(colours[..., 0])
    if colours.dtype != np.uint8:
        raise BadFile(path, f"It is a mask in colours of {colours.dtype}.", "Save it as grey class indices.")
    values: Array = colours @ _PLACES + np.uint32(_COLOUR)
    grey = (colours[..., 0] == colours[..., 1]) & (colours[..., 0] == colours[..., 2])
    values[grey] = colours[..., 0][grey]
    return values


def sharpened(colours: Array, path: str) -> Array:
    """A black and white mask without JPEG's noise. Any other mask does not survive that format."""
    from scipy import ndimage

    darkest, lightest = colours.min(axis=-1), colours.max(axis=-1)
    between = (lightest >= _JPEG_NOISE) & (darkest <= 255 - _JPEG_NOISE)
    if 0 < lightest.max() < 128 or ndimage.binary_erosion(between, np.ones((1, 3, 3), bool)).any():
        cause = "It is a JPEG mask that is not black and white, and JPEG has blurred its classes."
        raise BadFile(path, cause, "Export the mask again as PNG.")
    marked: Array = (colours.mean(axis=-1) >= 128) * np.uint8(255)
    return marked


def implied_classes(
    found: list[int], stated: Collection[int], ignored: int | None, path: str
) -> dict[int, int]:
    """White alone on black is class 1. Beside other values it may be a class, an outline, or not annotated."""
    marks = [value for value in found if value not in (0, ignored)]
    unstated = [value for value in marks if value not in stated]
    white = next((value for value in unstated if value in _WHITES and value == marks[-1]), None)
    if white and marks == [white] and set(stated) <= {0, 1, ignored}:
        return {white: 1}
    if not white and not any(value >= _COLOUR for value in unstated):
        return {}
    if len(marks) > _MOST_CLASSES_SHOWN:
        cause = f"It has {len(marks)} greys or colours, as a mask with soft edges has: {some(marks)}."
        remedy = "Save it without anti-aliasing, and resize masks by nearest neighbour."
        raise BadFile(path, cause, f"{remedy} If all are classes, give --label-map or --ignore-label 255.")
    pairs = ",".join(f"{value}:{index}" for index, value in enumerate(marks, start=1))
    remedy = f"Give each value of the masks a class, as in --label-map {pairs}"
    if marks[-1] >= _COLOUR:
        cause = "It is drawn in colours, which do not say what class they are."
        raise BadFile(path, cause, f"{remedy}. A colour is written as 1RRRGGGBBB.")
    cause = f"It has the values {some(marks, _MOST_CLASSES_SHOWN)}: {white} may be a class, or mean not annotated."
    raise BadFile(path, cause, f"{remedy}, or give --ignore-label {white}.")


def palette_text(palette: Array) -> str:
    return palette[:_KEPT_PALETTE_ENTRIES].tobytes().hex()


def palette_from(label: RestoredLabel) -> Array | None:
    """The source label's palette `[256, 3]`, with greys after the entries that were kept."""
    if not (label.has_source_label and label.header.get("palette")):
        return None
    palette = np.repeat(np.arange(256, dtype=np.uint8), 3)
    kept = np.frombuffer(bytes.fromhex(label.header["palette"]), np.uint8)
    palette[: kept.size] = kept
    return palette.reshape(-1, 3)


def as_stored(label: RestoredLabel) -> Array:
    """`[k, j, i]`, or `[k, j, i, 3]` where the source's values were colours."""
    values = label.voxels
    if max([*label.names, values.max()]) < _COLOUR:
        return values
    colours = np.where(values[..., None] >= _COLOUR, values[..., None] // _PLACES % 1000, values[..., None])
    return colours.astype(np.uint8)
