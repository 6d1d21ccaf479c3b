"""A label as an RT Structure Set that refers to its source images, so that a planning system opens it on its scan.

It is written with implicit VR, which every system reads, and in which a contour may take more than 64 KB.
"""

import itertools
import struct
from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime

import numpy as np
import xxhash
from pydicom import Dataset, uid
from pydicom.filebase import DicomBytesIO
from pydicom.filewriter import write_dataset
from pydicom.valuerep import CUSTOMIZABLE_CHARSET_VR

from voxelbeam.errors import BadFile
from voxelbeam.transforms.formats.dicom import tags
from voxelbeam.transforms.formats.dicom.derived import (
    LONGEST_NAME_BYTES,
    LabelledSeries,
    algorithm_of,
    codes_of,
    encoded,
    item,
    series_elements,
    short_name,
    stated,
    without_warnings,
)
from voxelbeam.transforms.formats.dicom.display_colours import distinct_colours, to_rgb
from voxelbeam.transforms.formats.dicom.elements import ITEM
from voxelbeam.transforms.formats.dicom.outlines import outlines_of
from voxelbeam.transforms.formats.dicom.stack import axes_of
from voxelbeam.transforms.formats.segments import RTSTRUCT_KEYS, Segment
from voxelbeam.transforms.formats.writer import RestoredLabel

_SERIES_NUMBER = 9901
_STUDY_CLASS = "1.2.840.10008.3.1.2.3.1"  # A study has no SOP class. By custom, this retired one stands in.
_OWN_KEYWORDS = {"ContentLabel": "StructureSetLabel", "ContentDescription": "StructureSetDescription"}
_LONGEST_DESCRIPTION_BYTES = 1024
# With its sign and an exponent, each still fits a decimal string's 16 characters.
_POINT = b"%.10g\\%.10g\\%.10g"


def as_rtstruct(label: RestoredLabel) -> bytes:
    """The bytes of an RTSTRUCT file. Each class becomes an ROI, in order, and then each other value that occurs.

    Raises `BadFile` if the label's volume is not at hand, or has no place in a frame of reference.
    """
    with without_warnings():
        series = LabelledSeries(label)
        space = _frame_of_reference(series)
        contours, described = _contours(series, label.background), label.segments.described
        values = [*label.names, *sorted({*contours, *described} - {*label.names})] or [1]
        segments = [described.get(value, Segment()) for value in values]
        names = [one.name or _name(label, value) for value, one in zip(values, segments, strict=True)]
        drawn = [contours.get(value, b"") for value in values]
        digests = list(map(xxhash.xxh3_128_hexdigest, drawn))

        dataset = _instance(
            series, repr(("RTSTRUCT", digests, names, series.identity, stated(label.segments)))
        )
        for keyword, text in series_elements(label.segments).items():
            if keyword in RTSTRUCT_KEYS:
                setattr(dataset, _OWN_KEYWORDS.get(keyword, keyword), text)
        dataset.FrameOfReferenceUID, dataset.PositionReferenceIndicator = space, ""
        dataset.ReferencedFrameOfReferenceSequence = [_references(series, space)]
        numbers = range(1, len(values) + 1)
        dataset.StructureSetROISequence = [
            _roi(space, *own) for own in zip(numbers, segments, names, _distinct(names), strict=True)
        ]
        dataset.ROIContourSequence = list(map(_roi_contour, numbers, _colours(segments), drawn))
        dataset.RTROIObservationsSequence = list(map(_observation, numbers, segments))
        if _is_latin(dataset):  # The older and more widely read of the two.
            dataset.SpecificCharacterSet = "ISO_IR 100"
        return encoded(dataset, uid.ImplicitVRLittleEndian)


def _frame_of_reference(series: LabelledSeries) -> str:
    spaces = {str(image.get("FrameOfReferenceUID") or "") for image in series.images}
    if not series.is_placed:
        lack = "It does not state its position, orientation and spacing"
    elif "" in spaces:
        lack = "Its series has images without a FrameOfReferenceUID"
    elif len(spaces) > 1:
        lack = f"Its series has {len(spaces)} frames of reference"
    else:
        return spaces.pop()
    cause = f"{lack}, and an RTSTRUCT's contours are millimetres in one frame of reference."
    raise BadFile(series.path, cause, "Restore it with --format dicom-seg, nifti or nrrd.")


def _instance(series: LabelledSeries, content: str) -> Dataset:
    now = datetime.now()
    return series.new_instance(
        content,
        SOPClassUID=uid.RTStructureSetStorage,
        Modality="RTSTRUCT",
        SeriesNumber=_SERIES_NUMBER,
        OperatorsName="",
        StructureSetLabel="PREDICTION",
        StructureSetDate=f"{now:%Y%m%d}",
        StructureSetTime=f"{now:%H%M%S}",
        ApprovalStatus="UNAPPROVED",
    )


