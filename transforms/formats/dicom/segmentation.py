"""The segments of a SEG: binary, fractional or a label map."""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import BinaryIO

import numpy as np

from voxelbeam.geometry import Grid
from voxelbeam.transforms.formats.dicom import tags
from voxelbeam.transforms.formats.dicom.elements import DicomFile, Refusal, frame_groups
from voxelbeam.transforms.formats.dicom.padded_bits import frame_starts
from voxelbeam.transforms.formats.dicom.pixels import PixelData, encoding_of, pixel_length
from voxelbeam.transforms.formats.dicom.placement import (
    Drawing,
    DrawnOn,
    Layers,
    SourceImages,
    distinct_depths,
    least_gap,
    lps_affine,
    paint,
)
from voxelbeam.transforms.formats.dicom.planes import Plane, plane_of
from voxelbeam.transforms.formats.dicom.references import (
    ImageReference,
    background_values,
    described_names,
    images_of_frame,
    segment_names,
)
from voxelbeam.transforms.formats.dicom.stack import axes_of
from voxelbeam.transforms.voxels.arrays import Array

_SAME_GEOMETRY = 2e-3


class Segmentation:
    """An open SEG. Its methods raise `ValueError` for what is damaged."""

    def __init__(self, dicom: DicomFile, stream: BinaryIO, size: int, drawn_on: DrawnOn | None) -> None:
        self._elements = elements = dicom.elements
        self._stream, self._drawn_on = stream, drawn_on
        self._encoding, self._offset = encoding_of(dicom, size)
        self._length = pixel_length(dicom)
        self._groups = groups = frame_groups(elements, self._encoding.frames)
        self._names = segment_names(elements)
        self.structures = tuple(dict.fromkeys(self._names.values()))
        self._shape = self._encoding.rows, self._encoding.columns
        self._planes = [plane_of(frame) for frame in groups]
        self._has_positions = all(plane.is_complete for plane in self._planes)
        if not groups:
            raise Refusal("it does not describe its frames")
        self._states_gap = bool(groups[0][tags.PIXEL_MEASURES].number(tags.SPACING_BETWEEN_SLICES))
        kind = elements.text(tags.SEGMENTATION_TYPE)
        self._is_label_map = kind == "LABELMAP"
        most = elements.unsigned(tags.MAXIMUM_FRACTIONAL_VALUE, 255) if kind == "FRACTIONAL" else 1
        self._half = max((most + 1) // 2, 1)
        self._segments = [
            frame[tags.SEGMENT_IDENTIFICATION].unsigned(tags.REFERENCED_SEGMENT_NUMBER) for frame in groups
        ]
        background = background_values(elements)
        self._frames: dict[int, list[int]] = defaultdict(list)
        for index, segment in enumerate(self._segments):
            numbers = np.unique(self._pixels.frame(index)).tolist() if self._is_label_map else [segment]
            for number in set(numbers) - background:
                self._frames[number].append(index)
        if undescribed := sorted(self._frames.keys() - self._names.keys()):
            raise Refusal(f"its frames hold segment {undescribed[0]}, which it does not describe")

    def draw(self, name: str, onto: Grid, images: SourceImages) -> Drawing:
        """The segments of this name, on the grid `onto` of the `images`."""
        drawing, has_fractions, is_marked = Drawing(np.zeros(onto.shape, bool)), False, False
        for number in (number for number, own in self._names.items() if own == name):
            frames = {}
            for index in self._own_frames(number, onto, images):
                frame = self._pixels.frame(index)
                plane = frame == number if self._is_label_map else frame >= self._half
                if plane.any():
                    frames[index] = plane
                else:
                    has_fractions |= self._half > 1 and bool(frame.any())
            if frames:
                is_marked = True
                self._place(drawing, frames, onto, images)
        if has_fractions and not is_marked:
            drawing.warnings.add("faint_segment")
        return drawing

    def has_moved_bits(self, is_wanted: Callable[[str], bool]) -> bool:
        """Whether padding has moved a wanted frame from where the standard puts it, or may have."""
        try:
            starts, pixels = self._bit_offsets(), self._shape[0] * self._shape[1]
        except Refusal:
            return True
        wanted = (
            index for number, name in self._names.items() if is_wanted(name) for index in self._frames[number]
        )
        return bool(starts) and any(starts[index] != index * pixels for index in wanted)

    def has_other_background(self, is_wanted: Callable[[str], bool]) -> bool:
        """Whether a wanted segment is read otherwise than if the padding value, or else 0, were the background."""
        if not self._is_label_map:
            return False
        changed = background_values(self._elements) ^ {self._elements.unsigned(tags.PIXEL_PADDING_VALUE)}
        return any(
            is_wanted(name) for number, name in described_names(self._elements).items() if number in changed
        )

    @functools.cached_property
    def _pixels(self) -> PixelData:
        return PixelData(self._stream, self._encoding, self._offset, self._bit_offsets())

    def _bit_offsets(self) -> Sequence[int]:
        encoding, length = self._encoding, self._length
        if encoding.bits != 1 or length is None:
            return ()
        as_one_row = replace(encoding, frames=1, rows=1, columns=length, bits=8, bits_stored=8)
        starts = frame_starts(
            encoding,
            self._segments,
            length,
            lambda: PixelData(self._stream, as_one_row, self._offset).frame(0).tobytes(),
        )
        if starts is None:
            cause = (
                f"its frames need {encoding.plain_bytes:,} bytes, and it holds {length:,}. Its bits are padded in a "
                "way that the standard forbids, and its length does not tell where"
            )
            raise Refusal(cause, "Export it with another program, or as a fractional SEG or a label map.")
        return starts

    def _own_frames(self, number: int, onto: Grid, images: SourceImages) -> list[int]:
        """A segment's frames, but for those of other times of a scan or of other radiographs."""
        frames, drawn_on = self._frames[number], self._drawn_on
        if drawn_on and drawn_on.only:
            return [index for index in frames if drawn_on.takes(self._images[index])]
        if radiograph := images.radiograph(onto):
            instances = [{instance for instance, _ in own} for own in self._images]
            if any(radiograph.instance in own for own in instances):
                return [
                    index
                    for index in frames
                    if radiograph.instance in instances[index] or not instances[index]
                ]
        return frames

    @functools.cached_property
    def _images(self) -> list[list[ImageReference]]:
        return [images_of_frame(frame) for frame in self._groups]

    def _place(self, drawing: Drawing, frames: dict[int, Array], onto: Grid, images: SourceImages) -> None:
        stated = images.as_stated(onto)
        by_position = self._has_positions and bool(onto.affine)
        # Programs disagree on where a radiograph lies, and on its spacing, but not on its pixels.
        if onto.shape == (1, *self._shape) and (
            not by_position or (images.radiograph(onto) and not self._covers(stated))
        ):
            if len(frames) > 1:
                cause = "it holds the masks of several images, and does not say which is that of this one"
                raise Refusal(cause, "Export a SEG for each image.")
            drawing.mask[0] |= next(iter(frames.values()))
            return
        planes = (
            dict(enumerate(self._planes)) if by_position else self._planes_of_images(frames, onto, images)
        )
        self._paint(drawing.mask, stated, frames, planes)
        drawing.outline += [_outermost(planes[index], plane) for index, plane in frames.items()]

    def _covers(self, grid: Grid) -> bool:
        """Whether its first frame, mirrored or not, has its middle where a `grid` of that size has its own."""
        plane, middle = self._planes[0], (np.array(self._shape[::-1]) - 1) / 2
        apart = _points(plane, middle) - (lps_affine(grid) @ (*middle, 0, 1))[:3]
        return bool(np.linalg.norm(apart) < min(plane.spacing) / 4)

    def _planes_of_images(self, frames: Iterable[int], onto: Grid, images: SourceImages) -> dict[int, Plane]:
        """Frames without positions lie on the images that they refer to."""
        known = images.planes if onto.affine and onto.shape[1:] == self._shape else {}
        planes = {}
        for index in frames:
            own = [known[image] for image in self._images[index] if image in known]
            if len({plane.position for plane in own}) != 1 or not own[0].is_complete:
                cause = (
                    "it or its image states no positions, and its frames do not each refer to one of the image's "
                    "slices and have their size"
                )
                remedy = "Export it with positions, or give --align the channel that it was drawn on."
                raise Refusal(cause, remedy)
            planes[index] = own[0]._replace(thickness=0.0)
        return planes

    def _paint(self, mask: Array, onto: Grid, frames: dict[int, Array], planes: dict[int, Plane]) -> None:
        first = next(iter(planes.values()))
        geometries = np.array([(*plane.orientation, *plane.spacing) for plane in planes.values()])
        if np.abs(geometries - geometries[0]).max() > _SAME_GEOMETRY:
            raise Refusal("its frames differ in orientation or pixel spacing")
        axes = axes_of(first.orientation)
        positions = np.zeros((len(self._planes), 3))
        positions[list(planes)] = [plane.position for plane in planes.values()]
        to_pixels = np.linalg.inv(axes).T[:2] / np.array(first.spacing[::-1])[:, None]
        depths = positions @ axes[2]
        drawn_on = DrawnOn.across(axes[2], self._drawn_on, onto)
        placed = depths[list(planes)]
        thickness = self._thickness(
            placed, first.thickness, drawn_on.gap, drawn_on.has_slices_at(placed, axes[2])
        )
        for layer in _without_repeats(list(frames), depths):
            layers = Layers(axes[2], depths[layer], thickness, drawn_on)
            paint(
                mask, onto, layers, to_pixels, positions[layer] @ to_pixels.T, [frames[one] for one in layer]
            )

    def _thickness(self, depths: Array, stated: float, slice_gap: float, on_slices: bool) -> float:
        """What a frame stands for. Empty frames may be left out, so the gaps between frames only bound it."""
        closest = least_gap(depths)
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


def _points(plane: Plane, pixels: Array) -> Array:
    """Where the (column, row) `pixels` of a frame lie."""
    points: Array = plane.position + (pixels * plane.spacing[::-1]) @ np.reshape(plane.orientation, (2, 3))
    return points


def _outermost(plane: Plane, marks: Array) -> Array:
    rows, columns = np.flatnonzero(marks.any(axis=1))[[0, -1]], np.flatnonzero(marks.any(axis=0))[[0, -1]]
    pixels = [(marks[row].argmax(), row) for row in rows] + [(one, marks[:, one].argmax()) for one in columns]
    return _points(plane, np.array(pixels))


def _without_repeats(frames: Sequence[int], depths: Array) -> Iterator[list[int]]:
    """The `frames` in order of depth. Tiles that share a plane go into further lists."""
    by_plane = defaultdict(list)
    for frame, plane in zip(frames, distinct_depths(depths[frames])[1], strict=True):
        by_plane[plane].append(frame)
    for turn in range(max(map(len, by_plane.values()))):
        yield [tiles[turn] for _, tiles in sorted(by_plane.items()) if turn < len(tiles)]
