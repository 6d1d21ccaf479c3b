"""What a SEG and an RTSTRUCT that `restore` writes have in common: the patient, the study and the images."""

import io
import re
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.metadata import version
from typing import Any

import numpy as np
import pydicom
from pydicom import Dataset, uid
from pydicom.valuerep import validate_value

from voxelbeam import storage
from voxelbeam.errors import BadFile, some
from voxelbeam.geometry import in_millimetres
from voxelbeam.storage import Entry
from voxelbeam.transforms.formats.dicom.case_volume import OTHER_FORMAT, VolumeFinder
from voxelbeam.transforms.formats.dicom.header import read_header
from voxelbeam.transforms.formats.dicom.stack import Stack
from voxelbeam.transforms.formats.segments import Code, Segment, Segments
from voxelbeam.transforms.formats.writer import RestoredLabel
from voxelbeam.transforms.voxels.orientation import axes_towards, oriented_view

ALGORITHM = "voxelbeam restore"
LONGEST_NAME_BYTES = 64
_ONE_AT_A_TIME = threading.Lock()
_NEEDED = ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID", "SOPClassUID")
_OF_EACH_IMAGE = (*_NEEDED, "NumberOfFrames", "FrameOfReferenceUID")
_IDENTITY = ("StudyInstanceUID", "PatientID", "PatientName")
# The standard lets these be empty but not absent, and anonymisers remove or spoil them.
_MAY_BE_EMPTY = (
    *("PatientBirthDate", "PatientSex", "AccessionNumber", "StudyID", "StudyDate", "StudyTime"),
    "ReferringPhysicianName",
)
_COPIED = (
    *("IssuerOfPatientID", "IssuerOfPatientIDQualifiersSequence", "IssuerOfAccessionNumberSequence"),
    *("StudyDescription", "PatientAge", "PatientSize", "PatientWeight"),
)
_HOW_DEIDENTIFIED = ("DeidentificationMethod", "DeidentificationMethodCodeSequence")


@contextmanager
def without_warnings() -> Iterator[None]:
    """Of the source's own oddities, which a writer copies. Two threads at once would leave all warnings off."""
    with _ONE_AT_A_TIME, warnings.catch_warnings(action="ignore"):
        yield


class LabelledSeries:
    """A label on the true slices of its volume, and the images that those are.

    Raises `BadFile` if the volume is not at hand, or cannot be referred to.
    """

    def __init__(self, label: RestoredLabel) -> None:
        volume = label.kept.setdefault("volumes", VolumeFinder()).volume_of(label)
        stack: Stack = volume.stack
        self.stack = stack
        self.planes = oriented_view(label.voxels, axes_towards(in_millimetres(label.grid), stack.grid))
        if not stack.is_even:  # A segmentation belongs on the true slices, and not on those between them.
            self.planes = self.planes[np.rint(stack.depths / stack.gap).astype(int)]
        self.images = list(storage.read_each(_read_image, volume.files))
        """One for each file, with little more than its UIDs."""
        self.first, self.path = _read_image(volume.files[0], whole=True), volume.files[0].path
        self.first.decode()  # From its own character set.
        self.orientation, self.positions = stack.orientation, [one.position for one in stack.slices]
        header = read_header(volume.files[0])
        if header.is_flat:  # Its grid lies at the origin, whatever it states.
            plane = header.frames[stack.slices[0].frame].plane
            self.orientation, self.positions = plane.orientation, [plane.position]
        self.is_placed = bool(self.orientation and self.positions[0] and stack.pixel_spacing)

    @property
    def identity(self) -> tuple[str, int]:
        """What tells this volume from any other."""
        start = self.stack.slices[0]
        return self.images[start.file].SOPInstanceUID, start.frame

    def slice_reference(self, k: int) -> Dataset:
        one = self.stack.slices[k]
        found = reference(image := self.images[one.file])
        if int(image.get("NumberOfFrames") or 1) > 1:
            found.ReferencedFrameNumber = one.frame + 1
        return found

    def new_instance(self, content: str, copied: Sequence[str] = (), **elements: Any) -> Dataset:
        """A new series of the same study, with these `elements`, and those that are `copied` from the images.

        The same `content` gets the same UIDs, so that an archive does not store a prediction twice.
        """
        source = self.first
        dataset = item(
            SpecificCharacterSet="ISO_IR 192",
            SOPInstanceUID=uid.generate_uid(entropy_srcs=["instance", content]),
            SeriesInstanceUID=uid.generate_uid(entropy_srcs=["series", content]),
            SeriesDescription="voxelbeam prediction",
            InstanceNumber=1,
            Manufacturer="voxelbeam",
            ManufacturerModelName="voxelbeam",
            SoftwareVersions=version("voxelbeam"),
            **elements,
        )
        for keyword in (*_IDENTITY, *_MAY_BE_EMPTY):
            setattr(dataset, keyword, source.get(keyword, "") if keyword in _IDENTITY else "")
        # The standard lets a file say that it is de-identified only if it also says how.
        says_how = any(_is_valid(source, keyword) for keyword in _HOW_DEIDENTIFIED)
        deidentified = ("PatientIdentityRemoved", *_HOW_DEIDENTIFIED) if says_how else ()
        for keyword in (*_MAY_BE_EMPTY, *_COPIED, *copied, *deidentified):
            if _is_valid(source, keyword):
                dataset.add(source[keyword])
        return dataset


