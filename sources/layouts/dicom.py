"""DICOM files in any tree and under any names, or the table that `voxelbeam index` has made of them."""

import posixpath
import re

from voxelbeam import storage
from voxelbeam.errors import BadFile
from voxelbeam.recipe import Recipe
from voxelbeam.sources.collection import Collection
from voxelbeam.sources.listing import Listing
from voxelbeam.sources.tables import TABLE_SUFFIXES
from voxelbeam.storage import Entry
from voxelbeam.text import read_rows
from voxelbeam.transforms.formats.dicom import SUFFIXES
from voxelbeam.transforms.formats.dicom.elements import begins_as_dicom

LOOKS_FOR = "DICOM files under any names, or a table from voxelbeam index"
_MOST_SNIFFED = 64
_MAGIC_BYTES = 132
# Scanners name their files by numbers and UIDs, so an ending that begins with a letter is some other kind.
_OTHER_KIND = re.compile(r".*\.[a-z]\w{0,9}", re.IGNORECASE | re.DOTALL)
_OTHER_SCANS = (".nii", ".nii.gz", ".nrrd", ".mha", ".h5", ".tfrecord", ".png", ".jpg", ".jpeg")


def recognise(listing: Listing, recipe: Recipe) -> str | None:
    """An index table or a DICOM file. Files without DICOM's suffix are told by a sample's first bytes."""
    if table := next(filter(is_index, listing.roots), None):
        return table
    if named := listing.ending(*SUFFIXES, "/dicomdir"):
        return named[0].path
    if recipe.layout == "dicom":
        return listing.roots[0]
    unknown = [entry for entry in listing.entries if entry.size and not _OTHER_KIND.fullmatch(_name(entry))]
    if not unknown and not listing.volumes:
        unknown = [
            entry for entry in listing.entries if entry.size and not entry.path.lower().endswith(_OTHER_SCANS)
        ]
    sample = unknown[:: len(unknown) // _MOST_SNIFFED + 1]
    return next(
        (
            entry.path
            for entry, found in zip(sample, storage.read_each(is_dicom, sample), strict=True)
            if found
        ),
        None,
    )


def collect(listing: Listing, recipe: Recipe) -> Collection:
    from voxelbeam.sources.dicom.cases import cases_of
    from voxelbeam.sources.dicom.selection import select

    tables = [root for root in listing.roots if is_index(root)]
    return cases_of(select(listing, tables), recipe)


def is_dicom(file: Entry) -> bool:
    """Whether a file's first bytes are DICOM's."""
    return file.size > 0 and begins_as_dicom(storage.read_range(file, 0, _MAGIC_BYTES))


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


def _name(entry: Entry) -> str:
    return posixpath.basename(entry.path)
