"""A DICOM volume or label file as a `Scan`."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import MISSING, dataclass, fields, is_dataclass, replace
from typing import Any

from pydantic import TypeAdapter

from voxelbeam import storage
from voxelbeam.errors import BadFile, plural, some
from voxelbeam.geometry import Grid
from voxelbeam.recipe import Recipe
from voxelbeam.storage import Entry
from voxelbeam.transforms.case import Source
from voxelbeam.transforms.formats.dicom import tags
from voxelbeam.transforms.formats.dicom.contours import StructureSet
from voxelbeam.transforms.formats.dicom.elements import read_elements, read_start
from voxelbeam.transforms.formats.dicom.header import read_header
from voxelbeam.transforms.formats.dicom.placement import DrawnOn, reaches_outside
from voxelbeam.transforms.formats.dicom.references import read_references
from voxelbeam.transforms.formats.dicom.segmentation import Segmentation
from voxelbeam.transforms.formats.dicom.series import Item, damaged_neighbour, sort_into_series
from voxelbeam.transforms.formats.dicom.stack import Slice, Stack
from voxelbeam.transforms.formats.dicom.volume import hides_tissue, read_voxels, voxel_bytes
from voxelbeam.transforms.formats.scan import Scan, decoding
from voxelbeam.transforms.voxels.arrays import Array


@dataclass(frozen=True)
class _Part:
    """What the index has learnt of a source. Without a stack, the source is a label file."""

    stack: Stack | None = None
    drawn_on: DrawnOn | None = None


_PART = TypeAdapter(_Part)
# A part's text counts in the frozen fingerprint, and release 0.2.0 wrote these even at their defaults.
_ALWAYS_WRITTEN = {"stack", "drawn_on", "no_suv", "inverted", "padding", "deflated_from"}


def source_of(item: Item, drawn_on: Stack | None = None) -> Source:
    """A reference to an indexed volume, or to a label file that belongs to the volume `drawn_on`."""
    part = _Part(item.stack, DrawnOn.of(drawn_on) if drawn_on else None)
    text = _PART.dump_json(part, exclude=_unset(part)).decode()
    return Source(item.files[0], "dicom", others=item.files[1:], part=text)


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
    item = _only_item(source.files)
    scan = _scan(source, files, recipe, _Part(item.stack), item.files)
    # Here a table or a name has put the case's files together, and no header.
    scan.provenance = {"patients": item.patient_id, "frames of reference": item.frame_of_reference}
    return scan


def _scan(source: Source, files: ExitStack, recipe: Recipe, part: _Part, entries: Sequence[Entry]) -> Scan:
    if part.stack:
        return VolumeScan(source, files, recipe, part.stack, entries)
    return LabelScan(source, files, recipe, entries[0], part.drawn_on)


class VolumeScan(Scan):
    channels = 1

    def __init__(
        self, source: Source, files: ExitStack, recipe: Recipe, stack: Stack, entries: Sequence[Entry]
    ) -> None:
        super().__init__(source, files, recipe)
        self._stack, self._entries, self._suv = stack, entries, recipe.pet == "suv"
        self.grid, self.voxel_bytes = stack.grid, voxel_bytes(stack, self._suv)
        packed = any(encoding.is_compressed for encoding in stack.encodings)
        self.is_costly = packed or not stack.is_even or storage.is_remote(self.path)
        if not stack.is_even:
            before, cause = stack.unevenness()
            if not recipe.spacing:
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
        if hides_tissue(stack, stack.slices[0]):
            self.warnings["padding_in_tissue"] = "its padding value lies among those of tissue"

    def read_image(self) -> list[Array]:
        return [read_voxels(self._stack, self._entries, self._suv)]


class LabelScan(Scan):
    """A SEG or an RTSTRUCT. It has no grid of its own: its structures are drawn on the image's."""

    channels = 1
    grid = Grid((1, 1, 1))

    def __init__(
        self, source: Source, files: ExitStack, recipe: Recipe, file: Entry, drawn_on: DrawnOn | None
    ) -> None:
        super().__init__(source, files, recipe)
        self.path = file.path
        self._label: Segmentation | StructureSet
        with decoding(self.path, "DICOM"):
            dicom = read_elements(file, read_start(file))
            self.structures = read_references(dicom.elements, self.path).structures
            if dicom.elements.text(tags.MODALITY).upper() == "SEG":
                self._label = Segmentation(
                    dicom, files.enter_context(storage.open(file)), file.size, drawn_on
                )
            else:
                self._label = StructureSet(dicom.elements, drawn_on)
                if self._label.with_open_contours:
                    self.warnings["open_contours"] = some(self._label.with_open_contours)

    def read_image(self) -> list[Array]:
        raise BadFile(self.path, "It is a SEG or an RTSTRUCT, and no image.", "Give it as the case's label.")

    def read_structures(self, onto: Grid, wanted: Collection[str]) -> Iterator[tuple[str, Array]]:
        missed, cut, striped, placed = [], [], [], False
        for name in (name for name in self.structures if name in wanted):
            with decoding(self.path, "DICOM"):
                mask, outline = self._label.draw(name, onto)
            covers = bool(mask.any())
            placed |= covers
            if isinstance(self._label, StructureSet) and self._label.skipped_slices:
                striped.append(name)
                self.warnings["sparse_contours"] = some(striped)
            if covers and reaches_outside(outline, onto):
                cut.append(name)
                self.warnings["segments_outside"] = some(cut)
            elif outline and not covers:
                missed.append(name)
                self.warnings["structure_missed"] = some(missed)
            yield name, mask
            del mask
        if missed and not placed:
            cause = f"None of its structures ({some(missed)}) covers a voxel of the image, which has {onto}."
            raise BadFile(self.path, cause, "Check that they belong together, and that the series is whole.")


def _only_item(files: Sequence[Entry]) -> Item:
    """The one volume among `files`, or else their one label file."""
    headers = list(storage.read_each(read_header, files))
    found = sort_into_series(headers)
    if not any(
        series.items for series in found
    ):  # What a user names is wanted, even if it is called a scout.
        found = sort_into_series(replace(header, description="") for header in headers)
    for series in found:
        for _, fault in series.damaged:
            fault = damaged_neighbour(fault) if len(files) > 1 else fault
            raise BadFile(fault.file, fault.cause, fault.remedy)
    items = [item for series in found for item in series.items]
    items = [item for item in items if item.kind == "volume"] or items
    if not items:
        reasons = sorted({reason for series in found for _, reason in series.left_out}) or [
            "files that are not DICOM"
        ]
        subject = "It is among the" if len(files) == 1 else "Its folder holds no volume, only"
        raise BadFile(
            files[0].path, f"{subject} {some(reasons)}.", "Name a series of CT, MR, PT, DX, CR or MG."
        )
    if len(items) > 1:
        held = f"{plural(len(items), items[0].kind)}: {some(item.title for item in items)}"
        remedy = "Name a folder of one volume, or choose among them with voxelbeam index."
        raise BadFile(files[0].path, f"{'It' if len(files) == 1 else 'Its folder'} holds {held}.", remedy)
    if own := items[0].fault:
        raise BadFile(own.file, own.cause, own.remedy)
    return items[0]
