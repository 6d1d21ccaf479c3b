"""DICOM files in any tree and under any names, or the table that `voxelbeam index` has made of them."""

import posixpath
import re
from itertools import compress

from voxelbeam import storage
from voxelbeam.errors import BadFile
from voxelbeam.recipe import Recipe
from voxelbeam.sources.collection import Collection, LayoutFit, Sign
from voxelbeam.sources.listing import Listing, is_dicom
from voxelbeam.sources.tables import TABLE_SUFFIXES
from voxelbeam.text import read_rows
from voxelbeam.transforms.formats.dicom import SUFFIXES

LOOKS_FOR = "DICOM files under any names, or a table from voxelbeam index"
_MOST_SNIFFED = 64
# Scanners name their files by numbers and UIDs, so an ending that begins with a letter is some other kind.
_OTHER_KIND = re.compile(r".*\.[a-z]\w{0,9}", re.IGNORECASE | re.DOTALL)
_OTHER_SCANS = (".nii", ".nii.gz", ".nrrd", ".mha", ".h5", ".tfrecord", ".png", ".jpg", ".jpeg")


def recognise(listing: Listing, recipe: Recipe) -> Sign | None:
    """By a DICOM file. Those without DICOM's suffix are told by a sample's first bytes."""
    if recipe.layout == "dicom":
        return Sign(listing.roots[0])
    if named := listing.ending(*SUFFIXES, "/dicomdir"):
        return Sign(named[0].path, LayoutFit.DICOM)
    files = [entry for entry in listing.entries if entry.size]
    unknown = [file for file in files if not _OTHER_KIND.fullmatch(posixpath.basename(file.path))]
    if not unknown and not listing.volumes:
        unknown = [file for file in files if not file.path.lower().endswith(_OTHER_SCANS)]
    sample = unknown[:: len(unknown) // _MOST_SNIFFED + 1]
    first = next(compress(sample, storage.read_each(is_dicom, sample)), None)
    return Sign(first.path, LayoutFit.DICOM) if first else None


def collect(listing: Listing, recipe: Recipe) -> Collection:
    from voxelbeam.sources.dicom.cases import cases_of
    from voxelbeam.sources.dicom.selection import select

    return cases_of(select(listing, index_tables(listing)), recipe)


def index_tables(listing: Listing) -> list[str]:
    """The sources that `voxelbeam index` wrote."""
    return listing.once("index tables", lambda: list(filter(is_index, listing.roots)))


def is_index(path: str) -> bool:
    """Whether the file at `path` is a table that `voxelbeam index` wrote."""
    if not path.lower().endswith(TABLE_SUFFIXES) or not storage.stat(path):
        return False
    try:
        return bool(read_rows(path, _is_index_header))
    except BadFile:
        return False


def _is_index_header(cells: list[str]) -> bool:
    return {"item", "kind", "path"} <= {cell.lower() for cell in cells}
