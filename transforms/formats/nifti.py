"""NIfTI-1, NIfTI-2 and Analyze pairs. nibabel reads the header; isal inflates the voxels."""

import posixpath
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from math import prod
from typing import Any

import numpy as np
from isal import igzip

from voxelbeam import storage
from voxelbeam.errors import BadFile
from voxelbeam.geometry import Grid, shape_text
from voxelbeam.recipe import Recipe
from voxelbeam.transforms.case import Correction, Source
from voxelbeam.transforms.formats.byte_stream import MOST_RATIO, ByteStream, Compression, little_endian
from voxelbeam.transforms.formats.nifti_header import (
    NIFTI1_BYTES,
    NIFTI2_BYTES,
    NiftiHeader,
    label_header,
    parse_header,
)
from voxelbeam.transforms.formats.scan import (
    FETCH_AGAIN,
    OWN_FILES,
    FindFile,
    Format,
    Scan,
    check_download,
    claims_too_much,
    decoding,
)
from voxelbeam.transforms.formats.writer import RestoredLabel, Writer
from voxelbeam.transforms.voxels.arrays import Array, slabs
from voxelbeam.transforms.voxels.orientation import same_place

_MOST_HEADER_BYTES = 1 << 28
_GZIP_WITH_COMMENT = b"\x1f\x8b\x08\x10\0\0\0\0\0\xff"
_INT16 = np.iinfo(np.int16)


class NiftiScan(Scan):
    def __init__(self, source: Source, files: ExitStack, recipe: Recipe) -> None:
        super().__init__(source, files, recipe)
        self._data = _File(source.file, files)
        self._header = header = self._read_header()
        if source.others:
            self._data = _File(source.others[0], files)
        self.grid, self.channels = header.grid, prod(header.extra_axes)
        self.warnings |= header.warnings
        self.header |= header.geometry

        if header.dtype.kind not in "iuf":
            kind = "complex" if header.dtype.kind == "c" else "RGB"
            raise BadFile(
                self.path, f"Its voxels are {kind}.", "Save each component as a channel of its own."
            )
        if len(header.extra_axes) > 1:
            cause = f"It has several axes beside those of space ({shape_text(header.extra_axes)} volumes)."
            raise BadFile(self.path, cause, OWN_FILES)
        file = self._data.file
        claimed = header.offset + self.channels * prod(self.grid.shape) * header.dtype.itemsize
        if claimed > file.size * MOST_RATIO[self._data.compression] or header.offset > _MOST_HEADER_BYTES:
            raise claims_too_much(file, f"{claimed:,} bytes ({self.grid})")

        is_plain = (header.slope, header.intercept) == (1, 0)
        self.voxel_bytes = header.dtype.itemsize if is_plain else 2 if _is_whole_shift(header) else 8
        if "pixdim_spacing" in header.warnings:
            self.corrections.append(
                Correction(1, "Beside an sform of unit lengths, pixdim now gives the spacing.")
            )
        if _stored_zero(header) is not None:
            self.corrections.append(Correction(1, "A scaled integer within half a step of zero is now zero."))

    def take_spacing_from(self, other: Scan) -> None:
        """A label that was saved with its image's affine alone has the sform, and has lost pixdim."""
        own = self._header.unit_sform
        given = other._header.unit_sform if isinstance(other, NiftiScan) else None
        has_lost_pixdim = "pixdim_spacing" in other.warnings and "pixdim_spacing" not in self.warnings
        if own and own.affine and given and has_lost_pixdim and same_place(own, given):
            self.grid = other.grid
            self.header.setdefault("sform", [number for row in own.affine[:3] for number in row])

    def read_channels(self, take: Sequence[int]) -> list[Array]:
        header, stream = self._header, self._data.from_start()
        stream.skip(header.offset)
        # NIfTI's Fortran order already is [k, j, i] in C order.
        stored = stream.volumes(self.channels, self.grid.shape, header.dtype, set(take))
        channels = {index: _scaled(volume, header) for index, volume in stored}
        stream.finish()
        return [channels[index] for index in take]

    def _read_header(self) -> NiftiHeader:
        stream = self._data.from_start()
        block = stream.read(NIFTI1_BYTES)
        sizes = {int.from_bytes(block[:4], "little"), int.from_bytes(block[:4], "big")}
        if not sizes & {NIFTI1_BYTES, NIFTI2_BYTES}:
            check_download(self.path, block)
            raise BadFile(self.path, "It does not begin with a NIfTI header.", FETCH_AGAIN)
        size = NIFTI2_BYTES if NIFTI2_BYTES in sizes else NIFTI1_BYTES
        block += stream.read(size - len(block))
        if len(block) < size:
            raise BadFile(self.path, "It is truncated within its header.", FETCH_AGAIN)
        with decoding(self.path, "NIfTI"), np.errstate(all="ignore"):
            return parse_header(block, bool(self.source.others))


