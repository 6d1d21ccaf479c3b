"""Files that claim to be one instance: which of them counts, and whether they do hold the same."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from voxelbeam import storage
from voxelbeam.errors import BadFile, Fault
from voxelbeam.storage import Entry
from voxelbeam.transforms.formats.dicom.header import Header
from voxelbeam.transforms.formats.dicom.pixels import PixelData
from voxelbeam.transforms.formats.scan import decoding

_COMPARED_BYTES = 8 << 20
_KEEP_ONE = "Move one of the two away. If both are wanted, name each one's folder or file in a table."


def each_once(headers: Sequence[Header]) -> tuple[list[Header], list[Entry]]:
    """The distinct instances, and the other files. Of two copies the larger wins: the other may be cut or lossy."""
    largest_first = sorted(headers, key=lambda header: -header.file.size)
    sound = Counter(identity for identity, _ in {(h.identity, h.frames) for h in headers if not h.fault})
    unique: dict[object, Header] = {}
    copies: list[Entry] = []
    twins: dict[Entry, tuple[Header, Header]] = {}
    for header in largest_first:
        key = header.identity, header.frames
        # Where several slices share a UID, it does not show that a damaged file is a copy of any.
        if (header.fault and sound[header.identity] == 1) or unique.setdefault(key, header) is not header:
            copies.append(header.file)
            twins |= {} if header.fault else {header.file: (unique[key], header)}
    differences = storage.read_each(lambda file: _difference(*twins[file]), list(twins))
    for (kept, twin), difference in zip(twins.values(), differences, strict=True):
        if difference:
            cause = f"Its header makes it a copy of {twin.file.path}, but {difference}."
            unique[kept.identity, kept.frames] = replace(kept, fault=Fault(kept.file.path, cause, _KEEP_ONE))
    return sorted(unique.values(), key=lambda header: header.file.path), copies


def _difference(kept: Header, twin: Header) -> str:
    """A script that edits a file keeps its UIDs, and an anonymiser may leave two scans with equal headers."""
    if kept.uptake != twin.uptake:
        return "their headers give different values for SUV"
    one, other = kept.encoding, twin.encoding
    if not (one and other):
        return ""
    if one.is_comparable_with(other):
        differs = _bytes_differ(kept, twin) and (not one.is_compressed or _values_differ(kept, twin))
    else:
        differs = one.is_lossless and other.is_lossless and _values_differ(kept, twin)
    return "their pixels differ" if differs else ""


def _bytes_differ(kept: Header, twin: Header) -> bool:
    """A cut copy is compared as far as it goes."""
    assert kept.encoding
    length = min(header.file.size - header.offset for header in (kept, twin))
    length = length if kept.encoding.is_compressed else min(length, kept.encoding.plain_bytes)

    def part(header: Header, start: int) -> bytes:
        stop = min(start + _COMPARED_BYTES, length)
        return storage.read_range(header.file, header.offset + start, header.offset + stop)

    return any(part(kept, start) != part(twin, start) for start in range(0, length, _COMPARED_BYTES))


def _values_differ(kept: Header, twin: Header) -> bool:
    assert kept.encoding and twin.encoding
    if kept.encoding.frames != twin.encoding.frames:
        return True
    try:
        with (
            storage.open(kept.file) as first,
            storage.open(twin.file) as second,
            decoding(twin.file.path, "DICOM"),
        ):
            one, other = (
                PixelData(first, kept.encoding, kept.offset),
                PixelData(second, twin.encoding, twin.offset),
            )
            return not all(np.array_equal(one.frame(n), other.frame(n)) for n in range(kept.encoding.frames))
    except BadFile:  # A damaged copy adds nothing, and damage to the kept file shows when that is read.
        return False
