"""MetaImage: `.mha`, and `.mhd` with its `.raw` or `.zraw`. Its world is LPS, in millimetres."""

from collections.abc import Sequence
from dataclasses import replace
from typing import BinaryIO

import numpy as np
from isal import isal_zlib

from voxelbeam import storage
from voxelbeam.errors import BadFile
from voxelbeam.geometry import Grid
from voxelbeam.transforms.case import Correction
from voxelbeam.transforms.formats.affines import LPS, affine_of, checked_grid, spatial_axes, steps_and_origin
from voxelbeam.transforms.formats.byte_stream import little_endian
from voxelbeam.transforms.formats.scan import FindFile, Format, decoding
from voxelbeam.transforms.formats.voxel_block import (
    BlockScan,
    VoxelBlock,
    data_file_of,
    header_lines,
    numbers_in,
    numbers_text,
)
from voxelbeam.transforms.formats.writer import RestoredLabel, Writer
from voxelbeam.transforms.voxels.arrays import Array

_TYPES = {
    "MET_CHAR": "i1",
    "MET_UCHAR": "u1",
    "MET_SHORT": "i2",
    "MET_USHORT": "u2",
    "MET_LONG": "i4",
    "MET_ULONG": "u4",
    "MET_INT": "i4",
    "MET_UINT": "u4",
    "MET_LONG_LONG": "i8",
    "MET_ULONG_LONG": "u8",
    "MET_FLOAT": "f4",
    "MET_DOUBLE": "f8",
}
_TYPE_NAMES = {code: name for name, code in _TYPES.items()}
_MOST_AXES = 10


class MetaImageScan(BlockScan):
    KIND = "MetaImage"

    def _parse(self, stream: BinaryIO) -> tuple[VoxelBlock, Grid]:
        fields = _read_fields(stream, self.path)
        block = _block(fields, self.path)
        axes = len(block.sides) - 1

        def numbers(names: tuple[str, ...], default: list[float]) -> list[float]:
            name = next((name for name in names if name in fields), None)
            return numbers_in(fields[name], len(default), name) if name else default

        spacing = numbers(("ElementSpacing", "ElementSize"), [1.0] * axes)
        matrix_names = ("TransformMatrix", "Rotation", "Orientation")
        directions = np.reshape(numbers(matrix_names, list(np.eye(axes).flat)), (axes, axes))
        origin = numbers(("Origin", "Offset", "Position"), [0.0] * axes)
        spatial = spatial_axes(dict(enumerate(directions.tolist())))
        steps = [(directions[axis] * spacing[axis]).tolist() for axis in spatial]
        block = replace(block, spatial=tuple(axis + 1 for axis in spatial))
        block = replace(block, skipped_bytes=self._skipped(fields, block, stream.tell()))
        # ITK pays no heed to AnatomicalOrientation, whose RAI is its name for LPS.
        if fields.keys().isdisjoint(matrix_names) and fields.get("AnatomicalOrientation", "RAI") not in "RAI":
            self.warnings["no_orientation"] = "no TransformMatrix"
        if axes == 2:
            self.header["axes"] = 2
        return block, checked_grid(block.shape, affine_of(steps, origin, LPS), len(steps))

    def _skipped(self, fields: dict[str, str], block: VoxelBlock, header_bytes: int) -> int:
        """HeaderSize counts from the start of the file that holds the voxels, so it may include the header."""
        stated = int(float(fields.get("HeaderSize") or 0))
        is_raw = block.compression == "none" and not block.is_text
        self._begins_in_header = False
        skipped = -1 if stated == -1 and is_raw else max(stated, 0)
        if block.data_file or not skipped:
            return skipped
        has_spare = is_raw and self.source.file.size > header_bytes + block.size
        if skipped > header_bytes or (skipped < header_bytes and has_spare):
            self.corrections.append(Correction(2, "HeaderSize now counts in a .mha too."))
            self._begins_in_header = 0 < skipped < header_bytes
        return skipped if skipped < 0 else max(skipped - header_bytes, 0)

    def read_channels(self, take: Sequence[int]) -> list[Array]:
        if self._begins_in_header:  # Not on opening it, so that a rerun finds the correction.
            remedy = "Count it from the start of the file, or set it to -1 if the voxels are the last bytes."
            raise BadFile(self.path, "Its HeaderSize puts the voxels within the header's own text.", remedy)
        return super().read_channels(take)


