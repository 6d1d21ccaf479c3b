"""One volume's slices in order: all that is needed to read it without parsing its headers again."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from voxelbeam.geometry import Grid
from voxelbeam.storage import Entry
from voxelbeam.transforms.formats.dicom.pixels import Encoding
from voxelbeam.transforms.voxels.arrays import Array
from voxelbeam.transforms.voxels.orientation import grid_of

LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])
_MOST_STEPS_IN_A_GAP = 8
_MOST_MISSING_NAMED = 5


class Slice(NamedTuple):
    file: int
    """Among the volume's files."""
    encoding: int
    offset: int
    frame: int
    position: tuple[float, ...]
    slope: float
    intercept: float
    suv_factor: float


@dataclass(frozen=True)
class Stack:
    modality: str
    orientation: tuple[float, ...]
    pixel_spacing: tuple[float, ...]
    thickness: float
    """Of a single slice, which has no gap to measure."""
    encodings: tuple[Encoding, ...]
    slices: tuple[Slice, ...]
    """Along the normal."""
    no_suv: str = ""
    """Why a PET series cannot be given as SUV."""

    @functools.cached_property
    def axes(self) -> Array:
        """The directions along a row, down a column, and of the normal, as rows."""
        return axes_of(self.orientation)

    @functools.cached_property
    def _coordinates(self) -> Array:
        """Of each slice's first pixel, along `axes`."""
        coordinates: Array = np.array([one.position for one in self.slices]) @ np.linalg.inv(self.axes)
        return coordinates

    @property
    def depths(self) -> Array:
        """Millimetres from the first slice, along the normal."""
        depths: Array = self._coordinates[:, 2] - self._coordinates[0, 2]
        return depths

    @functools.cached_property
    def is_even(self) -> bool:
        depths = self.depths
        if len(depths) < 3:
            return True
        gap = depths[-1] / (len(depths) - 1)
        return bool(np.abs(depths - np.arange(len(depths)) * gap).max() <= _rounding(gap))

    @functools.cached_property
    def even_depths(self) -> Array:
        """The depths of the grid's planes. For uneven slices they are as close as the closest two."""
        depths = self.depths
        if self.is_even:
            return np.linspace(0, depths[-1], len(depths))
        gaps = np.diff(depths)
        step = max(gaps.min(), np.median(gaps) / _MOST_STEPS_IN_A_GAP)
        # Rounded positions make the least gap too small, so take the mean of those that are like it.
        like = gaps[np.abs(gaps - step) <= _rounding(step)]
        return np.linspace(0, depths[-1], round(depths[-1] / (like.mean() if like.size else step)) + 1)

    @property
    def gap(self) -> float:
        """Between the grid's planes, along the normal."""
        return float(self.even_depths[1]) if len(self.slices) > 1 else self.thickness or 1.0

    @property
    def _drift(self) -> Array:
        """How far the last slice is shifted within its plane, against the first."""
        drift: Array = self._coordinates[-1, :2] - self._coordinates[0, :2]
        return drift

    @property
    def _in_plane_rounding(self) -> float:
        return min(0.1, min(self.pixel_spacing or (1.0,)) / 4)

    @property
    def tilt(self) -> float:
        """The gantry's, in degrees."""
        drift = math.hypot(*self._drift)
        return math.degrees(math.atan2(drift, self.depths[-1])) if drift > self._in_plane_rounding else 0.0

    def crooked_slice(self) -> tuple[int, float] | None:
        """A slice that is shifted off the line from the first to the last, and by how many millimetres."""
        if len(self.slices) < 3:
            return None
        expected = self._coordinates[0, :2] + np.outer(self.depths / self.depths[-1], self._drift)
        shifts = np.hypot(*(self._coordinates[:, :2] - expected).T)
        allowed = max(2 * self._in_plane_rounding, min(self.pixel_spacing) / 4)
        return (int(shifts.argmax()), float(shifts.max())) if shifts.max() > allowed else None

    def unevenness(self) -> tuple[int, str]:
        """For slices that are not even: the one before the first odd gap, and a sentence on what is wrong."""
        gaps, usual = np.diff(self.depths), usual_gap(self.depths)
        steps = np.rint(gaps / usual)
        wide = np.flatnonzero(steps > 1)
        if (
            wide.size
            and steps.min() == 1
            and (np.abs(gaps - steps * usual) <= _rounding(usual) * steps).all()
        ):
            count = int(steps.sum()) - len(steps)
            places = [self._between(int(at), 1 / steps[at]) for at in wide[:_MOST_MISSING_NAMED]]
            subject = "A slice is" if count == 1 else f"{count:,} slices are"
            more = ", and elsewhere" if len(wide) > len(places) else ""
            return int(wide[0]), (
                f"{subject} missing, at {' and '.join(places)} mm{more}. The others lie {usual:.4g} mm apart."
            )
        worst = int(np.abs(gaps - usual).argmax())
        return worst, (
            f"Its slices lie unevenly, from {gaps.min():.4g} to {gaps.max():.4g} mm apart. "
            f"The gap after {self._between(worst, 0)} mm is {gaps[worst]:.4g} mm."
        )

    def _between(self, index: int, share: float) -> str:
        start, stop = (np.array(one.position) for one in self.slices[index : index + 2])
        return "(" + ", ".join(f"{round(value, 2) + 0.0:g}" for value in start + (stop - start) * share) + ")"

    def first_slice(self, files: Sequence[Entry]) -> tuple[str, int]:
        """Its path and frame, which tell the volume from a case's other channels, and from others in its `files`."""
        return files[self.slices[0].file].path, self.slices[0].frame

    @functools.cached_property
    def grid(self) -> Grid:
        encoding = self.encodings[0]
        shape = len(self.even_depths), encoding.rows, encoding.columns
        if not self.pixel_spacing:
            return Grid(shape)
        along_row, down_column, normal = self.axes
        first, last = np.array(self.slices[0].position), np.array(self.slices[-1].position)
        affine = np.eye(4)
        affine[:3, 0] = along_row * self.pixel_spacing[1]
        affine[:3, 1] = down_column * self.pixel_spacing[0]
        affine[:3, 2] = (last - first) / (shape[0] - 1) if self.tilt else normal * self.gap
        affine[:3, 3] = first
        return grid_of(shape, LPS_TO_RAS @ affine)