def _read_image(file: Entry, whole: bool = False) -> Dataset:
    with storage.open(file) as stream:
        wanted = None if whole else list(_OF_EACH_IMAGE)
        image = pydicom.dcmread(stream, stop_before_pixels=True, force=True, specific_tags=wanted)
    if missing := [keyword for keyword in _NEEDED if not image.get(keyword)]:
        cause = f"It has no {some(missing)}, so no SEG or RTSTRUCT can refer to it."
        raise BadFile(file.path, cause, OTHER_FORMAT)
    return image


def _is_valid(source: Dataset, keyword: str) -> bool:
    """Whether the element has a value, and one for which no archive would refuse the file."""
    if not source.get(keyword):
        return False
    element = source[keyword]
    try:
        for value in element.value if element.VM > 1 else [element.value]:
            validate_value(element.VR, str(value), pydicom.config.RAISE)
    except ValueError:
        return False
    return keyword != "PatientSex" or element.value in ("M", "F", "O")


def reference(image: Dataset) -> Dataset:
    return item(ReferencedSOPClassUID=image.SOPClassUID, ReferencedSOPInstanceUID=image.SOPInstanceUID)


def stated(segments: Segments) -> str:
    """What `--segments` adds to a file's content. Another code or colour makes it another instance."""
    return repr((sorted(segments.described.items()), dict(segments.series))) if segments.keys else ""


def series_elements(segments: Segments) -> dict[str, str]:
    """What `--segments` says of the whole file, and what the standard then wants beside it."""
    needed = {"ClinicalTrialCoordinatingCenterName": ""} if "ClinicalTrialSeriesID" in segments.series else {}
    return needed | dict(segments.series)


def short_name(name: str, most_bytes: int = LONGEST_NAME_BYTES) -> str:
    allowed = re.sub(r"[\x00-\x1f\x7f]", " ", name).replace("\\", "/").strip()
    return allowed.encode()[:most_bytes].decode(errors="ignore")


def item(**elements: Any) -> Dataset:
    """Without those of the `elements` that are None."""
    dataset = Dataset()
    for keyword, value in elements.items():
        if value is not None:
            setattr(dataset, keyword, value)
    return dataset


def coded(code: Code | None, **modifiers: Any) -> list[Dataset] | None:
    if not code:
        return None
    return [
        item(CodeValue=code.value, CodingSchemeDesignator=code.scheme, CodeMeaning=code.meaning, **modifiers)
    ]


def codes_of(segment: Segment, type_keyword: str) -> dict[str, Any]:
    """The elements that say what a structure is. The two kinds of file differ in the keyword of its type."""
    return {
        "SegmentedPropertyCategoryCodeSequence": coded(segment.category),
        type_keyword: coded(
            segment.type, SegmentedPropertyTypeModifierCodeSequence=coded(segment.type_modifier)
        ),
        "AnatomicRegionSequence": coded(
            segment.region, AnatomicRegionModifierSequence=coded(segment.region_modifier)
        ),
    }


def algorithm_of(segment: Segment) -> tuple[str, str | None]:
    """The type and the name of what has drawn a structure. A hand has no name."""
    kind = segment.algorithm_type or "AUTOMATIC"
    return kind, None if kind == "MANUAL" else segment.algorithm_name or ALGORITHM


def encoded(dataset: Dataset, syntax: uid.UID) -> bytes:
    dataset.ensure_file_meta()
    dataset.file_meta.TransferSyntaxUID = syntax
    dataset.save_as(buffer := io.BytesIO(), enforce_file_format=True)
    return buffer.getvalue()
