"""What a format provides to `restore`: a label as the bytes of a file, with the mark by which it knows its own.

The mark stands near the file's start, where the format has room for a comment, and holds a hash of all that
follows. So it travels with a copy, and a file that somebody has corrected since is no longer taken for ours.
"""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import xxhash

from voxelbeam import storage
from voxelbeam.errors import BadFile
from voxelbeam.geometry import Grid
from voxelbeam.transforms.formats.affines import unit_of
from voxelbeam.transforms.formats.segments import Segments
from voxelbeam.transforms.voxels.arrays import Array

OWN_FOLDER = "Give --to a folder of its own."
_START_BYTES = 256
_MARK = re.compile(rb"voxelbeam (restore|export) ([0-9a-f]{16}) ([0-9]{1,19}) ([0-9a-f]{16})")


@dataclass(frozen=True)
class RestoredLabel:
    """A label on its source's grid, and what is known of that source."""

    case_id: str
    voxels: Array
    """The source's own values, as integers `[k, j, i]`."""
    grid: Grid
    names: Mapping[int, str] = field(default_factory=dict)
    """The name of each class but the background, by its value in `voxels`."""
    has_structures: bool = False
    """Whether the classes were made of named structures."""
    has_source_format: bool = False
    """Whether it is written in the format that its source's is restored as."""
    header: Mapping[str, Any] = field(default_factory=dict)
    """The source's `Scan.header`, if it has its source's format and the dataset has kept that."""
    has_source_label: bool = False
    """Whether that source is a label file. Otherwise it is the case's first image."""
    masks: int = 0
    """How many masks the source's label is made of, if it is not stored as indices."""
    files: tuple[str, ...] = ()
    """Where the case's files lay when the dataset was built, as `CaseRow.files`."""
    first_slice: tuple[Any, ...] = ()
    """The path and frame of the first slice of the DICOM volume that it lies on, if the dataset has kept them."""
    channels: tuple[str, ...] = ("image",)
    leading_channel: int = 0
    """The one on whose grid the case lies."""
    dataset: str = "0" * 16
    kept: dict[str, Any] = field(default_factory=dict)
    """What the writer keeps from one label of a call to the next."""
    background: int = 0
    ignored: int | None = None
    """These two are values in `voxels`."""
    segments: Segments = field(default_factory=Segments)
    """What `--segments` says, with each class by its value in `voxels`."""

    @property
    def axes(self) -> int:
        """2 for one slice whose source has two axes, or says nothing of a third; otherwise 3."""
        return 2 if self.grid.shape[0] == 1 and (self.header.get("axes") == 2 or not self.grid.affine) else 3

    @property
    def unit(self) -> float:
        """The millimetres in a unit of the coordinates to write: the source's own in its format, and else 1."""
        return unit_of(self.grid) if self.has_source_format else 1.0

    def mark(self, rest: bytes) -> bytes:
        """Under 80 bytes of ASCII that a file must have within its first 256. `rest` is the file after it."""
        return mark_of("restore", self.dataset, rest)

    def marked(self, data: bytes, room: int, start: int = 0) -> bytes:
        """A file's `data`, with the mark in the `room` that it has left blank from `start` on."""
        rest = data[start + room :]
        return data[:start] + self.mark(rest).ljust(room, b"\0") + rest


@dataclass(frozen=True)
class Writer:
    name: str
    """What `restore --format` calls it."""
    suffix: str | Callable[[RestoredLabel], str]
    encode: Callable[[RestoredLabel], bytes]
    """Raises `BadFile` for a label that the format cannot hold."""
    segment_keys: Collection[str] = ()
    """Those of a `--segments` file that it writes."""

    def suffix_for(self, label: RestoredLabel) -> str:
        return self.suffix if isinstance(self.suffix, str) else self.suffix(label)


def dataset_key(fingerprint: str) -> str:
    """What stands for a dataset in a mark."""
    return xxhash.xxh3_64_hexdigest(fingerprint.encode())


def mark_of(command: str, key: str, rest: bytes) -> bytes:
    return f"voxelbeam {command} {key} {len(rest)} {xxhash.xxh3_64_hexdigest(rest)}".encode()


class Mark(NamedTuple):
    key: str
    size: int
    digest: str

    @classmethod
    def of(cls, file: storage.Entry, command: str) -> "Mark | None":
        """The one that `command` has left in a file, if any. A broken link has none."""
        found = _MARK.search(storage.read_range(file, 0, _START_BYTES)) if file.size else None
        if not found or found[1].decode() != command:
            return None
        return cls(found[2].decode(), int(found[3]), found[4].decode())

    def is_true_of(self, file: storage.Entry) -> bool:
        """Whether the file is whole and unchanged."""
        start = file.size - self.size
        if not 0 <= start <= 4 * _START_BYTES:
            return False
        return xxhash.xxh3_64_hexdigest(storage.read_range(file, start, file.size)) == self.digest


def marked_dataset(file: storage.Entry) -> str | None:
    """The key of the dataset that `restore` wrote the file for, or None if it did not write it as it is."""
    mark = Mark.of(file, "restore")
    return mark.key if mark and mark.is_true_of(file) else None


def write_result(path: str, data: bytes, replacing: bool) -> None:
    """Unless it is `replacing` a file that was checked, whatever stands at `path` by now is kept."""
    if replacing:
        storage.write(path, data)
    elif storage.create(path, [data]) != storage.Stored.of([data]):
        raise BadFile(path, "Something else wrote this file just now, and it is kept.", OWN_FOLDER)
    elif not storage.is_remote(path) and not storage.stat(path):
        raise BadFile(path, "A folder of this name stands in the way.", OWN_FOLDER)
