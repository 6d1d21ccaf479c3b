"""The elements of a DICOM file, up to its pixels.

A walk only notes where each value lies, and a value is converted when it is asked for. On three real series
that was 3 to 7 times as fast as pydicom, which matters because a series is hundreds of headers and parsing holds
the GIL.
"""

import functools
import math
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from voxelbeam import storage
from voxelbeam.errors import BadFile
from voxelbeam.transforms.formats.dicom import PREAMBLE_BYTES, tags
from voxelbeam.transforms.formats.scan import decoding
from voxelbeam.transforms.voxels.arrays import Array

DEFLATED = "1.2.840.10008.1.2.1.99"
BIG_ENDIAN = "1.2.840.10008.1.2.2"
LITTLE_ENDIAN = "1.2.840.10008.1.2.1"
UNDEFINED_LENGTH = 0xFFFF_FFFF
ITEM, END_OF_ITEM, END_OF_SEQUENCE = 0xFFFE_E000, 0xFFFE_E00D, 0xFFFE_E0DD
FIRST_BYTES = 16 << 10

_GROWTH = 8
_MOST_ITEMS = 1 << 20
_ITEM_WEIGHT = 3  # An item takes the memory of so many elements.
_LONG_VRS = frozenset(b"OB OD OF OL OV OW SQ SV UC UN UR UT UV".split())
_VRS = _LONG_VRS | frozenset(b"AE AS AT CS DA DS DT FD FL IS LO LT PN SH SL SS ST TM UI UL US".split())
_IMPLICIT = {order: struct.Struct(order + "HHI").unpack_from for order in "<>"}
_READERS = {
    order: (
        struct.Struct(order + "HHHH").unpack_from,
        _IMPLICIT[order],
        struct.Struct(order + "I").unpack_from,
        frozenset(struct.unpack(order + "H", vr)[0] for vr in _LONG_VRS),
    )
    for order in "<>"
}
"""By byte order: for an explicit element, an implicit one and a long length, and the long VRs as numbers."""
_LONGEST_KEPT_VALUE = 128

_Values = dict[int, "tuple[int, int] | list[_Item]"]
"""By tag: where a value starts and stops, or the items of a sequence that has been walked."""
_Item = tuple[int, int] | _Values


class Refusal(ValueError):
    """Why a file is not read though it is whole, so that another download would not help."""

    def __init__(self, cause: str, remedy: str = "Export it again, or mend its header.") -> None:
        super().__init__(cause)
        self.remedy = remedy


@contextmanager
def reading(path: str) -> Iterator[None]:
    """Make a `BadFile` of what the block raises. All but a `Refusal` counts as damage."""
    try:
        yield
    except Refusal as error:
        cause = str(error)
        raise BadFile(path, f"{cause[:1].upper()}{cause[1:]}.", error.remedy) from error
    except Exception:
        with decoding(path, "DICOM"):
            raise


def _most_header_bytes(file_size: int) -> int:
    """Like `_most_elements`, it follows the file's size, since deflation packs gigabytes into a small one."""
    return min((16 << 20) + 100 * file_size, 1 << 29)


def _most_elements(file_size: int) -> int:
    return min((1 << 20) + 4 * file_size, 1 << 24)


def _too_large() -> Refusal:
    return Refusal(
        "its header holds more than is read of one file of its size",
        "If it is a scan or a label, export it without deflation, or in several files. If not, move it away.",
    )


class _EndsEarly(ValueError):
    def __init__(self, needed: int) -> None:
        super().__init__("it ends within its header")
        self.needed = needed
        self.is_final = False
        """Whether all of the file has been seen."""


