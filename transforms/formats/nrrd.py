"""NRRD: `.nrrd`, and `.nhdr` with its data file.

pynrrd is not used: it drops what is not ASCII from a segment's name, opens a data file by itself wherever
that lies, and inflates all of a file before it compares the size with the header's.
"""

import colorsys
import re
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np
from isal import igzip

from voxelbeam import storage
from voxelbeam.errors import BadFile, some
from voxelbeam.geometry import Grid
from voxelbeam.recipe import Recipe
from voxelbeam.transforms.case import Correction, Source
from voxelbeam.transforms.formats.affines import checked_grid, steps_and_origin, unit_of
from voxelbeam.transforms.formats.byte_stream import Compression, little_endian
from voxelbeam.transforms.formats.nrrd_geometry import SPACES, Geometry
from voxelbeam.transforms.formats.scan import FETCH_AGAIN, RGB, FindFile, Format, decoding
from voxelbeam.transforms.formats.voxel_block import (
    BlockScan,
    VoxelBlock,
    data_file_of,
    header_lines,
    numbers_text,
)
from voxelbeam.transforms.formats.writer import RestoredLabel, Writer
from voxelbeam.transforms.voxels.arrays import Array

_C_TYPES = {"char": "1", "short": "2", "": "4", "longlong": "8"}
_COMPRESSIONS: dict[str, Compression] = {
    "raw": "none",
    "gz": "gzip",
    "gzip": "gzip",
    "bz2": "bzip2",
    "bzip2": "bzip2",
}
_TEXT_ENCODINGS = ("ascii", "text", "txt")
_MOST_AXES = 16
_GOLDEN_RATIO = 0.618  # Steps of it round the colour wheel keep neighbouring classes apart.


@dataclass(frozen=True)
class _Header:
    fields: dict[str, str]
    """NRRD's own, by their names in lower case and without spaces."""
    keys: dict[str, str]
    """What the writer has added."""


class NrrdScan(BlockScan):
    KIND = "NRRD"

    def __init__(self, source: Source, files: ExitStack, recipe: Recipe) -> None:
        super().__init__(source, files, recipe)
        self.channel_names = RGB if self._is_rgb and self.channels == 3 else ()
        if recipe.align and unit_of(self.grid) in (10.0, 1e-6):
            self.corrections.append(Correction(2, "--align now converts centimetres and nanometres."))

    def _parse(self, stream: BinaryIO) -> tuple[VoxelBlock, Grid]:
        header = _read_header(stream, self.path)
        fields, self.keys = header.fields, header.keys
        if missing := [name for name in ("dimension", "sizes", "type", "encoding") if name not in fields]:
            raise ValueError(f"its header has no {missing[0]}")
        sides = tuple(int(side) for side in fields["sizes"].split())
        if len(sides) != int(fields["dimension"]) or len(sides) > _MOST_AXES:
            raise ValueError(f"it has {len(sides)} sizes, and the dimension {fields['dimension']}")
        geometry = Geometry(fields, sides)
        block, space = _block(fields, sides, geometry.spatial, self.path), geometry.space
        self._is_rgb = "rgb-color" in fields.get("kinds", "").lower().split()

        if len(block.spatial) == 3 and not space:
            self.warnings["no_orientation"] = f"space: {fields.get('space', 'not stated')}"
        if geometry.unknown_units:
            self.warnings["unknown_unit"] = some(geometry.unknown_units)
        self.corrections += (Correction(2, sentence) for sentence in geometry.corrections())
        facts = {
            "axes": geometry.coordinates == 2 and 2,
            "space": space != "lps" and space,
            "unit": geometry.unit,
        }
        self.header |= {name: value for name, value in facts.items() if value}
        return block, checked_grid(block.shape, geometry.affine, len(block.spatial), geometry.millimetres)

    @property
    def frame_names(self) -> tuple[str, ...]:
        return super().frame_names[: 1 if self._has_layers else None]

    @property
    def _has_layers(self) -> bool:
        return self.channels > 1 and "Segment0_ID" in self.keys

    def read_label(self) -> Array:
        if self._has_layers:
            cause = f"It is a Slicer segmentation of {self.channels} layers."
            raise BadFile(self.path, cause, "End its name with .seg.nrrd, to have its segments read by name.")
        return super().read_label()


def _read_header(stream: BinaryIO, path: str) -> _Header:
    lines = header_lines(stream, path)
    if not re.fullmatch(r"NRRD00(0\d|\.01)\s*", next(lines, "")):
        raise BadFile(path, "It does not begin with an NRRD header.", FETCH_AGAIN)
    header = _Header({}, {})
    for line in lines:
        if not line.strip():
            break
        if line.startswith("#"):
            continue
        name, colon, value = line.partition(":")
        if not colon:
            raise ValueError("its header has a line that is no field")
        if value.startswith("=") or (":=" in value and not value.startswith(" ")):
            key, _, value = line.partition(":=")
            header.keys[key] = re.sub(r"\\([n\\])", lambda found: found[1].replace("n", "\n"), value)
            continue
        name, value = name.replace(" ", "").lower(), value.strip()
        if header.fields.setdefault(name, value) != value:
            raise ValueError(f"its header gives {name} twice")
        if name == "datafile" and value.startswith("LIST"):
            break
    return header


