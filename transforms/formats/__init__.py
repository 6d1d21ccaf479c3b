"""File formats. A new one is a module with a `FORMAT`, and a line in this table."""

from contextlib import ExitStack
from dataclasses import replace

from voxelbeam import storage
from voxelbeam.errors import BadFile
from voxelbeam.recipe import Recipe
from voxelbeam.transforms.case import Source
from voxelbeam.transforms.formats import dicom, hdf5, in_memory, metaimage, nifti, nrrd, slicer
from voxelbeam.transforms.formats.legacy import brain_records, knee_records
from voxelbeam.transforms.formats.raster.scan import PICTURE_FORMAT, TIFF_FORMAT
from voxelbeam.transforms.formats.scan import FETCH_AGAIN, Format, Scan
from voxelbeam.transforms.formats.writer import Writer

# Listing a source imports all of these, so each imports its own library only when it opens a file.
FORMATS: dict[str, Format] = {
    format.name: format
    for format in (
        nifti.FORMAT,
        dicom.FORMAT,
        nrrd.FORMAT,
        slicer.FORMAT,
        metaimage.FORMAT,
        PICTURE_FORMAT,
        TIFF_FORMAT,
        hdf5.FORMAT,
        knee_records.FORMAT,
        brain_records.FORMAT,
        in_memory.FORMAT,
    )
}
WRITERS: dict[str, Writer] = {writer.name: writer for format in FORMATS.values() for writer in format.writers}
_BY_SUFFIX = {suffix: format for format in FORMATS.values() for suffix in format.suffixes}
_SIGNATURES = {
    ".nii": (344, b"n+1\0"),
    ".dcm": (128, b"DICM"),
    ".nrrd": (0, b"NRRD0"),
    ".mha": (0, b"ObjectType"),
    ".h5": (0, b"\x89HDF"),
}
_LONGEST_FIRST = sorted(_BY_SUFFIX, key=len, reverse=True)


def split_suffix(name: str, pictures: bool = False) -> tuple[str, str, Format] | None:
    """A file name's stem, its suffix in lower case, and the format that has that suffix, if any has.

    A PNG or its like counts only with `pictures`, which a layout gives where it has evidence of scans.
    """
    lowered = name.lower()
    for suffix in _LONGEST_FIRST:
        if lowered.endswith(suffix) and len(name) > len(suffix):
            format = _BY_SUFFIX[suffix]
            return (name[: -len(suffix)], suffix, format) if pictures or not format.is_picture else None
    return None


def open_scan(source: Source, files: ExitStack, recipe: Recipe) -> Scan:
    """Read a source's header. It stays open until `files` closes."""
    try:
        return FORMATS[source.format].scan(source, files, recipe)
    except BadFile as error:
        if error.fault.remedy == FETCH_AGAIN and (suffix := _true_suffix(source)):
            cause = f"It is named as one format, and holds another: {suffix}."
            raise BadFile(source.file.path, cause, f"Rename it to end in {suffix}.") from None
        raise


def _true_suffix(source: Source) -> str | None:
    """That of the format whose signature a file has, if it is not the source's own."""
    if not FORMATS[source.format].suffixes or source.others or not source.file.version:
        return None
    start = storage.read_range(source.file, 0, 512) if source.file.size else b""
    suffix = next((suffix for suffix, (at, sign) in _SIGNATURES.items() if start.startswith(sign, at)), None)
    return suffix if suffix and _BY_SUFFIX[suffix].name != source.format.removeprefix("seg_") else None


def channels_of(source: Source, recipe: Recipe) -> tuple[str, ...]:
    """A name for each channel that a file holds, from its header: red, green and blue, or else 0, 1, …"""
    with ExitStack() as files:
        scan = open_scan(replace(source, channels=0), files, recipe)
        return scan.channel_names or tuple(map(str, range(scan.channels)))


def parts_of(source: Source) -> tuple[str, ...]:
    """The names of the volumes in a file that may hold several, such as the datasets of HDF5."""
    parts = FORMATS[source.format].parts
    return parts(source.file) if parts else ()


def names_structures(source: Source) -> bool:
    """Whether a label is made of named structures, rather than of class values."""
    if source.structure:
        return True
    is_series = source.format == dicom.FORMAT.name and bool(source.others)  # A mask that was saved as slices.
    return source.format in FORMATS and FORMATS[source.format].has_structures and not is_series
