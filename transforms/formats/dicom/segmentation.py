"""The segments of a SEG: binary, fractional or a label map."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import BinaryIO

import numpy as np

from voxelbeam.geometry import Grid
from voxelbeam.transforms.formats.dicom import tags
from voxelbeam.transforms.formats.dicom.elements import DicomFile, frame_groups
from voxelbeam.transforms.formats.dicom.header import plane_of
from voxelbeam.transforms.formats.dicom.pixels import PixelData, encoding_of
from voxelbeam.transforms.formats.dicom.placement import DrawnOn, Layers, distinct_depths, least_gap, paint
from voxelbeam.transforms.formats.dicom.references import segment_names
from voxelbeam.transforms.formats.dicom.stack import axes_of
from voxelbeam.transforms.voxels.arrays import Array

_SAME_GEOMETRY = 2e-3


class Segmentation:
    """An open SEG. Its methods raise `ValueError` for what is damaged."""

    def __init__(self, dicom: DicomFile, stream: BinaryIO, size: int, drawn_on: DrawnOn | None) -> None:
        elements = dicom.elements
        encoding, offset = encoding_of(dicom, size)
        groups = frame_groups(elements, encoding.frames)
        self._names = segment_names(elements)
        self._pixels, self._drawn_on = PixelData(stream, encoding, offset), drawn_on
        self._shape = encoding.rows, encoding.columns
        self._planes = [plane_of(frame) for frame in groups]
        self._has_positions = all(all(plane[:3]) for plane in self._planes)
        if not groups:
            raise ValueError("it does not describe its frames")
        self._states_gap = bool(groups[0][tags.PIXEL_MEASURES].number(tags.SPACING_BETWEEN_SLICES))
        kind = elements.text(tags.SEGMENTATION_TYPE)
        self._is_label_map = kind == "LABELMAP"
        self._half = (
            elements.unsigned(tags.MAXIMUM_FRACTIONAL_VALUE, 255) / 2 if kind == "FRACTIONAL" else 0.5
        )
        self._frames: dict[int, list[int]] = defaultdict(list)
        for index, frame in enumerate(groups):
            if self._is_label_map:
                numbers = np.unique(self._pixels.frame(index)).tolist()
                numbers = [one for one in numbers if one != elements.unsigned(tags.PIXEL_PADDING_VALUE)]
            else:
                numbers = [frame[tags.SEGMENT_IDENTIFICATION].unsigned(tags.REFERENCED_SEGMENT_NUMBER)]
            for number in numbers:
                self._frames[number].append(index)
        if undescribed := sorted(self._frames.keys() - self._names.keys()):
            raise ValueError(f"its frames hold segment {undescribed[0]}, which it does not describe")

    def draw(self, name: str, onto: Grid) -> tuple[Array, list[Array]]:
        """The mask of the segments of this name on the grid `onto`, and the outermost points of their frames."""
        mask, outline = np.zeros(onto.shape, bool), []
        for number in (number for number, own in self._names.items() if own == name):
            frames = {
                index: plane for index in self._frames[number] if (plane := self._plane(index, number)).any()
            }
            if frames and onto.affine and self._has_positions:
                self._paint(mask, onto, frames)
                outline += [self._outermost(index, plane) for index, plane in frames.items()]
            elif frames:
                # The segmentation of a radiograph has no positions, and matches it pixel for pixel.
                if onto.shape != (1, *self._shape):
                    raise ValueError("it or its image states no positions, and their sizes differ")
                if len(frames) > 1:
                    raise ValueError("it states no positions, and holds the masks of several images")
                mask[0] |= next(iter(frames.values()))
        return mask, outline

    def _outermost(self, index: int, plane: Array) -> Array:
        position, orientation, spacing, _ = self._planes[index]
        rows, columns = np.flatnonzero(plane.any(axis=1))[[0, -1]], np.flatnonzero(plane.any(axis=0))[[0, -1]]
        pixels = [(plane[row].argmax(), row) for row in rows] + [
            (one, plane[:, one].argmax()) for one in columns
        ]
        points: Array = position + (np.array(pixels) * spacing[::-1]) @ np.reshape(orientation, (2, 3))
        return points

    def _plane(self, index: int, number: int) -> Array:
        frame = self._pixels.frame(index)
        plane: Array = frame == number if self._is_label_map else frame >= max(int(np.ceil(self._half)), 1)
        return plane

    def _paint(self, mask: Array, onto: Grid, frames: dict[int, Array]) -> None:
        first = self._planes[0]
        geometries = np.array([(*plane.orientation, *plane.spacing) for plane in self._planes])
        if np.abs(geometries - geometries[0]).max() > _SAME_GEOMETRY:
            raise ValueError("its frames differ in orientation or pixel spacing")
        axes = axes_of(first.orientation)
        positions = np.array([plane.position for plane in self._planes])
        to_pixels = np.linalg.inv(axes).T[:2] / np.array(first.spacing[::-1])[:, None]
        depths = positions @ axes[2]
        drawn_on = DrawnOn.across(axes[2], self._drawn_on, onto)
        thickness = self._thickness(depths, drawn_on.gap, drawn_on.has_slices_at(depths, axes[2]))
        for layer in _without_repeats(list(frames), depths):
            layers = Layers(axes[2], depths[layer], thickness, drawn_on)
            paint(
                mask, onto, layers, to_pixels, positions[layer] @ to_pixels.T, [frames[one] for one in layer]
            )

    def _thickness(self, depths: Array, slice_gap: float, on_slices: bool) -> float:
        """What a frame stands for. Empty frames may be left out, so the gaps between frames only bound it."""
        closest, stated = least_gap(depths), self._planes[0].thickness
        if on_slices and closest < 1.5 * slice_gap:
            return min(closest, slice_gap)
        # A slice's own thickness may exceed its gap, and two frames do not show that they lie on a coarser grid.
        if (
            on_slices
            and not self._states_gap
            and (len(distinct_depths(depths)[0]) < 3 or closest > 1.05 * stated)
        ):
            return slice_gap
        return min(closest, stated or slice_gap)


def _without_repeats(frames: Sequence[int], depths: Array) -> Iterator[list[int]]:
    """The `frames` in order of depth. Tiles that share a plane go into further lists."""
    by_plane = defaultdict(list)
    for frame, plane in zip(frames, distinct_depths(depths[frames])[1], strict=True):
        by_plane[plane].append(frame)
    for turn in range(max(map(len, by_plane.values()))):
        yield [tiles[turn] for _, tiles in sorted(by_plane.items()) if turn < len(tiles)]
