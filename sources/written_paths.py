"""The files and scans at paths that someone has written, as in a table. They need not lie under a source."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import compress

from voxelbeam import storage
from voxelbeam.errors import BadFile
from voxelbeam.sources.accounting import is_litter
from voxelbeam.sources.cases import as_masks
from voxelbeam.sources.listing import ScanFile, files_below, is_dicom, is_scan, scans_among, series_at
from voxelbeam.storage import Entry, common_folder
from voxelbeam.transforms.case import Correction, Source
from voxelbeam.transforms.formats.raster.scan import TIFF_FORMAT
from voxelbeam.transforms.formats.scan import FindFile

FILES_TRIED = 8
"""Of a folder, to tell whether it holds DICOM."""
_MOST_LISTINGS = 32
_SHARED_SUFFIXES = (".seg", ".im", ".img")
"""Those of other formats that DICOM's writers use too."""


def locate(written: str, beside: str) -> str:
    """The path that a table at `beside` means by `written`."""
    path = written.replace("\\", "/")
    if not path.startswith("/") and not storage.is_remote(path):
        path = storage.join(posixpath.dirname(beside), path)
    scheme = "gs://" if storage.is_remote(path) else ""
    return scheme + posixpath.normpath(path.removeprefix(scheme))


def look_up(paths: Iterable[str]) -> dict[str, Entry]:
    """Those of the files at `paths` that exist."""
    wanted = set(paths)
    return {entry.path: entry for entry in map(_finder(wanted), wanted) if entry}


def look_up_scans(paths: Iterable[str], listed_in: str) -> dict[str, ScanFile]:
    """The scans at those of `paths`, which the file `listed_in` gives, that exist: under each of their files."""
    wanted = {path for path in paths if is_scan(path, pictures=True)}
    find = _finder(wanted)
    halves = {other for path in wanted if (other := _header_of(path))}
    entries = [entry for entry in map(find, sorted(wanted | halves)) if entry]
    scans = scans_among(entries, find, posixpath.dirname(listed_in))
    return {file.path: scan for scan in scans for file in scan.source.files}


def scan_at(path: str) -> list[ScanFile]:
    """The image that a cell with this whole `path` would name, if any."""
    return named_by(path, path, with_true_formats(look_up_scans([path], path)), is_label=False)


def with_true_formats(scans: dict[str, ScanFile]) -> dict[str, ScanFile]:
    """What `look_up_scans` has found, with DICOM files as such, whatever their names."""
    return scans | {scan.path: scan for scan in _by_content(list(scans.values()))}


def named_by(cell: str, table: str, scans: dict[str, ScanFile], is_label: bool) -> list[ScanFile]:
    """The scan that a cell names: a file, a folder of one DICOM series, or a label's folder of masks."""
    path = locate(cell, table)
    if path in scans:
        return [scans[path]]
    if not cell.strip("./\\") or "\0" in cell or is_scan(cell, pictures=True):
        return []
    files = sorted(files_below(path), key=lambda file: file.path)
    named = scans_among(files)
    inside = _by_content(named)
    if is_label and (masks := as_masks(inside)) and not all(scan.is_dicom for scan in masks):
        return masks
    others = {scan.path for scan in inside if not scan.is_dicom or (scan.suffix == ".seg" and not is_label)}
    files = [file for file in files if file.path == path or not (file.path in others or is_litter(file.path))]
    if not any(map(is_dicom, files[:FILES_TRIED])):
        return []
    if is_label:
        return [series_at(file.path, [file]) for file in files]
    misnamed = {scan.path for scan in named if not scan.is_dicom} - others
    lacked = Correction(2, "A series' folder now gives all of its DICOM files, whatever their names.")
    return [series_at(path, files).read_as(corrections=(lacked,) if 0 < len(misnamed) < len(files) else ())]


def _by_content(scans: Sequence[ScanFile]) -> list[ScanFile]:
    """The `scans`, with DICOM files as such. In a bucket, where each look is a request, only likely ones are tried."""
    tried = [
        scan.source.file
        for scan in scans
        if (scan.suffix in _SHARED_SUFFIXES or not storage.is_remote(scan.path))
        and not scan.is_dicom
        and scan.suffix not in TIFF_FORMAT.suffixes  # A file may be both.
    ]

    def has_dicom(file: Entry) -> bool:
        with suppress(BadFile):  # The survey reports it.
            return is_dicom(file)
        return False

    found = {file.path for file in compress(tried, storage.read_each(has_dicom, tried))}
    return [
        replace(scan, source=Source(scan.source.file, "dicom"), fault=None) if scan.path in found else scan
        for scan in scans
    ]


def _finder(paths: Iterable[str]) -> FindFile:
    """Finds `paths` and the files beside them. A bucket is asked by a few listings, and not once for each."""
    buckets = defaultdict(list)
    for path in paths:
        if storage.is_remote(path) and "\0" not in path:
            buckets[path.split("/")[2]].append(path)
    folders = [folder for group in buckets.values() for folder in _folders_to_list(group)]
    listed = {entry.path: entry for folder in folders for entry in storage.walk(folder)}
    starts = tuple(folder + "/" for folder in folders)
    return lambda path: listed.get(path) if path.startswith(starts) or "\0" in path else storage.stat(path)


def _folders_to_list(paths: Sequence[str]) -> list[str]:
    """Where the paths part into a few folders, those: the rest of their bucket may be vast."""
    common = common_folder(paths)
    branches = defaultdict(list)
    for path in paths:
        branches[path.removeprefix(common + "/").partition("/")[0]].append(path)
    folders = [folder for own in branches.values() if (folder := common_folder(own)) != common]
    return folders if folders and len(branches) <= _MOST_LISTINGS else [common]


def _header_of(path: str) -> str | None:
    """Either half of an Analyze pair may be named."""
    match = re.fullmatch(r"(.*\.)(img|IMG)(\.gz|\.GZ)?", path, re.DOTALL)
    return match and match[1] + ("hdr" if match[2] == "img" else "HDR") + (match[3] or "")