@dataclass(slots=True)
class _Bytes:
    """A file's first bytes, and how they are encoded."""

    data: bytes
    explicit: bool
    order: str
    room: int
    """How many more elements may be kept."""
    character_set: str = ""

    def walk(self, at: int, end: int | None, last_tag: int = END_OF_ITEM) -> tuple[_Values, int]:
        """The values from `at` to `end`, or else to the end of their item, and the place after them."""
        data, order = self.data, self.order
        values: _Values = {}
        limit = len(data) if end is None else end
        # A sequence of unknown type is implicit within, whatever the file is.
        explicit = self.explicit and data[at + 4 : at + 6] in _VRS
        read_explicit, read_implicit, read_length, long_vrs = _READERS[order]
        last_start = limit - 8
        while at <= last_start:
            start = at + 8
            if explicit:
                group, element, vr, length = read_explicit(data, at)
                if vr in long_vrs:
                    if at + 12 > limit:
                        break
                    (length,), start = read_length(data, start), start + 4
            else:
                group, element, length = read_implicit(data, at)
            tag = group * 0x10000 + element
            if tag >= last_tag:
                if tag == END_OF_ITEM:
                    return values, at + 8
                if last_tag == END_OF_ITEM:
                    raise ValueError(f"a sequence in its header breaks off at byte {at:,}")
                values[tag] = start, start + length
                return values, at
            if length == UNDEFINED_LENGTH:
                values[tag], at = self.items(start, None)
            elif tag or length:
                at = start + length
                values[tag] = start, at
            else:
                raise ValueError(f"its header turns to zeros at byte {at:,}")
        if at != end:
            raise _EndsEarly(max(at, limit + 1))
        return values, at

    def items(self, at: int, end: int | None) -> tuple[list[_Item], int]:
        items: list[_Item] = []
        data, read = self.data, _IMPLICIT[self.order]
        limit = len(data) if end is None else end
        while at != end:
            if (start := at + 8) > limit:
                raise _EndsEarly(start)
            group, element, length = read(data, at)
            tag = group * 0x10000 + element
            if tag == END_OF_SEQUENCE:
                return items, start
            if tag != ITEM:
                raise ValueError(f"a sequence in its header breaks off at byte {at:,}")
            if length == UNDEFINED_LENGTH:
                values, at = self.walk(start, None)
                items.append(values)
                self.room -= _ITEM_WEIGHT + len(values)
            else:
                at = start + length
                items.append((start, at))
                self.room -= _ITEM_WEIGHT
            if self.room < 0 or len(items) > _MOST_ITEMS:
                raise _too_large()
        return items, at


def _text(raw: bytes, character_set: str) -> str:
    raw = raw.replace(b"\0", b" ")
    if raw.isascii() and b"\x1b" not in raw:
        return " ".join(raw.decode().split())
    from pydicom import charset  # Slow to import, and most text is ASCII.

    return " ".join(
        charset.decode_bytes(raw, charset.convert_encodings(character_set.split("\\")), set()).split()
    )


def _numbers(raw: bytes) -> tuple[float, ...]:
    raw = raw.strip(b" \0")
    numbers = tuple(map(float, raw.split(b"\\"))) if raw else ()
    if not math.isfinite(sum(numbers)):
        raise ValueError(raw)
    return numbers


# The files of a series, and the frames of a file, repeat most of their values.
_kept_text, _kept_numbers = functools.lru_cache(1024)(_text), functools.lru_cache(1024)(_numbers)


