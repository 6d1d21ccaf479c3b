"""From an indexed volume or label file to a `Source`, and from that to its `Scan`."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import MISSING, dataclass, fields, is_dataclass, replace
from typing import Any

from pydantic import TypeAdapter

from voxelbeam import storage
from voxelbeam.errors import BadFile, plural, some
from voxelbeam.recipe import Recipe
from voxelbeam.storage import Entry
from voxelbeam.transforms.case import Source
from voxelbeam.transforms.formats.dicom.header import read_header
from voxelbeam.transforms.formats.dicom.labels import LabelScan
from voxelbeam.transforms.formats.dicom.placement import DrawnOn
from voxelbeam.transforms.formats.dicom.series import Item, damaged_neighbour, sort_into_series
from voxelbeam.transforms.formats.dicom.stack import Slice, Stack
from voxelbeam.transforms.formats.dicom.suv import IN_ONE_ZONE
from voxelbeam.transforms.formats.dicom.volume import VolumeScan
from voxelbeam.transforms.formats.scan import Scan
from voxelbeam.transforms.voxels.arrays import Array


@dataclass(frozen=True)
class _Part:
    """What the index has learnt of a source. Without a stack, the source is a label file."""

    stack: Stack | None = None
    drawn_on: DrawnOn | None = None


_PART = TypeAdapter(_Part)
# A part's text counts in the frozen fingerprint, and release 0.2.0 wrote these even at their defaults.
_ALWAYS_WRITTEN = {"stack", "drawn_on", "no_suv", "inverted", "padding", "deflated_from"}


def as_read(item: Item, recipe: Recipe) -> Item:
    """Raw PET is told nothing of its SUV. Its factors count in its fingerprint, so no correction may change them."""
    if recipe.pet != "raw":
        return item
    return replace(
        item,
        stack=item.former_stack or item.stack,
        warnings=tuple((kind, detail) for kind, detail in item.warnings if kind != "not_suv"),
        corrections=tuple(one for one in item.corrections if one != IN_ONE_ZONE),
    )


def source_of(item: Item, drawn_on: Stack | None = None, only: Sequence[tuple[str, int]] = ()) -> Source:
    """A reference to an indexed volume, or to a label file that belongs to the volume `drawn_on`.

    `only` are the images whose part of the label is meant, where it has parts on other frames too.
    """
    part = _Part(item.stack, replace(DrawnOn.of(drawn_on), only=tuple(only)) if drawn_on else None)
    text = _PART.dump_json(part, exclude=_unset(part)).decode()
    return Source(
        item.files[0],
        "dicom",
        others=item.files[1:],
        part=text,
        description=item.description,
        warnings=item.warnings,
        corrections=item.corrections,
    )


def _unset(value: Any) -> dict[Any, Any]:
    """The newer fields within `value` that are at their defaults, as pydantic's `exclude` takes them."""
    unset: dict[Any, Any] = {}
    if isinstance(value, Slice):  # It is written by position, so only its end can be left off.
        for place, name in reversed(list(enumerate(value._fields))):
            if value[place] != value._field_defaults.get(name, MISSING):
                break
            unset[place] = True
    elif isinstance(value, tuple):
        unset = dict(enumerate(map(_unset, value)))
    elif is_dataclass(value):
        for field in fields(value):
            own = getattr(value, field.name)
            default = field.default if field.default_factory is MISSING else field.default_factory()
            unset[field.name] = (field.name not in _ALWAYS_WRITTEN and own == default) or _unset(own)
    return {key: within for key, within in unset.items() if within}


def open_dicom(source: Source, files: ExitStack, recipe: Recipe) -> Scan:
    """The scan of a source. Unless it comes from the index, its files' headers are read now."""
    if source.part:
        return _scan(source, files, recipe, _PART.validate_json(source.part), source.files)
    first, *_ = frames = [as_read(item, recipe) for item in _only_scan(source.files)]
    scans = [_scan(source, files, recipe, _Part(item.stack), item.files) for item in frames]
    scan = _Frames(source, files, recipe, scans, frames) if frames[1:] else scans[0]
    # Here a table or a name has put the case's files together, and no header.
    scan.provenance = {"patients": first.patient_id, "frames of reference": first.frame_of_reference}
    scan.description = first.scan_description
    for item in frames:
        scan.warnings |= item.warnings
        scan.corrections += item.corrections
    return scan


class _Frames(Scan):
    """The frames of a series as one scan, as a 4-D file holds them."""

    def __init__(
        self, source: Source, files: ExitStack, recipe: Recipe, scans: Sequence[Scan], items: Sequence[Item]
    ) -> None:
        super().__init__(source, files, recipe)
        self._scans, self._words = scans, tuple(item.frame.replace(" ", "_") for item in items)
        self.grid, self.channels, self.unit = scans[0].grid, scans[0].channels * len(scans), scans[0].unit
        self.channel_names = scans[0].channel_names
        self.voxel_bytes = max(scan.voxel_bytes for scan in scans)
        self.is_costly = True  # Finding a frame takes the headers of all.
        self.header = scans[source.take[0] // scans[0].channels].header
        for scan in scans:
            self.warnings |= scan.warnings

    @property
    def frame_names(self) -> tuple[str, ...]:
        return self._words

    def read_channels(self, take: Sequence[int]) -> list[Array]:
        places = [divmod(index, self._scans[0].channels) for index in take]
        frames = {frame: self._scans[frame].read_image() for frame in {frame for frame, _ in places}}
        return [frames[frame][colour] for frame, colour in places]


def _scan(source: Source, files: ExitStack, recipe: Recipe, part: _Part, entries: Sequence[Entry]) -> Scan:
    if part.stack:
        return VolumeScan(source, files, recipe, part.stack, entries)
    return LabelScan(source, files, recipe, entries[0], part.drawn_on)


def _only_scan(files: Sequence[Entry]) -> list[Item]:
    """The frames of the one scan among `files`, or else their one label file."""
    headers = list(storage.read_each(read_header, files))
    found = sort_into_series(headers)
    # What a user names is wanted, even if it is called a scout, or is a dose.
    if not any(not item.reason for series in found for item in series.items):
        found = sort_into_series(replace(header, description="") for header in headers)
    for series in found:
        for _, fault in series.damaged:
            fault = damaged_neighbour(fault) if len(files) > 1 else fault
            raise BadFile.of(fault)
    items = [item for series in found for item in series.items]
    items = [item for item in items if not item.reason] or items
    items = [item for item in items if item.kind == "volume"] or items
    if not items:
        reasons = sorted({reason for series in found for _, reason in series.left_out}) or [
            "files that are not DICOM"
        ]
        subject = "It is among the" if len(files) == 1 else "Its folder holds no volume, only"
        raise BadFile(files[0].path, f"{subject} {some(reasons)}.", "Name the folder of a series of images.")
    if len(scans := {item.scan: item for item in items}) > 1:
        held = f"{plural(len(scans), items[0].kind)}: {some(item.scan_title for item in scans.values())}"
        remedy = "Name a folder of one volume, or choose among them with voxelbeam index."
        raise BadFile(files[0].path, f"{'It' if len(files) == 1 else 'Its folder'} holds {held}.", remedy)
    if own := next((item.fault for item in items if item.fault), None):
        raise BadFile.of(own)
    return items
