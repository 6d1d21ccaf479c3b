"""Putting the planes of a structure on an image's grid, by position. Each voxel takes what lies at its centre."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from voxelbeam import storage
from voxelbeam.geometry import Grid
from voxelbeam.storage import Entry
from voxelbeam.transforms.formats.dicom.header import Header, read_header
from voxelbeam.transforms.formats.dicom.planes import Plane
from voxelbeam.transforms.formats.dicom.references import ImageReference
from voxelbeam.transforms.formats.dicom.stack import LPS_TO_RAS, Stack, axes_of
from voxelbeam.transforms.voxels.arrays import Array
from voxelbeam.transforms.voxels.orientation import grid_of

_TIE = 2e-3  # Of a pixel or plane. It makes a centre that lies on a border go one way, whatever the rounding.
_CLEARLY_OUTSIDE = 0.9  # In voxels, from the last centre.
PARALLEL = 0.9999
_ON_A_SLICE = 0.2  # Of the gap between two.
_ADJACENT = 1.25
_SAME_PLANE_MILLIMETRES = 0.02


@dataclass(frozen=True)
class DrawnOn:
    """What placing a label needs of the volume that it belongs to."""

    normal: tuple[float, ...]
    gap: float
    positions: tuple[tuple[float, ...], ...]
    """Of its first slice or, where they are uneven and its grid has planes between them, of all."""
    only: tuple[ImageReference, ...] = ()
    """Its own among the images that the label refers to, where the label spans several frames of a scan."""

    @classmethod
    def of(cls, stack: Stack) -> "DrawnOn":
        slices = stack.slices[:1] if stack.is_even else stack.slices
        return cls(tuple(stack.axes[2].tolist()), stack.gap, tuple(one.position for one in slices))

    @classmethod
    def across(cls, normal: Array, known: "DrawnOn | None", onto: Grid) -> "DrawnOn":
        """The `known` volume, if its slices lie across `normal`, and else the planes of the grid `onto`."""
        if known and abs(normal @ known.normal) > PARALLEL:
            return known
        affine = lps_affine(onto)
        return cls(tuple(normal), float(np.abs(normal @ affine[:3, :3]).max()), (tuple(affine[:3, 3]),))

    def takes(self, images: Sequence[ImageReference]) -> bool:
        """Whether a contour or a SEG's frame that refers to these `images` is drawn on this volume."""
        return not (self.only and images) or any(image in self.only for image in images)

    def has_slices_at(self, depths: Array, normal: Array) -> bool:
        """Whether all `depths` along `normal` are those of its slices, as those of a label drawn on it are."""
        own = np.sort(np.array(self.positions) @ normal)
        steps = (depths - own[_nearest(own, depths)]) / self.gap
        return bool(np.abs(steps - (np.rint(steps) if len(own) == 1 else 0)).max() <= _ON_A_SLICE)


@dataclass(frozen=True)
class Layers:
    """Parallel planes, which each stand for a slab of `thickness`."""

    normal: Array
    depths: Array
    """Along the normal, ascending."""
    thickness: float
    drawn_on: DrawnOn

    def at(self, depths: Array) -> Array:
        """The plane that holds each of the `depths`, or -1."""
        found = self._holding(depths)
        if len(self.drawn_on.positions) > 1:
            # Between uneven slices the image is a blend, and its label is that of the nearest true slice.
            true = np.sort(np.array(self.drawn_on.positions) @ self.normal)
            between = (found < 0) & (depths > true[0]) & (depths < true[-1])
            found[between] = self._holding(true[_nearest(true, depths[between] + _TIE * self.thickness)])
        return found

    def _holding(self, depths: Array) -> Array:
        depths = depths + _TIE * self.thickness
        nearest = _nearest(self.depths, depths)
        offsets = depths - self.depths[nearest]
        # Rounded positions must not open a crack between two planes that follow each other.
        joined = np.concatenate([[False], np.diff(self.depths) <= _ADJACENT * self.thickness, [False]])
        inside = (np.abs(offsets) <= self.thickness / 2) | joined[nearest + (offsets > 0)]
        return np.where(inside, nearest, -1)


@dataclass
class Drawing:
    """A structure on a grid."""

    mask: Array
    outline: list[Array] = field(default_factory=list)
    """Its outermost points in millimetres, in arrays `[n, 3]`, also where they lie outside the grid."""
    warnings: set[str] = field(default_factory=set)