class Elements:
    """A data set, or one item of a sequence. An absent value reads as an empty one."""

    __slots__ = ("_bytes", "_values")

    def __init__(self, encoded: _Bytes, values: _Values) -> None:
        self._bytes, self._values = encoded, values

    def __contains__(self, tag: int) -> bool:
        return tag in self._values

    def span(self, tag: int) -> tuple[int, int]:
        """Where the value of `tag` starts and stops."""
        value = self._values.get(tag)
        return value if isinstance(value, tuple) else (0, 0)

    def raw(self, tag: int) -> bytes:
        value = self._values.get(tag)
        return self._bytes.data[value[0] : value[1]] if isinstance(value, tuple) else b""

    def text(self, tag: int) -> str:
        """The value without its padding, and with single spaces for any run of white space."""
        value = self._values.get(tag)
        if not isinstance(value, tuple):
            return ""
        raw = self._bytes.data[value[0] : value[1]]
        return (_kept_text if len(raw) <= _LONGEST_KEPT_VALUE else _text)(raw, self._bytes.character_set)

    def numbers(self, tag: int) -> tuple[float, ...]:
        """A value of decimal or integer strings."""
        value = self._values.get(tag)
        if not isinstance(value, tuple):
            return ()
        raw = self._bytes.data[value[0] : value[1]]
        try:
            return (_kept_numbers if len(raw) <= _LONGEST_KEPT_VALUE else _numbers)(raw)
        except ValueError:
            raise Refusal(f"its element ({tag >> 16:04X},{tag & 0xFFFF:04X}) is not a number") from None

    def number(self, tag: int, default: float = 0.0) -> float:
        return (self.numbers(tag) or (default,))[0]

    def unsigned(self, tag: int, default: int = 0) -> int:
        """A binary value of 16 bits."""
        value = self._values.get(tag)
        if not isinstance(value, tuple) or not (raw := self._bytes.data[value[0] : value[1]][:2]):
            return default
        return int.from_bytes(raw, "big" if self._bytes.order == ">" else "little")

    def double(self, tag: int) -> float:
        """A binary value of 64 bits, or 0."""
        raw = self.raw(tag)
        number: float = struct.unpack_from(self._bytes.order + "d", raw)[0] if raw else 0.0
        return number if math.isfinite(number) else 0.0

    def array(self, tag: int, kind: str) -> Array:
        """Binary values of one of NumPy's types, such as `u2`."""
        dtype: np.dtype[Any] = np.dtype(self._bytes.order + kind)
        return np.frombuffer(self.raw(tag), dtype).astype(kind)

    def is_big_endian_words(self, tag: int) -> bool:
        """Whether a value's bytes are swapped in pairs, whatever the size of the numbers in it."""
        start = self.span(tag)[0]
        return self._bytes.order == ">" and self._bytes.data[start - 8 : start - 6] == b"OW"

    def items(self, tag: int) -> list["Elements"]:
        """The items of a sequence. They are kept, so that each counts once towards the header's limit."""
        items, encoded = self._values.get(tag, []), self._bytes
        if isinstance(items, tuple):
            items = self._values[tag] = encoded.items(*items)[0]
        found = []
        for index, item in enumerate(items):
            if isinstance(item, tuple):
                item = items[index] = encoded.walk(*item)[0]
                encoded.room -= len(item)
                if encoded.room < 0:
                    raise _too_large()
            found.append(Elements(encoded, item))
        return found

    def item(self, tag: int) -> "Elements | None":
        """The first item of a sequence. It is not kept, and so it does not count."""
        items, encoded = self._values.get(tag), self._bytes
        if items is None:
            return None
        room = encoded.room
        if isinstance(items, tuple):
            items = encoded.items(*items)[0]
        if not items:
            return None
        first = encoded.walk(*items[0])[0] if isinstance(items[0], tuple) else items[0]
        encoded.room = room
        return Elements(encoded, first)


@dataclass(frozen=True, slots=True)
class DicomFile:
    elements: Elements
    syntax: str
    sop_class: str
    deflated_from: int
    """Where the compressed bytes of a deflated file begin. Its elements' places count in the inflated ones."""
    header: bytes


def begins_as_dicom(start: bytes) -> bool:
    """Whether a file's first 132 bytes are DICOM's, with or without the preamble."""
    return _first_element(start) is not None


def read_elements(file: storage.Entry, start: bytes) -> DicomFile:
    """Parse a file whose first bytes are `start`, and read on only as far as its header goes.

    Raises `ValueError` for a damaged one.
    """
    most, limit = FIRST_BYTES, _most_header_bytes(file.size)
    while True:
        try:
            return _parse(start, file.size, most)
        except _EndsEarly as error:
            if error.is_final or (error.needed > file.size and DEFLATED.encode() not in start[:FIRST_BYTES]):
                raise
            if most >= limit:
                raise _too_large() from None
            most = min(max(most * _GROWTH, error.needed + FIRST_BYTES), limit)
        if len(start) < file.size:
            start = read_start(file, most)


def read_start(file: storage.Entry, size: int = FIRST_BYTES) -> bytes:
    return storage.read_range(file, 0, min(size, file.size))


def inflated(data: bytes, most: int) -> bytes:
    return zlib.decompressobj(-zlib.MAX_WBITS).decompress(data, most)