def are_parts_of_one(stacks: Sequence[Stack]) -> bool:
    """Whether the slices of all `stacks` together lie evenly on one line, with no two in one place."""
    first = stacks[0]
    if len({(stack.orientation, stack.pixel_spacing, stack.grid.shape[1:]) for stack in stacks}) > 1:
        return False
    slices = (one for stack in stacks for one in stack.slices)
    whole = replace(first, slices=tuple(sorted(slices, key=lambda one: first.axes[2] @ one.position)))
    return bool(np.diff(whole.depths).min() > 0) and whole.is_even and not whole.crooked_slice()


def axes_of(orientation: tuple[float, ...]) -> Array:
    """The unit directions along a row, down a column, and of their normal, as the rows of a matrix."""
    row, column = np.array(orientation[:3]), np.array(orientation[3:])
    axes = np.array([row, column, np.cross(row, column)])
    unit: Array = axes / np.linalg.norm(axes, axis=1, keepdims=True)
    return unit


def usual_gap(depths: Array) -> float:
    """The median one between ascending `depths`, or the lower of two, or 0 if there is none."""
    gaps = np.sort(np.diff(depths))
    return float(gaps[(len(gaps) - 1) // 2]) if len(gaps) else 0.0


def _rounding(gap: float) -> float:
    """How far a slice may lie from its place in an even stack: some scanners round to a tenth of a millimetre."""
    return min(0.2 * gap, max(0.101, 0.02 * gap))