class SourceImages:
    """What the headers of a case's image tell a label beyond the image's grid. They are read only if it asks."""

    def __init__(self, files: Sequence[Entry] = ()) -> None:
        self._files = files

    @functools.cached_property
    def _headers(self) -> list[Header]:
        return [header for header in storage.read_each(read_header, self._files) if header.frames]

    @functools.cached_property
    def planes(self) -> dict[ImageReference, Plane]:
        """Where each image lies."""
        return {
            (header.instance, number): frame.plane
            for header in self._headers
            for index, frame in enumerate(header.frames, 1)
            for number in ((index,) if len(header.frames) > 1 else (0, 1))
        }

    def radiograph(self, grid: Grid) -> Header | None:
        """The image, if it is a flat one: its `grid` then lies at the origin, whatever position it states."""
        headers = self._headers if grid.shape[0] == 1 else []
        return next((header for header in headers if header.is_flat), None)

    def as_stated(self, grid: Grid) -> Grid:
        """The image's `grid` where its header puts it, which is where a label's positions count from."""
        radiograph = self.radiograph(grid)
        if not (radiograph and grid.affine):
            return grid
        plane, move = radiograph.frames[0].plane, np.eye(4)
        move[:3, :3] = axes_of(plane.orientation).T if plane.orientation else np.eye(3)
        move[:3, 3] = plane.position or 0
        return grid_of(grid.shape, LPS_TO_RAS @ move @ lps_affine(grid))


def lps_affine(grid: Grid) -> Array:
    """From a grid's (i, j, k, 1) to DICOM's patient coordinates."""
    affine: Array = LPS_TO_RAS @ np.array(grid.affine)
    return affine


def reaches_outside(points: Sequence[Array], grid: Grid) -> bool:
    """Whether any of the `points`, in arrays `[n, 3]`, lies clearly beyond the grid's outermost voxels."""
    if not points:
        return False
    to_voxels = np.linalg.inv(lps_affine(grid))
    steps = to_voxels[:3, :3] @ np.concatenate(points).T
    voxels = np.array([steps.min(axis=1), steps.max(axis=1)]) + to_voxels[:3, 3]
    middle = (np.array(grid.shape[::-1]) - 1) / 2
    return bool((np.abs(voxels - middle) > middle + _CLEARLY_OUTSIDE).any())


def distinct_depths(depths: Array, within: float = _SAME_PLANE_MILLIMETRES) -> tuple[Array, Array]:
    """The `depths` that lie more than `within` apart, in order, and the index among them of each."""
    order = np.argsort(depths, kind="stable")
    firsts = np.diff(depths[order], prepend=-np.inf) > within
    indices = np.empty(len(depths), np.intp)
    indices[order] = np.cumsum(firsts) - 1
    return depths[order][firsts], indices


def least_gap(depths: Array) -> float:
    return float(np.diff(distinct_depths(depths)[0]).min(initial=np.inf))


def paint(
    mask: Array, onto: Grid, layers: Layers, to_pixels: Array, corners: Array, planes: Sequence[Array] | Array
) -> None:
    """Add the boolean `planes`, one for each of the `layers`, to the `mask` that lies on the grid `onto`.

    `to_pixels` is the 2×3 matrix from a point in millimetres to a column and a row, and `corners` holds that
    of each plane's first pixel.
    """
    affine = lps_affine(onto)
    to_planes = np.vstack([to_pixels, layers.normal]) @ affine[:3]
    _, height, width = onto.shape
    columns, rows = np.arange(width)[None, :], np.arange(height)[:, None]
    tolerances = (_TIE / 2, _TIE / 2, _TIE / 2 * layers.thickness)
    # Each coordinate of a plane of voxels, as a scalar, a row or a column wherever it varies no more than that.
    across, down, depth = (
        (per_i * columns if abs(per_i) * width > tolerance else np.zeros((1, 1)))
        + (per_j * rows if abs(per_j) * height > tolerance else 0)
        + origin
        for (per_i, per_j, _, origin), tolerance in zip(to_planes, tolerances, strict=True)
    )
    stacked = None if depth.size == 1 else np.asarray(planes)
    for k, target in enumerate(mask):
        found = layers.at(depth + to_planes[2, 2] * k)
        if (found < 0).all():
            continue
        column, row = (
            np.floor(place + (to_planes[axis, 2] * k + 0.5 + _TIE) - corners[found, axis]).astype(np.intp)
            for axis, place in enumerate((across, down))
        )
        plane = planes[int(found.flat[0])]
        in_columns, in_rows = (column >= 0) & (column < plane.shape[1]), (row >= 0) & (row < plane.shape[0])
        column, row = column.clip(0, plane.shape[1] - 1), row.clip(0, plane.shape[0] - 1)
        if stacked is not None:
            values = stacked[found, row, column] & (found >= 0)
        elif column.shape[0] == 1 and row.shape[1] == 1:
            values = plane.take(row[:, 0], axis=0).take(column[0], axis=1)
        else:
            values = plane[row, column]
        target |= values & in_columns & in_rows


def _nearest(ascending: Array, values: Array) -> Array:
    return np.searchsorted((ascending[1:] + ascending[:-1]) / 2, values, side="right")
