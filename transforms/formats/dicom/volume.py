"""A stack's voxels: each slice rescaled by its own slope, in the narrowest type that holds them."""

import io
import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack

import numpy as np

from voxelbeam import storage
from voxelbeam.errors import BadFile
from voxelbeam.recipe import Recipe
from voxelbeam.storage import Entry
from voxelbeam.transforms.case import Source
from voxelbeam.transforms.formats.dicom import colour
from voxelbeam.transforms.formats.dicom.elements import frame_groups, read_elements, read_start, reading
from voxelbeam.transforms.formats.dicom.mapping import mappings_of, real_values
from voxelbeam.transforms.formats.dicom.pixels import Encoding, PixelData
from voxelbeam.transforms.formats.dicom.stack import Slice, Stack
from voxelbeam.transforms.formats.scan import AIR, RGB, Scan
from voxelbeam.transforms.voxels.arrays import Array

_TISSUE = (-1000, 3071)  # In HU.
_SMALL_FILE_BYTES = 16 << 20
_MOST_WHOLE_FACTOR = 1 << 14


class VolumeScan(Scan):
    def __init__(
        self, source: Source, files: ExitStack, recipe: Recipe, stack: Stack, entries: Sequence[Entry]
    ) -> None:
        super().__init__(source, files, recipe)
        self._stack, self._entries, self._suv = stack, entries, recipe.pet == "suv"
        self.channels = stack.encodings[0].samples
        self.channel_names = RGB if self.channels == 3 else ()
        if odd := next(
            (one for one in stack.slices if stack.encodings[one.encoding].samples != self.channels), None
        ):
            cause = "Some slices of its series are in colour, and some are grey."
            raise BadFile(entries[odd.file].path, cause, "Keep the files of one kind.")
        self.grid, self.voxel_bytes = stack.grid, _voxel_bytes(stack, self._suv)
        self.unit = {"CT": "HU", "PT": "SUV" if self._suv else ""}.get(stack.modality, "")
        self.header["first_slice"] = list(stack.first_slice(entries))
        packed = any(encoding.is_compressed for encoding in stack.encodings)
        self.is_costly = packed or not stack.is_even or storage.is_remote(self.path)
        if not stack.is_even:
            before, cause = stack.unevenness()
            if not (recipe.spacing or recipe.resize):
                remedy = (
                    "Export the whole series, or give --spacing to resample the slices from where they lie."
                )
                raise BadFile(entries[stack.slices[before].file].path, cause, remedy)
            self.warnings["uneven_slices"] = cause
        if self._suv and stack.no_suv:
            cause = f"{stack.no_suv}, so it cannot be given as SUV."
            raise BadFile(self.path, cause, "Mend its header, or keep its own values with --pet raw.")
        if stack.tilt:
            self.warnings["gantry_tilt"] = f"{stack.tilt:.3g}°"
        if _hides_tissue(stack, stack.slices[0]):
            self.warnings["padding_in_tissue"] = "its padding value lies among those of tissue"

    def read_channels(self, take: Sequence[int]) -> list[Array]:
        voxels = _read_voxels(self._stack, self._entries, self._suv)
        return [voxels if self.channels == 1 else voxels[:, index] for index in take]


def _read_voxels(stack: Stack, files: Sequence[Entry], suv: bool) -> Array:
    """The volume `[k, j, i]` on `stack.grid`, from the stack's `files`. In colour it is `[k, 3, j, i]`.

    With `suv`, PET is given as SUV.
    """
    whole = _is_all_whole(stack, suv)
    volume: Array | None = None
    for index, stored, padded in _stored_slices(stack, files):
        one = stack.slices[index]
        encoding = stack.encodings[one.encoding]
        if volume is None:  # Only now, when a frame has proved the header's size true.
            # Each colour lies in one piece.
            shape = *stored.shape[:-2], len(stack.slices), *stored.shape[-2:]
            volume = np.moveaxis(np.empty(shape, np.int16 if whole else np.float32), -3, 0)
        if encoding.inverted:
            _invert(stored, encoding)
        if padded is not None:
            np.putmask(stored, padded, 0)  # Or a far-off padding value would widen the whole volume.
        if whole:
            volume = _put_whole(volume, index, stored, int(one.slope), int(one.intercept))
        else:
            with np.errstate(all="ignore"):  # Infinities are a fault, which the case's reader reports.
                volume[index] = (stored * np.float64(one.slope) + one.intercept) * (
                    one.suv_factor if suv else 1
                )
        if padded is not None:
            np.putmask(volume[index], padded, int(AIR) if stack.modality == "CT" else 0)
    assert volume is not None
    return volume if stack.is_even else _evened(volume, stack.depths, stack.even_depths)


def _voxel_bytes(stack: Stack, suv: bool) -> int:
    """What one value of `_read_voxels` will take, as far as the headers tell."""
    narrow = all(one.bits <= 16 and one.colour != colour.PALETTE for one in stack.encodings)
    return 2 if narrow and stack.is_even and _is_all_whole(stack, suv) else 4