def _references(series: LabelledSeries, space: str) -> Dataset:
    by_series = defaultdict(list)
    for k, one in enumerate(series.stack.slices):
        by_series[series.images[one.file].SeriesInstanceUID].append(series.slice_reference(k))
    study = item(
        ReferencedSOPClassUID=_STUDY_CLASS,
        ReferencedSOPInstanceUID=series.first.StudyInstanceUID,
        RTReferencedSeriesSequence=[
            item(SeriesInstanceUID=own, ContourImageSequence=images) for own, images in by_series.items()
        ],
    )
    return item(FrameOfReferenceUID=space, RTReferencedStudySequence=[study])


def _contours(series: LabelledSeries, background: int) -> Mapping[int, bytes]:
    """The items of each value's ContourSequence, as bytes: pydicom would make an object of every number."""
    down, across = series.stack.pixel_spacing
    along_row, down_column, _ = axes_of(series.orientation)
    items = defaultdict(list)
    for k, plane in enumerate(series.planes):
        corners, bounds, values = outlines_of(plane, background)
        points = (
            series.positions[k] + corners[:, :1] * across * along_row + corners[:, 1:] * down * down_column
        )
        numbers = (np.round(points, 6) + 0.0).ravel().tolist()
        start = _implicit(item(ContourImageSequence=[series.slice_reference(k)]))
        start += _element(tags.CONTOUR_GEOMETRIC_TYPE, b"CLOSED_PLANAR")
        for value, (first, end) in zip(values.tolist(), itertools.pairwise(bounds.tolist()), strict=True):
            data = b"\\".join([_POINT] * (end - first)) % tuple(numbers[3 * first : 3 * end])
            count = _element(tags.NUMBER_OF_CONTOUR_POINTS, b"%d" % (end - first))
            items[value].append(_element(ITEM, start + count + _element(tags.CONTOUR_DATA, data)))
    return {value: b"".join(items.pop(value)) for value in list(items)}


def _implicit(dataset: Dataset) -> bytes:
    buffer = DicomBytesIO()
    buffer.is_implicit_VR = buffer.is_little_endian = True
    write_dataset(buffer, dataset)
    return buffer.getvalue()


def _element(tag: int, value: bytes) -> bytes:
    padding = b" " * (len(value) % 2)
    return struct.pack("<HHI", tag >> 16, tag & 0xFFFF, len(value) + len(padding)) + value + padding


def _name(label: RestoredLabel, value: int) -> str:
    return label.names.get(value) or ("ignored" if value == label.ignored else str(value))


def _distinct(names: Sequence[str]) -> list[str]:
    """Planning systems know an ROI by its name, some of them in any letter case."""
    found: dict[str, str] = {}
    for name in names:
        for count in itertools.count(1):
            suffix = f" ({count})" if count > 1 else ""
            short = (short_name(name, LONGEST_NAME_BYTES - len(suffix)).rstrip() or "ROI") + suffix
            if short.casefold() not in found:
                found[short.casefold()] = short
                break
    return list(found.values())


def _colours(segments: Sequence[Segment]) -> list[tuple[int, ...]]:
    given = [one.rgb or (one.cielab and to_rgb(one.cielab)) for one in segments]
    spare = distinct_colours(given)
    return [colour or next(spare) for colour in given]


def _roi(space: str, number: int, segment: Segment, name: str, short: str) -> Dataset:
    whole = short_name(name, _LONGEST_DESCRIPTION_BYTES)
    kind, algorithm_name = algorithm_of(segment)
    return item(
        ROINumber=number,
        ReferencedFrameOfReferenceUID=space,
        ROIName=short,
        ROIDescription=segment.description or (whole if whole != short else None),
        ROIGenerationAlgorithm=kind,
        ROIGenerationDescription=algorithm_name,
    )


def _roi_contour(number: int, colour: tuple[int, ...], contours: bytes) -> Dataset:
    roi = item(ReferencedROINumber=number, ROIDisplayColor=list(colour))
    if contours:
        roi.add_new("ContourSequence", "OB", contours)  # The VR is not written, and OB goes out as it is.
    return roi


def _observation(number: int, segment: Segment) -> Dataset:
    return item(
        ObservationNumber=number,
        ReferencedROINumber=number,
        RTROIInterpretedType="",
        ROIInterpreter="",
        **codes_of(segment, "RTROIIdentificationCodeSequence"),
    )


def _is_latin(dataset: Dataset) -> bool:
    texts = (one for one in dataset.iterall() if one.VR in CUSTOMIZABLE_CHARSET_VR)
    return all(max(str(one.value), default="") <= "\xff" for one in texts)
