"""DICOM: classic and enhanced images as volumes, and SEG and RTSTRUCT as named structures.

elements ─ header ─ series ─ kinds ─ frames ─ stack    which files make a volume
scans ─┬─ volume ─ pixels                              its voxels
       └─ labels ─ segmentation, contours              its labels, through placement
case_volume ─ derived ─┬─ seg_writer                   a prediction as a SEG
                       └─ rtstruct_writer              and as an RTSTRUCT, through outlines
"""

from contextlib import ExitStack

from voxelbeam.recipe import Recipe
from voxelbeam.transforms.case import Source
from voxelbeam.transforms.formats.scan import Format, Scan
from voxelbeam.transforms.formats.segments import KEYS, RTSTRUCT_KEYS
from voxelbeam.transforms.formats.writer import RestoredLabel, Writer

SUFFIXES = (".dcm", ".dicom", ".ima")
PREAMBLE_BYTES = 128


def _open(source: Source, files: ExitStack, recipe: Recipe) -> Scan:
    from voxelbeam.transforms.formats.dicom.scans import open_dicom

    return open_dicom(source, files, recipe)


def _encode_seg(label: RestoredLabel) -> bytes:
    from voxelbeam.transforms.formats.dicom.seg_writer import as_seg

    return label.marked(as_seg(label), PREAMBLE_BYTES)


def _encode_rtstruct(label: RestoredLabel) -> bytes:
    from voxelbeam.transforms.formats.dicom.rtstruct_writer import as_rtstruct

    return label.marked(as_rtstruct(label), PREAMBLE_BYTES)


FORMAT = Format(
    "dicom",
    _open,
    SUFFIXES,
    has_structures=True,
    writers=(
        Writer("dicom-seg", ".dcm", _encode_seg, KEYS),
        Writer("rtstruct", ".rtstruct.dcm", _encode_rtstruct, RTSTRUCT_KEYS),
    ),
)
