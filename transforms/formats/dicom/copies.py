"""Copies: files that claim to be one instance, and images that repeat another under a UID of their own."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import xxhash

from voxelbeam import storage
from voxelbeam.errors import BadFile, Fault
from voxelbeam.storage import Entry
from voxelbeam.transforms.formats.dicom.elements import reading
from voxelbeam.transforms.formats.dicom.header import Header
from voxelbeam.transforms.formats.dicom.images import Image
from voxelbeam.transforms.formats.dicom.pixels import PixelData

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


def without_equal_repeats(planes: Sequence[Sequence[Image]]) -> list[Image]:
    """The images of each plane, without those that repeat another's header and pixels.

    An archive may number a copy anew. But frames may differ in that number alone, and be equally blank in some
    planes, so it is overlooked only where that leaves each plane as many images.
    """
    digests: dict[tuple[str, int], bytes] = {}

    def digest(image: Image) -> bytes:
        if (key := (image.path, image.number)) not in digests:
            digests[key] = _digest(image)
        return digests[key]

    def distinct(plane: Sequence[Image], by_number: bool) -> list[Image]:
        facts = [_facts(image, by_number) for image in plane]
        counts = Counter(facts)
        unique: dict[object, Image] = {}
        for image, own in zip(plane, facts, strict=True):
            unique.setdefault((own, counts[own] > 1 and digest(image)), image)
        return list(unique.values())

    middle = planes[len(planes) // 2]
    # One plane's pixels show that whole frames are no copies, and the others need not be read.
    if len(set(map(len, planes))) > 1 or len(distinct(middle, False)) < len(middle):
        thinned = [distinct(plane, False) for plane in planes]
        planes = thinned if len(set(map(len, thinned))) == 1 else [distinct(plane, True) for plane in planes]
    return [image for plane in planes for image in plane]


def _facts(image: Image, by_number: bool) -> object:
    """All that the header says of an image but its UIDs. The frames of one file are never copies."""
    acquisition = image.acquisition if by_number else image.acquisition._replace(instance_number=-1)
    return image.frame._replace(acquisition=acquisition), image.number, image.header.uptake


@contextmanager
def _pixels(header: Header) -> Iterator[PixelData]:
    assert header.encoding
    with storage.open(header.file) as stream, reading(header.file.path):
        yield PixelData(stream, header.encoding, header.offset)


def _digest(image: Image) -> bytes:
    with _pixels(image.header) as pixels:
        return xxhash.xxh3_128_digest(np.ascontiguousarray(pixels.frame(image.number)).data)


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
        with _pixels(kept) as one, _pixels(twin) as other:
            return not all(np.array_equal(one.frame(n), other.frame(n)) for n in range(kept.encoding.frames))
    except BadFile:  # A damaged copy adds nothing, and damage to the kept file shows when that is read.
        return False
