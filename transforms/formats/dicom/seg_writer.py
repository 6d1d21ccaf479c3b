"""A label as a binary SEG that refers to its source images, so that a viewer opens it on its scan.

Its elements are set here one by one, because highdicom refers only to one whole series or one whole file, and
copies the spacing that they state.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from importlib.metadata import version

import numpy as np
import xxhash
from pydicom import Dataset, uid
from pydicom.valuerep import format_number_as_ds

from voxelbeam.transforms.formats.dicom import tags
from voxelbeam.transforms.formats.dicom.derived import (
    ALGORITHM,
    LabelledSeries,
    algorithm_of,
    coded,
    codes_of,
    encoded,
    item,
    reference,
    series_elements,
    short_name,
    stated,
    without_warnings,
)
from voxelbeam.transforms.formats.dicom.display_colours import to_cielab
from voxelbeam.transforms.formats.segments import Code, Segment
from voxelbeam.transforms.formats.writer import RestoredLabel
from voxelbeam.transforms.voxels.arrays import Array

_SERIES_NUMBER = 9900
_COPIED = ("LossyImageCompression", "LossyImageCompressionRatio", "LossyImageCompressionMethod")
_TISSUE = Code("85756007", "SCT", "Tissue")


def as_seg(label: RestoredLabel) -> bytes:
    """The bytes of a SEG file. Each value but the background that is named or occurs becomes a segment, in order.

    Raises `BadFile` if the label's volume is not at hand, or cannot be referred to.
    """
    with without_warnings():
        series, described = LabelledSeries(label), label.segments.described
        voxels = series.planes
        present = [set(np.unique(plane).tolist()) for plane in voxels]
        values = sorted(set(label.names).union(*present) - {label.background} | set(described)) or [1]
        # Empty frames are left out, but a file needs one.
        frames = [(n, k) for n, value in enumerate(values) for k, own in enumerate(present) if value in own]
        frames = frames or [(0, 0)]
        pixels = b"".join(_packed(voxels, [(values[n], k) for n, k in frames]))
        names = [label.names.get(value) or str(value) for value in values]

        content = repr((xxhash.xxh3_128_hexdigest(pixels), frames, names, *series.identity))
        content += stated(label.segments)
        seg = _instance(series, content)
        seg.update(item(**series_elements(label.segments)))
        seg.update(_references(series.images))
        seg.SegmentSequence = [
            _segment(n + 1, names[n], described.get(value, Segment())) for n, value in enumerate(values)
        ]
        seg.PerFrameFunctionalGroupsSequence = [_frame(n + 1, series.slice_reference(k)) for n, k in frames]
        _place(seg, frames, series, content)
        seg.NumberOfFrames, (seg.Rows, seg.Columns) = len(frames), voxels.shape[1:]
        seg.add_new("PixelData", "OB", pixels)
        return encoded(seg, uid.ExplicitVRLittleEndian)


def _packed(voxels: Array, frames: Sequence[tuple[int, int]]) -> Iterator[bytes]:
    """Frames follow each other without regard to bytes, and any eight of them fill theirs."""
    for at in range(0, len(frames), 8):
        yield np.packbits(
            [voxels[k] == value for value, k in frames[at : at + 8]], bitorder="little"
        ).tobytes()


def _instance(series: LabelledSeries, content: str) -> Dataset:
    """All that does not depend on the segments and their frames."""
    now = datetime.now()
    return series.new_instance(
        content,
        _COPIED,
        SOPClassUID=uid.SegmentationStorage,
        Modality="SEG",
        SeriesNumber=_SERIES_NUMBER,
        ContentDate=f"{now:%Y%m%d}",
        ContentTime=f"{now:%H%M%S}",
        ContentLabel="PREDICTION",
        ContentDescription="",
        ContentCreatorName="",
        DeviceSerialNumber="none",
        ImageType=["DERIVED", "PRIMARY"],
        SegmentationType="BINARY",
        SegmentsOverlap="NO",
        LossyImageCompression="00",
        SamplesPerPixel=1,
        PhotometricInterpretation="MONOCHROME2",
        BitsAllocated=1,
        BitsStored=1,
        HighBit=0,
        PixelRepresentation=0,
    )


def _references(images: Sequence[Dataset]) -> Dataset:
    by_series = defaultdict(list)
    for image in images:
        by_series[image.SeriesInstanceUID].append(reference(image))
    return item(
        SourceImageSequence=list(map(reference, images)),
        ReferencedSeriesSequence=[
            item(SeriesInstanceUID=series, ReferencedInstanceSequence=own)
            for series, own in by_series.items()
        ],
    )


def _segment(number: int, name: str, segment: Segment) -> Dataset:
    segment = replace(segment, category=segment.category or _TISSUE, type=segment.type or _TISSUE)
    kind, algorithm_name = algorithm_of(segment)
    cielab = segment.cielab or (segment.rgb and to_cielab(segment.rgb))
    algorithm = item(
        AlgorithmFamilyCodeSequence=coded(Code("123110", "DCM", "Artificial Intelligence")),
        AlgorithmName=ALGORITHM,
        AlgorithmVersion=version("voxelbeam"),
    )
    # Of another algorithm, neither the family nor the version is known.
    is_own = kind == "AUTOMATIC" and not segment.algorithm_name
    return item(
        SegmentNumber=number,
        SegmentLabel=segment.name or short_name(name),
        SegmentDescription=segment.description or None,
        SegmentAlgorithmType=kind,
        SegmentAlgorithmName=algorithm_name,
        SegmentationAlgorithmIdentificationSequence=[algorithm] if is_own else None,
        RecommendedDisplayCIELabValue=list(cielab) or None,
        TrackingID=segment.tracking_id or None,
        TrackingUID=segment.tracking_uid or None,
        **codes_of(segment, "SegmentedPropertyTypeCodeSequence"),
    )


def _frame(segment: int, source: Dataset) -> Dataset:
    """The functional groups of a frame that lies on the slice to which `source` refers."""
    source.SpatialLocationsPreserved = "YES"
    source.PurposeOfReferenceCodeSequence = coded(
        Code("121322", "DCM", "Source image for image processing operation")
    )
    derivation = item(
        SourceImageSequence=[source], DerivationCodeSequence=coded(Code("113076", "DCM", "Segmentation"))
    )
    return item(
        DerivationImageSequence=[derivation],
        SegmentIdentificationSequence=[item(ReferencedSegmentNumber=segment)],
    )


def _place(seg: Dataset, frames: Sequence[tuple[int, int]], series: LabelledSeries, content: str) -> None:
    """Say where the `frames` lie, which are each the index of a segment and of a slice."""
    stack, source = series.stack, series.first
    shared, pointers = Dataset(), [(tags.REFERENCED_SEGMENT_NUMBER, tags.SEGMENT_IDENTIFICATION)]
    if stack.pixel_spacing:
        measures = item(PixelSpacing=_decimals(stack.pixel_spacing), SliceThickness=_decimals([stack.gap]))
        if stack.is_even and len(stack.slices) > 1:
            measures.SpacingBetweenSlices = measures.SliceThickness
        shared.PixelMeasuresSequence = [measures]
    if series.is_placed:
        shared.PlaneOrientationSequence = [item(ImageOrientationPatient=_decimals(series.orientation))]
        pointers.append((tags.IMAGE_POSITION, tags.PLANE_POSITION))
        if source.get("FrameOfReferenceUID"):
            seg.FrameOfReferenceUID, seg.PositionReferenceIndicator = source.FrameOfReferenceUID, ""
    else:
        seg.PatientOrientation = source.get("PatientOrientation") or ""
    seg.SharedFunctionalGroupsSequence = [shared]
    organisation = {"DimensionOrganizationUID": uid.generate_uid(entropy_srcs=["dimensions", content])}
    seg.DimensionOrganizationSequence = [item(**organisation)]
    seg.DimensionIndexSequence = [
        item(**organisation, DimensionIndexPointer=tag, FunctionalGroupPointer=group)
        for tag, group in pointers
    ]
    # Each dimension's indices count from 1, over the values that occur.
    indices = np.array(
        [np.unique(own, return_inverse=True)[1] + 1 for own in np.transpose(frames)]
    ).T.tolist()
    for groups, (_, k), own in zip(seg.PerFrameFunctionalGroupsSequence, frames, indices, strict=True):
        groups.FrameContentSequence = [item(DimensionIndexValues=own[: len(pointers)])]
        if series.is_placed:
            groups.PlanePositionSequence = [item(ImagePositionPatient=_decimals(series.positions[k]))]


def _decimals(numbers: Sequence[float]) -> list[str]:
    return [format_number_as_ds(round(float(number), 10)) for number in numbers]
