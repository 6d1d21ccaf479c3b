"""TFRecord files of `tf.train.Example`, without TensorFlow.

The wire format is our own code since protobuf copies each payload: it parses 60 MB in 80 ms, and this in 0.1 ms.
Nor can protobuf stream a record out, or find a feature without reading all of them.
"""

import itertools
import struct
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, BinaryIO, NamedTuple

import google_crc32c
import numpy as np
from isal import igzip, isal_zlib
from numpy.typing import NDArray

from voxelbeam import storage
from voxelbeam.errors import BadFile
from voxelbeam.storage import Buffer

MAX_RECORD_BYTES = (1 << 31) - 1  # Protobuf's limit.
MAX_PAYLOAD_BYTES = MAX_RECORD_BYTES - (1 << 20)  # Leaves room for a record's small features.
HEADER_BYTES, FOOTER_BYTES = 12, 4
_BYTES_LIST, _FLOAT_LIST, _INT64_LIST = 1, 2, 3
_GZIP_WINDOW = 31


@dataclass(frozen=True)
class Payload:
    """A bytes feature that is produced piece by piece."""

    size: int
    chunks: Iterable[Buffer]


Feature = bytes | Payload | Sequence[int] | NDArray[Any]
"""A float32 array is a float list; other numbers are an int64 list."""

ParsedFeature = list[memoryview] | NDArray[Any]

ReadAt = Callable[[int, int], Buffer]
"""Gives a file's bytes from an offset: as many as asked for, or fewer at its end."""


class Span(NamedTuple):
    """Some bytes of a file."""

    start: int
    size: int

    @property
    def stop(self) -> int:
        return self.start + self.size


def numpy_dtype(name: str) -> np.dtype[Any]:
    """The type of a manifest's `dtype` or `label_dtype`."""
    if name == "bfloat16":
        import ml_dtypes

        bfloat16: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
        return bfloat16
    return np.dtype(name)


def encode_record(features: Mapping[str, Feature]) -> Iterator[Buffer]:
    """One framed record, in pieces."""
    return framed(encode_example(features))


def encode_example(features: Mapping[str, Feature]) -> Payload:
    """Features go out sorted by name, so that the bytes repeat."""
    return _field(1, _concatenated([_map_entry(name, features[name]) for name in sorted(features)]))


def framed(payload: Payload) -> Iterator[Buffer]:
    length = struct.pack("<Q", payload.size)
    yield length + _masked(google_crc32c.value(length))
    crc = 0
    for chunk in payload.chunks:
        crc = google_crc32c.extend(crc, chunk)
        yield chunk
    yield _masked(crc)


def unframed(frame: Buffer) -> memoryview:
    """What one whole frame holds. ValueError if it is damaged."""
    view = memoryview(frame)
    payload = view[HEADER_BYTES:-FOOTER_BYTES]
    if _record_length(bytes(view[:HEADER_BYTES]), "a frame") != len(payload):
        raise ValueError("a frame is not of the size that was listed")
    if _masked(google_crc32c.value(payload)) != view[-FOOTER_BYTES:]:
        raise ValueError("a frame fails its checksum")
    return payload


def gzipped(chunks: Iterable[Buffer]) -> Iterator[bytes]:
    compressor = isal_zlib.compressobj(1, wbits=_GZIP_WINDOW)
    for chunk in chunks:
        yield compressor.compress(chunk)
    yield compressor.flush()


def read_records(
    file: str | storage.Entry, compression: str = "none", *, skip: int = 0, offset: int = 0
) -> Generator[bytes, None, None]:
    """A file's records, checksums checked, from the byte `offset` and after passing over `skip` of them."""
    path = file if isinstance(file, str) else file.path
    with storage.open(file) as raw:
        stream: Any = igzip.IGzipFile(fileobj=raw, mode="rb") if compression == "gzip" else raw
        try:
            stream.seek(offset)
            yield from _unframe(stream, skip)
        except (ValueError, EOFError, igzip.BadGzipFile, isal_zlib.error) as error:
            raise BadFile(path, f"It is damaged: {error}.", "Copy or build it again.") from None


def parse_example(record: Buffer) -> dict[str, ParsedFeature]:
    """Each feature as a list of byte strings, or a float32 or int64 array. ValueError if it is no Example."""
    features: dict[str, ParsedFeature] = {}
    for number, body in _fields(memoryview(record)):
        for _, entry in _fields(body) if number == 1 else ():
            parts = dict(_fields(entry))
            for kind, values in _fields(parts.get(2, memoryview(b""))):
                features[bytes(parts.get(1, b"")).decode()] = _parse_list(kind, values)
    return features


def locate_example(read: ReadAt, offset: int) -> Span:
    """Where the Example lies whose record begins at `offset`. ValueError if none begins there."""
    return Span(offset + HEADER_BYTES, _record_length(bytes(read(offset, HEADER_BYTES)), f"byte {offset:,}"))


def locate_features(read: ReadAt, example: Span) -> dict[str, Span]:
    """Where each feature's value lies in an Example that `encode_record` wrote, without reading the values.

    A value is one byte string, or packed floats or integers. ValueError if the Example is of another form.
    """

    def field(at: int) -> Span:
        head = memoryview(read(at, 11))  # A tag and the longest number.
        size, start = _read_varint(head, 1)
        if head[0] & 7 != 2 or at + start + size > example.stop:
            raise ValueError(f"the field at byte {at:,} does not fit its record")
        return Span(at + start, size)

    features = {}
    at = field(example.start).start
    while at < example.stop:
        entry = field(at)
        name = field(entry.start)
        values = field(field(name.stop).start)
        features[bytes(read(*name)).decode()] = field(values.start) if values.size else values
        at = entry.stop
    return features