class _File:
    """Inflated if it is gzip, whatever it is called."""

    def __init__(self, file: storage.Entry, files: ExitStack) -> None:
        self.file = file
        self._raw = files.enter_context(storage.open(file))
        self.compression: Compression = "gzip" if self._raw.read(2) == b"\x1f\x8b" else "none"

    def from_start(self) -> ByteStream:
        self._raw.seek(0)
        return ByteStream(self._raw, self.file.path, "NIfTI", self.compression)


def _is_whole_shift(header: NiftiHeader) -> bool:
    """A CT's usual intercept of -1024 need not make floats of it."""
    is_short = header.dtype.kind in "iu" and header.dtype.itemsize <= 2
    return (
        is_short and header.slope == 1 and header.intercept.is_integer() and abs(header.intercept) < 1 << 30
    )


def _stored_zero(header: NiftiHeader) -> int | None:
    """The stored integer that stands for zero, where scaling makes a little more or less of it."""
    steps = -header.intercept / header.slope
    if (
        header.dtype.kind not in "iu"
        or not np.iinfo(header.dtype).min - 1 < steps < np.iinfo(header.dtype).max + 1
    ):
        return None
    stored = round(steps)
    is_stored = np.iinfo(header.dtype).min <= stored <= np.iinfo(header.dtype).max
    # At half a step, two values lie equally near, and neither is zero.
    is_near = 0 < abs(stored * header.slope + header.intercept) < 0.4999 * abs(header.slope)
    return stored if is_stored and is_near else None


def _scaled(voxels: Array, header: NiftiHeader) -> Array:
    if (header.slope, header.intercept) == (1, 0):
        return voxels
    if _is_whole_shift(header):
        shift = int(header.intercept)
        if int(voxels.min()) + shift < _INT16.min or int(voxels.max()) + shift > _INT16.max:
            return np.add(voxels, shift, dtype=np.int32)
        shifted = voxels.view(np.int16) if voxels.itemsize == 2 else voxels.astype(np.int16)
        shifted += np.int32(shift).astype(np.int16)  # Either side may wrap round, and the sum fits.
        return shifted
    with np.errstate(all="ignore"):
        scaled = np.multiply(voxels, header.slope, dtype=np.float64)
        scaled += header.intercept
    if (zero := _stored_zero(header)) is not None:
        for run in slabs(voxels.shape):
            scaled[run][voxels[run] == zero] = 0
    return scaled


def _companions(file: storage.Entry, find: FindFile) -> tuple[storage.Entry, ...]:
    """The `.img` of a `.hdr`. An `.img` is asked only if no `.hdr` has claimed it."""
    pair = re.fullmatch(r"(.*)\.(hdr|img)(\.gz)?", file.path, re.IGNORECASE | re.DOTALL)
    if not pair:
        return ()
    other = "img" if pair[2].lower() == "hdr" else "hdr"
    for suffix in (other, other.upper(), other.title()) if other == "img" else ():
        for compression in dict.fromkeys([pair[3] or "", "", ".gz", ".GZ"]):
            if found := find(f"{pair[1]}.{suffix}{compression}"):
                return (found,)
    cause = f"The {posixpath.basename(pair[1])}.{other} that goes with it is missing."
    raise BadFile(file.path, cause, "Put it beside it.")


def marked_nifti(
    voxels: Array, grid: Grid, geometry: Mapping[str, Any], mark: Callable[[bytes], bytes]
) -> bytes:
    """A gzipped file, with the `mark` of its rest as gzip's comment. `geometry` is as for `label_header`."""
    header = label_header(grid, geometry, voxels.dtype)
    plain = b"".join([header.binaryblock, bytes(4), little_endian(voxels)])
    rest = bytes(igzip.compress(plain, mtime=0))[len(_GZIP_WITH_COMMENT) :]
    return _GZIP_WITH_COMMENT + mark(rest) + b"\0" + rest


def _encode(label: RestoredLabel) -> bytes:
    return marked_nifti(label.voxels, label.grid, label.header, label.mark)


FORMAT = Format(
    "nifti",
    NiftiScan,
    (".nii", ".nii.gz", ".hdr", ".hdr.gz", ".img", ".img.gz"),
    _companions,
    writers=(Writer("nifti", ".nii.gz", _encode),),
)
