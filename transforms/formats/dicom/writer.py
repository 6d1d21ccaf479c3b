"""A label as a binary SEG that refers to its source series, so that a viewer opens it on its scan."""

import functools
import io
import warnings
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from typing import Any

import numpy as np
import xxhash

from voxelbeam import storage
from voxelbeam.errors import BadFile, some
from voxelbeam.geometry import Grid
from voxelbeam.storage import Entry
from voxelbeam.transforms.formats.dicom.header import read_header
from voxelbeam.transforms.formats.dicom.series import Item, sort_into_series
from voxelbeam.transforms.formats.dicom.stack import Stack
from voxelbeam.transforms.voxels.arrays import Array
from voxelbeam.transforms.voxels.orientation import same_place

_OTHER_FORMAT = "Restore it with --format nifti or nrrd."
_SERIES_NUMBER = 9900
_LONGEST_NAME = 64
# The standard lets these be empty but not absent. Anonymisers remove them, and highdicom copies them.
_MAY_BE_EMPTY = (
    *("PatientID", "PatientName", "PatientBirthDate", "PatientSex", "AccessionNumber", "StudyID"),
    *("StudyDate", "StudyTime", "ReferringPhysicianName"),
)
_NEEDED = ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID", "SOPClassUID")


def as_seg(label: Array, grid: Grid, paths: Sequence[str], names: Mapping[int, str]) -> bytes:
    """The bytes of a SEG file.

    Args:
        label: Values `[k, j, i]` on `grid`, of which 0 is background.
        grid: The grid of one of the case's DICOM volumes.
        paths: The files and folders of the case's row, among which that volume is looked for.
        names: The name of each value. Each value but 0 that is named or occurs becomes a segment, in order.

    Raises `BadFile` if the volume is not at hand, or cannot be referred to.
    """
    item, stack = _source_volume(grid, paths)
    images = list(storage.read_each(_read_source, item.files))
    if not stack.is_even:  # A segmentation belongs on the true slices, and not on those between them.
        label = label[np.rint(stack.depths / stack.gap).astype(int)]
    present = {int(value) for plane in label for value in np.unique(plane)}
    values = sorted((present | names.keys()) - {0}) or [1]
    counts = [int(image.get("NumberOfFrames") or 1) for image in images]
    if len(images) > 1 and max(counts) > 1:
        raise BadFile(
            item.files[0].path, "Its volume is spread over several multi-frame files.", _OTHER_FORMAT
        )
    segments = np.zeros((sum(counts), *label.shape[1:]), np.min_scalar_type(len(values)))
    for one, plane in zip(stack.slices, label, strict=True):
        segments[one.file + one.frame] = np.where(plane != 0, np.searchsorted(values, plane) + 1, 0)
    try:
        with warnings.catch_warnings(action="ignore"):  # Of the source's own oddities, which it copies.
            return _encoded(segments, images, [names.get(value) or str(value) for value in values], stack)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise BadFile(
            item.files[0].path, f"No SEG can refer to its series: {error}", _OTHER_FORMAT
        ) from error


def _source_volume(grid: Grid, paths: Sequence[str]) -> tuple[Item, Stack]:
    files = {entry for path in paths for entry in storage.walk(path, lambda name: name.startswith("."))}
    volumes = _volumes_among(frozenset(files))
    for path in paths:
        for item in volumes.get(path, ()):
            if item.stack and same_place(item.stack.grid, grid):
                return item, item.stack
    cause = f"A SEG refers to the case's DICOM series, and {some(paths, 2)} holds none with {grid}."
    raise BadFile(
        paths[0],
        cause,
        f"If the case was built from a series, put that back where it was. Or: {_OTHER_FORMAT}",
    )


@functools.lru_cache(maxsize=1)  # Where an export is one flat folder, every case's row names it.
def _volumes_among(files: frozenset[Entry]) -> dict[str, list[Item]]:
    """The volumes that each file is a part of."""
    volumes: dict[str, list[Item]] = {}
    for series in sort_into_series(storage.read_each(read_header, list(files))):
        for item in series.items:
            for file in item.files:
                volumes.setdefault(file.path, []).append(item)
    return volumes


def _read_source(file: Entry) -> Any:
    import pydicom

    with storage.open(file) as stream, warnings.catch_warnings(action="ignore"):
        image = pydicom.dcmread(stream, stop_before_pixels=True, force=True)
        if missing := [keyword for keyword in _NEEDED if not image.get(keyword)]:
            raise BadFile(file.path, f"It has no {some(missing)}, so no SEG can refer to it.", _OTHER_FORMAT)
        for keyword in _MAY_BE_EMPTY:
            image.setdefault(keyword, "")
    return image


def _encoded(segments: Array, images: list[Any], names: Sequence[str], stack: Stack) -> bytes:
    import highdicom
    from pydicom.uid import generate_uid

    release = version("voxelbeam")
    tissue = highdicom.sr.CodedConcept("85756007", "SCT", "Tissue")
    model = highdicom.AlgorithmIdentificationSequence(
        "voxelbeam restore", highdicom.sr.CodedConcept("123110", "DCM", "Artificial Intelligence"), release
    )
    descriptions = [
        highdicom.seg.SegmentDescription(
            number, name.replace("\\", "/")[:_LONGEST_NAME], tissue, tissue, "AUTOMATIC", model
        )
        for number, name in enumerate(names, 1)
    ]
    measures = None
    if "FrameOfReferenceUID" in images[0] and len(stack.slices) > 1:
        gap = float(f"{stack.gap:.8g}")
        measures = highdicom.PixelMeasuresSequence(stack.pixel_spacing, stack.thickness or gap, gap)
    # The same prediction gets the same UIDs, so that an archive does not store it twice.
    content = [xxhash.xxh3_128_hexdigest(segments.data), images[0].SOPInstanceUID, *names]
    seg = highdicom.seg.Segmentation(
        images,
        segments,
        "BINARY",
        descriptions,
        series_instance_uid=generate_uid(entropy_srcs=["series", *content]),
        series_number=_SERIES_NUMBER,
        sop_instance_uid=generate_uid(entropy_srcs=["instance", *content]),
        instance_number=1,
        manufacturer="voxelbeam",
        manufacturer_model_name="voxelbeam",
        software_versions=release,
        device_serial_number="none",
        series_description="voxelbeam prediction",
        specific_character_set="ISO_IR 192",
        pixel_measures=measures,
    )
    buffer = io.BytesIO()
    seg.save_as(buffer)
    return buffer.getvalue()
