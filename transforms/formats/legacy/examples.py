"""Record files that other programs wrote: their `tf.train.Example`s, checked feature by feature."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from voxelbeam import storage
from voxelbeam.errors import BadFile, some
from voxelbeam.records import FOOTER_BYTES, HEADER_BYTES, ParsedFeature, parse_example, read_records
from voxelbeam.transforms.formats.scan import FETCH_AGAIN, decoding, failed_download
from voxelbeam.transforms.voxels.arrays import Array

ONE_KIND = "Give one kind of record at a time, in a form that docs/older-scripts.md describes."


@dataclass(frozen=True)
class Example:
    path: str
    offset: int
    length: int
    """Of the record in its file, framing included."""
    features: dict[str, ParsedFeature]

    def data(self, name: str) -> memoryview:
        match self.features.get(name):
            case [data]:
                return data
        raise self._lacks(name, "one byte string")

    def number(self, name: str) -> int:
        values = self.features.get(name)
        if isinstance(values, np.ndarray) and values.dtype.kind == "i" and values.size == 1 and values[0] > 0:
            return int(values[0])
        raise self._lacks(name, "one positive integer")

    def floats(self, name: str) -> Array:
        values = self.features.get(name)
        if isinstance(values, np.ndarray) and values.dtype.kind == "f":
            return values
        raise self._lacks(name, "a list of floats")

    def _lacks(self, name: str, kind: str) -> BadFile:
        cause = (
            f"Its record at byte {self.offset:,} has no feature {name} that is {kind}. "
            f"It has {some(sorted(self.features), 8) or 'no features'}."
        )
        return BadFile(self.path, cause, ONE_KIND)


def read_examples(file: str | storage.Entry, offset: int = 0) -> Iterator[Example]:
    """At least one, or a `BadFile` that says why not."""
    path, start = file if isinstance(file, str) else file.path, offset
    try:
        for record in read_records(file, offset=offset):
            with decoding(path, "a file of tf.train.Examples"):
                features = parse_example(record)
            length = HEADER_BYTES + len(record) + FOOTER_BYTES
            yield Example(path, offset, length, features)
            offset += length
    except BadFile as error:
        raise _plainer_fault(file, path) or error from None
    if offset == start:
        raise BadFile(path, "The file is empty.", FETCH_AGAIN)


def _plainer_fault(file: str | storage.Entry, path: str) -> BadFile | None:
    with storage.open(file) as stream:
        start = stream.read(64)
    if start.startswith(b"\x1f\x8b\x08"):
        return BadFile(path, "It is compressed with gzip.", "Unpack it, as with gunzip, under the same name.")
    cause = failed_download(start)
    return BadFile(path, cause, FETCH_AGAIN) if cause else None