def _read_fields(stream: BinaryIO, path: str) -> dict[str, str]:
    fields = {}
    for line in header_lines(stream, path):
        name, equals, value = line.partition("=")
        if not equals and line.strip() and not line.lstrip().startswith(("#", "//")):
            raise ValueError("its header has a line that is not Name = value")
        fields[name.strip()] = value.strip()
        if name.strip() == "ElementDataFile":
            return fields
    raise ValueError("its header ends before ElementDataFile")


def _block(fields: dict[str, str], path: str) -> VoxelBlock:
    if missing := [name for name in ("NDims", "DimSize", "ElementType") if name not in fields]:
        raise ValueError(f"its header has no {missing[0]}")
    sides = [int(side) for side in fields["DimSize"].split()]
    if len(sides) != int(fields["NDims"]) or len(sides) > _MOST_AXES:
        raise ValueError(f"its DimSize has {len(sides)} numbers, and NDims is {fields['NDims']}")
    code = _TYPES.get(fields["ElementType"].removesuffix("_ARRAY"))
    if not code:
        raise BadFile(path, f"Its voxels are {fields['ElementType']}.", "Save them as integers or floats.")

    def is_set(*names: str, default: bool = False) -> bool:
        return next((fields[name][:1] in ("T", "t", "1") for name in names if name in fields), default)

    return VoxelBlock(
        sides=(int(fields.get("ElementNumberOfChannels", 1)), *sides),
        spatial=(1, 2, 3)[: len(sides)],
        dtype=np.dtype((">" if is_set("BinaryDataByteOrderMSB", "ElementByteOrderMSB") else "<") + code),
        compression="zlib" if is_set("CompressedData") else "none",
        is_text=not is_set("BinaryData", default=True),
        data_file=_data_file(fields),
    )


def _data_file(fields: dict[str, str]) -> str:
    return "" if fields["ElementDataFile"].upper() == "LOCAL" else fields["ElementDataFile"]


def _companions(file: storage.Entry, find: FindFile) -> tuple[storage.Entry, ...]:
    if not file.path.lower().endswith(".mhd"):
        return ()
    with storage.open(file) as stream, decoding(file.path, MetaImageScan.KIND):
        fields = _read_fields(stream, file.path)
    return data_file_of(file, _data_file(fields), find)


def _encode(label: RestoredLabel) -> bytes:
    axes = label.axes
    steps, origin = steps_and_origin(label.grid, LPS, label.unit)
    spacing = np.linalg.norm(steps, axis=1)
    data = bytes(isal_zlib.compress(little_endian(label.voxels)))
    fields = {
        "ObjectType": "Image",
        "NDims": axes,
        "BinaryData": True,
        "BinaryDataByteOrderMSB": False,
        "CompressedData": True,
        "CompressedDataSize": len(data),
        "TransformMatrix": numbers_text((steps / spacing[:, None])[:axes, :axes]),
        "Offset": numbers_text(origin[:axes]),
        "ElementSpacing": numbers_text(spacing[:axes]),
        "DimSize": " ".join(map(str, label.grid.shape[::-1][:axes])),
        "ElementType": _TYPE_NAMES[label.voxels.dtype.str[1:]],
        "ElementDataFile": "LOCAL",
    }
    rest = "".join(f"{name} = {value}\n" for name, value in fields.items()).encode() + data
    return b"Comment = " + label.mark(rest) + b"\n" + rest


FORMAT = Format(
    "metaimage",
    MetaImageScan,
    (".mha", ".mhd"),
    _companions,
    writers=(Writer("mha", ".mha", _encode),),
    restored_as="mha",
)