def _hides_tissue(stack: Stack, one: Slice) -> bool:
    """Whether a CT's padding value is one that tissue has too, so that honouring it would punch holes."""
    padding = stack.encodings[one.encoding].padding
    if padding is None or stack.modality != "CT":
        return False
    return all(_TISSUE[0] < end * one.slope + one.intercept < _TISSUE[1] for end in padding)


def _stored_slices(stack: Stack, files: Sequence[Entry]) -> Iterator[tuple[int, Array, Array | None]]:
    """Each slice's index, its values before any rescale, and which are padding. Each file is opened once."""
    order = sorted(range(len(stack.slices)), key=lambda index: stack.slices[index][:4])
    by_file = itertools.groupby(order, key=lambda index: stack.slices[index].file)
    for file, data, (_, same_file) in zip(files, storage.read_each(_fetched, files), by_file, strict=True):
        indices = list(same_file)
        first = stack.slices[indices[0]]
        encoding = stack.encodings[first.encoding]
        with storage.open(file) if data is None else io.BytesIO(data) as stream, reading(file.path):
            pixels, look_up = PixelData(stream, encoding, first.offset), _look_up(file, encoding)
            for index in indices:
                one = stack.slices[index]
                stored = pixels.frame(one.frame)
                padded = None if _hides_tissue(stack, one) else _padded(stored, encoding)
                stored = look_up(stored, one.frame, padded)
                yield index, np.moveaxis(stored, 2, 0) if encoding.colour else stored, padded


def _look_up(file: Entry, encoding: Encoding) -> Callable[[Array, int, Array | None], Array]:
    """What a frame's stored values stand for, by tables that are too long to travel with the case."""
    if encoding.colour != colour.PALETTE and not encoding.mapped:
        return lambda stored, frame, padded: stored
    elements = read_elements(file, read_start(file)).elements
    if not encoding.mapped:
        palette = colour.Palette(elements)
        return lambda stored, frame, padded: palette.colours(stored)
    groups = frame_groups(elements, encoding.frames) or frame_groups(elements, 1) * encoding.frames
    mappings = mappings_of(groups, encoding)
    return lambda stored, frame, padded: (
        real_values(stored, mappings[frame], padded) if mappings[frame] else stored
    )


def _fetched(file: Entry) -> bytes | None:
    """A small object in one request. Other files are read in place."""
    small_object = storage.is_remote(file.path) and file.size <= _SMALL_FILE_BYTES
    return storage.read_range(file, 0, file.size) if small_object else None


def _is_all_whole(stack: Stack, suv: bool) -> bool:
    scaled = suv and any(one.suv_factor != 1 for one in stack.slices)
    return not scaled and all(_is_whole(one, stack.encodings[one.encoding]) for one in stack.slices)


def _is_whole(one: Slice, encoding: Encoding) -> bool:
    if encoding.kind == "f" or encoding.mapped or not (one.slope.is_integer() and one.intercept.is_integer()):
        return False
    return abs(one.slope) <= _MOST_WHOLE_FACTOR and abs(one.intercept) <= _MOST_WHOLE_FACTOR**2


def _padded(stored: Array, encoding: Encoding) -> Array | None:
    if encoding.padding is None:
        return None
    low, high = encoding.padding
    padded: Array = stored == low if low == high else (stored >= low) & (stored <= high)
    return padded


def _invert(stored: Array, encoding: Encoding) -> None:
    """MONOCHROME1 shows its lowest value as white, so mirror the range that the stored bits can hold."""
    if encoding.kind == "f":
        np.negative(stored, out=stored)
    else:
        stored ^= -1 if encoding.kind == "i" else (1 << encoding.bits_stored) - 1


def _put_whole(volume: Array, index: int, stored: Array, slope: int, intercept: int) -> Array:
    """Write a slice of integers into the volume, or into a wider copy if its values need one."""
    ends = [int(stored.min()) * slope + intercept, int(stored.max()) * slope + intercept]
    while not _holds(volume, ends):
        volume = volume.astype(f"i{volume.itemsize * 2}")
    plane = volume[index]
    # The sums wrap around on the way, and come out right since the result fits.
    np.copyto(plane, stored, casting="unsafe")
    if slope != 1:
        plane *= np.array(slope).astype(plane.dtype)
    if intercept:
        plane += np.array(intercept).astype(plane.dtype)
    return volume


def _holds(volume: Array, values: list[int]) -> bool:
    limit = 1 << (volume.itemsize * 8 - 1)
    return -limit <= min(values) and max(values) < limit


def _evened(volume: Array, depths: Array, even_depths: Array) -> Array:
    """Planes at `even_depths`, each blended from the slices on either side of it."""
    even = np.empty((len(even_depths), *volume.shape[1:]), np.float32)
    for plane, place in zip(even, np.interp(even_depths, depths, np.arange(len(depths))), strict=True):
        below = min(int(place), len(depths) - 2)
        share = np.float32(round(place - below, 6))
        plane[...] = volume[below] * (1 - share) + volume[below + 1] * share
    return even
