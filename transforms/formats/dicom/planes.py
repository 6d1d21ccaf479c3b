"""Where a file's frames lie. Doses, nuclear tomograms and ultrasound each say so in a way of their own."""

import functools
import math
from typing import NamedTuple

import numpy as np

from voxelbeam.transforms.formats.dicom import tags
from voxelbeam.transforms.formats.dicom.elements import Elements, FrameGroups, Refusal
from voxelbeam.transforms.voxels.arrays import Array

FARTHEST_MILLIMETRES = 1e6
_FINEST_MILLIMETRES = 1e-6
_CENTIMETRES = 3  # Among the physical units of an ultrasound region.
_SAME_MILLIMETRES = 0.01
_SAME_DIRECTION = _SAME_SPACING = 1e-3


class Plane(NamedTuple):
    """Where a frame lies, in DICOM's LPS millimetres. What the file does not state is empty, or 0."""

    position: tuple[float, ...]
    orientation: tuple[float, ...]
    spacing: tuple[float, ...]
    """Between rows, and between columns."""
    thickness: float

    @property
    def is_placed(self) -> bool:
        return bool(self.position and self.orientation)

    @property
    def is_complete(self) -> bool:
        """Whether it tells where each pixel lies."""
        return self.is_placed and bool(self.spacing)


def plane_of(groups: FrameGroups) -> Plane:
    """Raises a `Refusal` for a geometry that cannot be."""
    return _plane(groups[tags.PLANE_POSITION], groups[tags.PLANE_ORIENTATION], groups[tags.PIXEL_MEASURES])


def _plane(positioned: Elements, oriented: Elements, measures: Elements) -> Plane:
    position, orientation = positioned.numbers(tags.IMAGE_POSITION), oriented.numbers(tags.IMAGE_ORIENTATION)
    spacing = measures.numbers(tags.PIXEL_SPACING) or measures.numbers(tags.IMAGER_PIXEL_SPACING)
    thickness = abs(measures.number(tags.SPACING_BETWEEN_SLICES) or measures.number(tags.SLICE_THICKNESS))
    if len(position) not in (0, 3) or math.hypot(*position, thickness) > FARTHEST_MILLIMETRES:
        raise Refusal(f"its position is {position[:4]} and its thickness {thickness:g}")
    if orientation and not _is_orthonormal(orientation):
        raise Refusal(f"its orientation {orientation[:7]} is not two perpendicular directions")
    return Plane(
        position, orientation, _spacing(spacing), thickness if thickness > _FINEST_MILLIMETRES else 0.0
    )


def _spacing(stated: tuple[float, ...]) -> tuple[float, ...]:
    if not any(stated):
        return ()
    if len(stated) != 2 or not _FINEST_MILLIMETRES < min(stated) <= max(stated) < FARTHEST_MILLIMETRES:
        raise Refusal(f"its pixel spacing is {stated[:3]}")
    return stated


@functools.lru_cache(64)
def _is_orthonormal(orientation: tuple[float, ...]) -> bool:
    row, column = orientation[:3], orientation[3:]
    if len(orientation) != 6 or max(abs(math.hypot(*row) - 1), abs(math.hypot(*column) - 1)) > 0.01:
        return False
    return abs(row[0] * column[0] + row[1] * column[1] + row[2] * column[2]) < 0.01


def of_dose(elements: Elements, first: Plane, frames: int) -> list[Plane]:
    if frames == 1 or not first.is_placed:
        return [first] * frames
    offsets = np.array(elements.numbers(tags.GRID_FRAME_OFFSET_VECTOR))
    if len(offsets) != frames:
        raise Refusal(f"it has {frames:,} frames, and its GridFrameOffsetVector places {len(offsets):,}")
    # The vector's other form gives each frame's own z, which is allowed only where that runs along the normal.
    is_axial = math.dist(_normal(first), (0, 0, 1)) < _SAME_DIRECTION
    starts = (0, first.position[2]) if is_axial else (0,)
    if all(abs(offsets[0] - start) >= _SAME_MILLIMETRES for start in starts):
        raise Refusal(
            f"its GridFrameOffsetVector begins at {offsets[0]:g}, which is neither 0 nor an axial grid's first z",
            "Export it again, or make that vector count from its ImagePositionPatient.",
        )
    return _along_normal(first, offsets - offsets[0])


def is_tomogram(elements: Elements) -> bool:
    """Whether a nuclear image is reconstructed, and not planar views or the projections of a scan."""
    return any(word in elements.text(tags.IMAGE_TYPE).upper() for word in ("RECON TOMO", "RECON GATED TOMO"))


def of_tomogram(elements: Elements, own: Plane, frames: int) -> list[Plane]:
    """`own` is what the file states as a classic image would. A gated tomogram repeats its slices."""
    detector = elements.item(tags.DETECTOR_INFORMATION) or elements
    # Where each slice is a file, the detector may state the whole volume's position.
    by_detector = (frames > 1 or not own.position) and detector.numbers(tags.IMAGE_POSITION)
    first = _plane(detector, detector, elements) if by_detector else own
    if frames == 1 or not first.is_placed:
        return [first] * frames
    if not (spacing := elements.number(tags.SPACING_BETWEEN_SLICES)):
        raise Refusal("it does not state its SpacingBetweenSlices, whose sign tells in which order they lie")
    slices = elements.array(tags.SLICE_VECTOR, "u2").astype(float)
    if slices.size not in (0, frames):
        raise Refusal(f"it has {frames:,} frames, and its SliceVector numbers {slices.size:,}")
    return _along_normal(first, (slices - slices[0] if slices.size else np.arange(frames)) * spacing)


def _along_normal(first: Plane, offsets: Array) -> list[Plane]:
    if not (farthest := np.abs(offsets).max()) < FARTHEST_MILLIMETRES:
        raise Refusal(f"its frames lie {farthest:g} mm apart")
    positions = (first.position + np.outer(offsets, _normal(first))).tolist()
    return [first._replace(position=tuple(position)) for position in positions]


def _normal(plane: Plane) -> Array:
    normal = np.cross(plane.orientation[:3], plane.orientation[3:])
    unit: Array = normal / np.linalg.norm(normal)
    return unit


def ultrasound_spacing(elements: Elements) -> tuple[float, ...]:
    """Millimetres between rows and between columns, if all regions that show anatomy agree on them."""
    spacings = [
        tuple(10 * abs(region.double(tag)) for tag in (tags.PHYSICAL_DELTA_Y, tags.PHYSICAL_DELTA_X))
        for region in elements.items(tags.ULTRASOUND_REGIONS)
        if region.unsigned(tags.PHYSICAL_UNITS_X) == region.unsigned(tags.PHYSICAL_UNITS_Y) == _CENTIMETRES
    ]
    agree = spacings and all(spacings[0]) and np.allclose(spacings, spacings[0], _SAME_SPACING, 0)
    return _spacing(spacings[0]) if agree else ()