def _first_element(start: bytes) -> int | None:
    for at in (PREAMBLE_BYTES, 0):
        if start[at : at + 4] == b"DICM":
            return at + 4
    if len(start) < 8:
        return None
    # Without a preamble, the first element is a short one from the start of group 2 or 8.
    group, element, length = _IMPLICIT[">" if start[0] == 0 else "<"](start, 0)
    plausible = start[4:6] in _VRS or (0 < length <= 256 and start[0] != 0)
    return 0 if group in (2, 8) and element <= 0x18 and plausible else None


def _parse(data: bytes, file_size: int, most: int) -> DicomFile:
    at, whole, room = _first_element(data), len(data) >= file_size, _most_elements(file_size)
    if at is None:
        raise ValueError("it does not begin as DICOM does")
    encoded = _Bytes(data, explicit=True, order="<", room=room)
    values, at = _walk_file(encoded, at, None, tags.FIRST_AFTER_META, whole)
    meta = Elements(encoded, values)
    syntax = meta.text(tags.TRANSFER_SYNTAX) or (BIG_ENDIAN if data[at] == 0 else LITTLE_ENDIAN)
    deflated_from = 0
    if syntax == DEFLATED:
        deflated_from, data, at = at, inflated(data[at:], most), 0
        whole = whole and len(data) < most
    # Some files misstate whether they are explicit, and their first element shows it.
    encoded = _Bytes(data, data[at + 4 : at + 6] in _VRS, ">" if syntax == BIG_ENDIAN else "<", room)
    values, end = _walk_file(encoded, at, len(data) if whole else None, tags.FLOAT_PIXEL_DATA, whole)
    elements = Elements(encoded, values)
    encoded.character_set = elements.raw(tags.SPECIFIC_CHARACTER_SET).decode("ascii", "replace").strip(" \0")
    sop_class = elements.text(tags.SOP_CLASS) or meta.text(tags.MEDIA_STORAGE_SOP_CLASS)
    return DicomFile(elements, syntax, sop_class, deflated_from, data[at:end])


def _walk_file(encoded: _Bytes, at: int, end: int | None, last_tag: int, whole: bool) -> tuple[_Values, int]:
    try:
        return encoded.walk(at, end, last_tag)
    except _EndsEarly as error:
        error.is_final = whole
        raise


class FrameGroups:
    """The functional groups that describe one frame. A classic image holds the same elements itself."""

    __slots__ = ("_found", "_own", "_shared", "elements")

    def __init__(self, elements: Elements, shared: Elements | None, own: Elements | None) -> None:
        self.elements, self._shared, self._own = elements, shared, own
        self._found: dict[int, Elements] = {}
        """Among the shared groups."""

    def with_own(self, own: Elements) -> "FrameGroups":
        """Those of another frame of the file. A shared group is parsed once for all of them."""
        other = FrameGroups(self.elements, self._shared, own)
        other._found = self._found
        return other

    def __getitem__(self, tag: int) -> Elements:
        """The frame's own group, or else the one that all frames share, or else the file's elements."""
        if self._own and (group := self._own.item(tag)):
            return group
        if not self._shared:
            return self.elements
        if tag not in self._found:
            self._found[tag] = self._shared.item(tag) or self.elements
        return self._found[tag]

    def items(self, tag: int) -> list[Elements]:
        """All items of a group that may have several."""
        for level in (self._own, self._shared, self.elements):
            if level and tag in level and (items := level.items(tag)):
                return items
        return []


def frame_groups(elements: Elements, frames: int) -> list[FrameGroups]:
    """The groups of each of a file's `frames`, or nothing if there are several and it does not describe them."""
    common = FrameGroups(elements, elements.item(tags.SHARED_FUNCTIONAL_GROUPS), None)
    own = elements.items(tags.PER_FRAME_FUNCTIONAL_GROUPS)
    if not own:
        return [common] if frames == 1 else []
    if len(own) != frames:
        raise Refusal(f"it has {frames:,} frames, and describes {len(own):,}")
    return [common.with_own(groups) for groups in own]