def _block(fields: dict[str, str], sides: tuple[int, ...], spatial: tuple[int, ...], path: str) -> VoxelBlock:
    encoding, dtype = fields["encoding"].lower(), _dtype(fields["type"], path)
    is_text = encoding in _TEXT_ENCODINGS
    if not is_text and encoding not in _COMPRESSIONS:
        raise BadFile(path, f"Its encoding is {encoding}.", "Save it as raw, gzip, bzip2 or text.")
    endian = fields.get("endian", "").lower()
    if dtype.itemsize > 1 and not is_text and endian not in ("little", "big"):
        raise ValueError("its header does not say whether it is little or big endian")
    compression, skipped = _COMPRESSIONS.get(encoding, "none"), int(fields.get("byteskip", 0))
    return VoxelBlock(
        sides,
        spatial,
        dtype.newbyteorder(">" if endian == "big" else "<"),
        compression,
        is_text,
        fields.get("datafile", ""),
        skipped_lines=int(fields.get("lineskip", 0)),
        skipped_bytes=skipped if compression == "none" else 0,
        skipped_inflated_bytes=0 if compression == "none" else skipped,
    )


def _dtype(name: str, path: str) -> np.dtype[Any]:
    """NRRD takes each spelling that C has for a type, and some of its own."""
    spelling = name.lower().replace(" ", "").removesuffix("_t")
    if re.fullmatch(r"u?int(8|16|32|64)|double", spelling):
        return np.dtype(spelling)
    if spelling == "float":
        return np.dtype(np.float32)
    if spelling and (words := re.fullmatch(r"(u|unsigned|signed|)(char|short|longlong|)(int)?", spelling)):
        return np.dtype(("u" if words[1].startswith("u") else "i") + _C_TYPES[words[2]])
    raise BadFile(path, f"Its voxels are of the type {name}.", "Save them as integers or floats.")


def _companions(file: storage.Entry, find: FindFile) -> tuple[storage.Entry, ...]:
    if not file.path.lower().endswith(".nhdr"):
        return ()
    with storage.open(file) as stream, decoding(file.path, NrrdScan.KIND):
        header = _read_header(stream, file.path)
    return data_file_of(file, header.fields.get("datafile", ""), find)


def _encode(label: RestoredLabel) -> bytes:
    axes = 3 if label.has_structures else label.axes  # Slicer wants three, even of one slice.
    space, signs = SPACES[label.header.get("space", "lps")]
    unit = label.header.get("unit")
    steps, origin = steps_and_origin(label.grid, signs, label.unit)
    lines = [
        f"type: {label.voxels.dtype.name}",
        f"dimension: {axes}",
        f"space: {space}" if axes == 3 else "space dimension: 2",
        f"sizes: {' '.join(map(str, label.grid.shape[::-1][:axes]))}",
        f"space directions: {' '.join(_vector(step[:axes]) for step in steps[:axes])}",
        f"kinds:{' domain' * axes}",
        "endian: little",
        "encoding: gzip",
        f"space origin: {_vector(origin[:axes])}",
        *(["space units:" + f' "{unit}"' * axes] if unit else []),
        *(_segment_lines(label) if label.has_structures else []),
    ]
    rest = "\n".join([*lines, "", ""]).encode() + bytes(igzip.compress(little_endian(label.voxels), mtime=0))
    return b"NRRD0004\n# " + label.mark(rest) + b"\n" + rest


def _vector(numbers: Array) -> str:
    return f"({numbers_text(numbers, ',')})"


def _segment_lines(label: RestoredLabel) -> Iterator[str]:
    extent = " ".join(f"0 {side - 1}" for side in label.grid.shape[::-1])
    for index, (value, name) in enumerate(label.names.items()):
        colour = colorsys.hsv_to_rgb(value * _GOLDEN_RATIO % 1, 0.6, 0.9)
        keys = {
            "Color": " ".join(f"{part:.3f}" for part in colour),
            "Extent": extent,
            "ID": f"Segment_{value}",
            "LabelValue": value,
            "Layer": 0,
            "Name": name.replace("\\", "\\\\").replace("\r", " ").replace("\n", "\\n"),
            "NameAutoGenerated": 0,
        }
        yield from (f"Segment{index}_{key}:={text}" for key, text in keys.items())
    yield "Segmentation_ContainedRepresentationNames:=Binary labelmap|"
    yield "Segmentation_MasterRepresentation:=Binary labelmap"
    yield "Segmentation_ReferenceImageExtentOffset:=0 0 0"


FORMAT = Format(
    "nrrd",
    NrrdScan,
    (".nrrd", ".nhdr"),
    _companions,
    writers=(Writer("nrrd", lambda label: ".seg.nrrd" if label.has_structures else ".nrrd", _encode),),
    restored_as="nrrd",
)
