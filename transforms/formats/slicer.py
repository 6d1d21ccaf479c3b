"""3D Slicer's `.seg.nrrd`: named segments, each a value in one layer, often on a cropped grid."""

import itertools
import re
from collections.abc import Collection, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace

import numpy as np

from voxelbeam.errors import BadFile, plural
from voxelbeam.geometry import Box, Grid, triple
from voxelbeam.recipe import Recipe
from voxelbeam.transforms.case import Source
from voxelbeam.transforms.formats import nrrd
from voxelbeam.transforms.formats.affines import unit_of
from voxelbeam.transforms.formats.scan import decoding
from voxelbeam.transforms.voxels.arrays import Array, nonzero_box

_ROUNDING_VOXELS = 1e-3


@dataclass(frozen=True)
class _Segment:
    name: str
    layer: int
    value: int | None
    """None in files from before Slicer 4.11, where each segment has a whole layer."""


class SegmentationScan(nrrd.NrrdScan):
    def __init__(self, source: Source, files: ExitStack, recipe: Recipe) -> None:
        super().__init__(source, files, recipe)
        representations = (self.keys.get(f"Segmentation_{key}Representation") for key in ("Source", "Master"))
        if "Fractional labelmap" in representations:
            raise BadFile(self.path, "It is a fractional labelmap.", "Save it from Slicer as a binary one.")
        with decoding(self.path, "a Slicer segmentation"):
            self._segments = _segments(self.keys, self.channels)
        if not self._segments and not self._is_empty:
            remedy = "End its name with .nrrd alone, to have its values read as classes."
            raise BadFile(self.path, "It names no segments.", remedy)
        self.structures = tuple(dict.fromkeys(segment.name for segment in self._segments))

    @property
    def _is_empty(self) -> bool:
        """Slicer writes one voxel, at no place that means anything, where nothing is drawn."""
        return self.grid.shape == (1, 1, 1)

    def read_structures(self, onto: Grid, wanted: Collection[str]) -> Iterator[tuple[str, Array]]:
        layers = self.read_image()
        placed: dict[int, tuple[Box, Array]] = {}
        for name in (name for name in self.structures if name in wanted):
            mask = np.zeros(onto.shape, bool)
            for segment in self._segments:
                if segment.name == name and not self._is_empty:
                    if segment.layer not in placed:
                        placed[segment.layer] = self._placed(layers[segment.layer], onto)
                    box, values = placed[segment.layer]
                    mask[box.slices()] |= values != 0 if segment.value is None else values == segment.value
            yield name, mask

    def _placed(self, layer: Array, onto: Grid) -> tuple[Box, Array]:
        """The part of `onto` that the layer's drawing covers, and the value at each voxel's centre there."""
        drawn = nonzero_box(layer)
        if not drawn.voxels:
            return drawn, layer[drawn.slices()]
        forward = self._to_voxels_of(onto)
        edges = ((start - 0.5, stop - 0.5) for start, stop in zip(drawn.start, drawn.stop, strict=True))
        corners = forward @ np.array(list(itertools.product(*edges, [1]))).T
        first, last = corners[:3].min(axis=1), corners[:3].max(axis=1)
        reach = Box(
            triple(int(edge) for edge in np.ceil(first)), triple(int(edge) + 1 for edge in np.floor(last))
        )
        box = reach & Box.whole(onto.shape)
        if box != reach:
            self._note_outside(layer, forward, onto)
        shift = np.rint(forward[:3, 3])
        moved = corners[:3] - np.linalg.solve(forward, corners)[:3]
        if np.abs(moved - shift[:, None]).max() < _ROUNDING_VOXELS:
            return box, layer[box.slices(triple(int(offset) for offset in shift))]

        from scipy import ndimage

        backward = np.linalg.inv(forward)
        offset = backward[:3] @ (*box.start, 1) + _ROUNDING_VOXELS
        return box, ndimage.affine_transform(
            layer, backward[:3, :3], offset, box.shape, order=0, mode="grid-constant"
        )

    def _to_voxels_of(self, onto: Grid) -> Array:
        """The matrix from this file's (k, j, i, 1) to those of `onto`."""
        if not onto.affine:
            if onto.shape != self.grid.shape:
                cause = f"It has {self.grid}, and its image has {onto} and does not say where it lies."
                raise BadFile(
                    self.path, cause, "Save the image as NRRD or NIfTI, from the same Slicer scene."
                )
            return np.eye(4)
        own = np.array(self.grid.affine)
        own[:3] *= unit_of(self.grid) / unit_of(onto)
        order = np.ix_([2, 1, 0, 3], [2, 1, 0, 3])
        return np.linalg.solve(onto.affine, own)[order]

    def _note_outside(self, layer: Array, forward: Array, onto: Grid) -> None:
        outside = 0
        for depth, plane in enumerate(layer):
            rows, columns = np.nonzero(plane)
            centres = forward[:3, 1:3] @ (rows, columns) + (forward[:3] @ (depth, 0, 0, 1))[:, None]
            outside += int(((centres < -0.5) | (np.array(onto.shape) - 0.5 < centres.T).T).any(axis=0).sum())
        if outside == np.count_nonzero(layer):
            cause = f"Its segments lie wholly outside its image: it has {self.grid}, and that has {onto}."
            raise BadFile(self.path, cause, "Check that they belong together.")
        if outside:
            self.warnings["segments_outside"] = plural(outside, "voxel")


def _segments(keys: dict[str, str], layers: int) -> list[_Segment]:
    numbers = {int(found[1]) for key in keys if (found := re.fullmatch(r"Segment(\d+)_(ID|Name)", key))}
    segments = []
    for number in sorted(numbers):
        name, value = (keys.get(f"Segment{number}_{key}", "").strip() for key in ("Name", "LabelValue"))
        layer = int(keys.get(f"Segment{number}_Layer", 0 if value else number))
        if not 0 <= layer < layers or (value and int(value) == 0):
            raise ValueError(f"its segment {number} has the layer {layer} of {layers}, and the value {value}")
        name = name or keys.get(f"Segment{number}_ID", "").strip() or f"Segment_{number + 1}"
        segments.append(_Segment(name, layer, int(value) if value else None))
    return segments


FORMAT = replace(
    nrrd.FORMAT,
    name="seg_nrrd",
    scan=SegmentationScan,
    suffixes=(".seg.nrrd", ".seg.nhdr"),
    has_structures=True,
    writers=(),
)