def parse_integers(packed: Buffer) -> NDArray[np.int64]:
    """The numbers of a packed int64 list. ValueError if it is none."""
    groups = np.frombuffer(packed, np.uint8)
    if not groups.size:
        return np.zeros(0, np.int64)
    lasts = np.flatnonzero(groups < 0x80)
    lengths = np.diff(lasts, prepend=-1)
    if groups[-1] >= 0x80 or lengths.max() > 10:
        raise ValueError("a number is cut short")
    firsts = lasts - lengths + 1
    shifts = 7 * (np.arange(groups.size) - np.repeat(firsts, lengths))
    numbers = np.bitwise_or.reduceat((groups & 0x7F).astype(np.uint64) << shifts.astype(np.uint64), firsts)
    return numbers.view(np.int64)


def _record_length(header: bytes, place: str) -> int:
    if len(header) < HEADER_BYTES or _masked(google_crc32c.value(header[:8])) != header[8:]:
        raise ValueError(f"{place} has no valid TFRecord header")
    length: int = struct.unpack("<Q", header[:8])[0]
    if length > MAX_RECORD_BYTES:
        raise ValueError(f"{place} claims {length:,} bytes")
    return length


def _unframe(stream: BinaryIO, skip: int) -> Iterator[bytes]:
    for index in itertools.count():
        header = stream.read(HEADER_BYTES)
        if not header:
            return
        length = _record_length(header, f"record {index}")
        if index < skip:
            stream.seek(length + FOOTER_BYTES, 1)
            continue
        record, footer = stream.read(length), stream.read(FOOTER_BYTES)
        if len(footer) < FOOTER_BYTES:
            raise ValueError(f"it ends in the middle of record {index}")
        if _masked(google_crc32c.value(record)) != footer:
            raise ValueError(f"record {index} fails its checksum")
        yield record


def _masked(crc: int) -> bytes:
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def _map_entry(name: str, value: Feature) -> Payload:
    if isinstance(value, bytes | Payload):
        kind, content = _BYTES_LIST, value
    elif isinstance(value, np.ndarray) and value.dtype == np.float32:
        kind, content = (
            _FLOAT_LIST,
            Payload(value.nbytes, [np.ascontiguousarray(value).reshape(-1).data.cast("B")]),
        )
    else:
        kind, content = _INT64_LIST, _varints(value)
    return _field(1, _concatenated([_field(1, name.encode()), _field(2, _field(kind, _field(1, content)))]))


def _field(number: int, content: bytes | Payload) -> Payload:
    body = Payload(len(content), [content]) if isinstance(content, bytes) else content
    head = bytes([number << 3 | 2]) + _varint(body.size)
    if isinstance(content, bytes):
        return Payload(len(head) + len(content), [head + content])
    return Payload(len(head) + body.size, itertools.chain([head], body.chunks))


def _concatenated(parts: list[Payload]) -> Payload:
    return Payload(sum(part.size for part in parts), itertools.chain(*(part.chunks for part in parts)))


def _varint(number: int) -> bytes:
    number &= (1 << 64) - 1
    groups = bytearray()
    while number > 0x7F:
        groups.append(number & 0x7F | 0x80)
        number >>= 7
    groups.append(number)
    return bytes(groups)


def _varints(numbers: Sequence[int] | NDArray[Any]) -> bytes:
    if len(numbers) < 32:
        return b"".join(_varint(int(number)) for number in numbers)
    unsigned = np.asarray(numbers, np.int64).view(np.uint64)
    shifted = unsigned[:, None] >> np.arange(0, int(unsigned.max()).bit_length() or 1, 7, dtype=np.uint64)
    groups = (shifted & 0x7F).astype(np.uint8) | (shifted > 0x7F).view(np.uint8) << 7
    used = shifted > 0
    used[:, 0] = True
    return bytes(groups[used])


def _read_varint(data: memoryview, at: int) -> tuple[int, int]:
    number = 0
    for place, group in enumerate(data[at : at + 10]):
        number |= (group & 0x7F) << 7 * place
        if group < 0x80:
            return number, at + place + 1
    raise ValueError("a number is cut short")


def _fields(data: memoryview) -> Iterator[tuple[int, memoryview]]:
    """Each field's number and raw bytes, so that packed and unpacked lists read alike."""
    at = 0
    while at < len(data):
        tag, start = _read_varint(data, at)
        match tag & 7:
            case 0:
                _, at = _read_varint(data, start)
            case 2:
                length, start = _read_varint(data, start)
                at = start + length
            case 5:
                at = start + 4
            case _:
                raise ValueError("a field has an unknown type")
        if at > len(data):
            raise ValueError("a field is cut short")
        yield tag >> 3, data[start:at]


def _parse_list(kind: int, data: memoryview) -> ParsedFeature:
    parts = [part for _, part in _fields(data)]
    if kind == _BYTES_LIST:
        return parts
    packed = parts[0] if len(parts) == 1 else memoryview(b"".join(parts))
    return np.frombuffer(packed, "<f4") if kind == _FLOAT_LIST else parse_integers(packed)
