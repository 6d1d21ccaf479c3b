"""The ROIs of an RTSTRUCT, filled even-odd at voxel centres, so that holes stay holes."""

import math
from collections.abc import Sequence

import numpy as np

from voxelbeam.geometry import Grid
from voxelbeam.transforms.formats.dicom import tags
from voxelbeam.transforms.formats.dicom.elements import Elements
from voxelbeam.transforms.formats.dicom.placement import (
    DrawnOn,
    Layers,
    distinct_depths,
    least_gap,
    lps_affine,
    paint,
)
from voxelbeam.transforms.formats.dicom.references import CLOSED, regions_by_name, rois_by_name
from voxelbeam.transforms.voxels.arrays import Array

_FARTHEST_MILLIMETRES = 1e6
_PARALLEL_PLANES = 0.2  # How far a contour may stray from one of the grid's planes, in planes.
_FLAT_MILLIMETRES = 0.5
_THICKEST_SLICE_MILLIMETRES = 10.1
_PIXELS_PER_VOXEL = 3
_LONGEST_RASTER_SIDE = 1024
_EDGES_AT_ONCE = 1 << 12
_DECIMALS = 9  # Of a pixel: arithmetic must not move a point off a centre.


class StructureSet:
    """An open RTSTRUCT. Its methods raise `ValueError` for what is damaged."""

    def __init__(self, elements: Elements, drawn_on: DrawnOn | None) -> None:
        rois = rois_by_name(elements)
        self._regions, self._drawn_on = regions_by_name(rois), drawn_on
        self.skipped_slices = False
        """Whether the ROI that was drawn last has no contours on two slices in a row."""
        self.with_open_contours = [
            name
            for name, same_name in rois.items()
            if any(
                one.text(tags.CONTOUR_GEOMETRIC_TYPE) not in (*CLOSED, "POINT")
                for roi in same_name
                for one in roi
            )
        ]

    def draw(self, name: str, onto: Grid) -> tuple[Array, list[Array]]:
        """The mask of the ROIs of this name on the grid `onto`, and the points of their contours."""
        if not onto.affine:
            raise ValueError("its image states no positions, so its contours cannot be placed")
        mask, outline, self.skipped_slices = np.zeros(onto.shape, bool), [], False
        for roi in self._regions[name]:
            # A contour that was saved twice would otherwise be its own hole.
            distinct = {contour.raw(tags.CONTOUR_DATA): contour for contour in roi}
            if contours := [points for one in distinct.values() if len(points := _points(one)) > 2]:
                outline += contours
                self._fill(mask, onto, contours)
        return mask, outline

    def _fill(self, mask: Array, onto: Grid, contours: list[Array]) -> None:
        affine = lps_affine(onto)
        to_voxels = np.linalg.inv(affine)
        for axis in (2, 1, 0):
            if all(np.ptp(points @ to_voxels[axis, :3]) <= _PARALLEL_PLANES for points in contours):
                self._fill_planes(mask, onto, contours, axis)
                return
        self._fill_obliquely(mask, onto, contours)

    def _layers(self, onto: Grid, normal: Array, contours: list[Array]) -> tuple[Layers, list[list[Array]]]:
        """The planes of the `contours`, and those that lie in each."""
        depths = np.array([(points @ normal).mean() for points in contours])
        drawn_on = DrawnOn.across(normal, self._drawn_on, onto)
        # The points of one plane are rounded one by one, so its contours' depths differ a little.
        planes, indices = distinct_depths(depths, within=min(0.1, drawn_on.gap / 5))
        closest, thickness = least_gap(planes), drawn_on.gap
        # Contours between the slices were drawn on another series, and only their own gaps tell its thickness.
        if closest <= _THICKEST_SLICE_MILLIMETRES and not drawn_on.has_slices_at(planes, normal):
            thickness = closest
        self.skipped_slices |= len(planes) > 2 and closest > 1.5 * thickness
        by_plane: list[list[Array]] = [[] for _ in planes]
        for points, index in zip(contours, indices, strict=True):
            by_plane[index].append(points)
        return Layers(normal, planes, thickness, drawn_on), by_plane

    def _fill_planes(self, mask: Array, onto: Grid, contours: list[Array], axis: int) -> None:
        """For contours that are parallel to the planes across the grid's `axis`, which is i, j or k."""
        affine = lps_affine(onto)
        in_plane = [other for other in range(3) if other != axis]
        normal = np.cross(*affine[:3, in_plane].T)
        normal /= np.linalg.norm(normal)
        layers, by_plane = self._layers(onto, normal, contours)
        to_pixels = np.linalg.pinv(affine[:3, in_plane])
        targets = np.moveaxis(mask, 2 - axis, 0)
        corners = affine[:3, 3] + np.outer(np.arange(len(targets)), affine[:3, axis])
        for target, corner, index in zip(targets, corners, layers.at(corners @ normal), strict=True):
            if index >= 0:
                fill(target, [(points - corner) @ to_pixels.T for points in by_plane[index]])

    def _fill_obliquely(self, mask: Array, onto: Grid, contours: list[Array]) -> None:
        """Through pixels in the contours' own planes, which are finer than the grid's voxels."""
        centred = np.concatenate([points - points.mean(axis=0) for points in contours])
        axes = np.linalg.eigh(centred.T @ centred)[1].T[::-1]
        if np.abs(centred @ axes[2]).max() > _FLAT_MILLIMETRES:
            raise ValueError("the contours of one ROI do not lie in parallel planes")
        layers, by_plane = self._layers(onto, axes[2], contours)
        places = np.concatenate(contours) @ axes[:2].T
        extent = np.ptp(places, axis=0)
        pixel = max(min(onto.spacing or (1.0,)) / _PIXELS_PER_VOXEL, extent.max() / _LONGEST_RASTER_SIDE)
        to_pixels, corner = axes[:2] / pixel, places.min(axis=0) / pixel
        planes = np.zeros((len(by_plane), *(extent[::-1] / pixel + 2).astype(int)), bool)
        for plane, own in zip(planes, by_plane, strict=True):
            fill(plane, [points @ to_pixels.T - corner for points in own])
        paint(mask, onto, layers, to_pixels, np.tile(corner, (len(planes), 1)), planes)


def fill(plane: Array, polygons: Sequence[Array]) -> None:
    """Set each pixel of `plane` whose centre lies within an odd number of `polygons` of (column, row) points.

    A centre on an outline counts as within: some tools draw theirs through the outermost pixels.
    """
    starts = np.concatenate(polygons).round(_DECIMALS)
    stops = np.concatenate([np.roll(points, -1, axis=0) for points in polygons]).round(_DECIMALS)
    limits = plane.shape[::-1]
    left, top = np.ceil(starts.min(axis=0)).clip(0, limits).astype(int)
    right, bottom = np.floor(starts.max(axis=0) + 1).clip(0, limits).astype(int)
    window = plane[top:bottom, left:right]
    starts, stops = starts - (left, top), stops - (left, top)
    height, width = window.shape
    # An edge flips all that lies to its right, in each row that it crosses.
    flips = np.zeros((height, width + 1), np.uint8)
    for at in range(0, len(starts), _EDGES_AT_ONCE):
        (x0, y0), (x1, y1) = starts[at : at + _EDGES_AT_ONCE].T, stops[at : at + _EDGES_AT_ONCE].T
        first, last = np.ceil([np.minimum(y0, y1), np.maximum(y0, y1)]).clip(0, height).astype(int)
        counts = last - first
        edge = np.repeat(np.arange(len(counts)), counts)
        rows = np.arange(len(edge)) - np.repeat(np.cumsum(counts) - counts - first, counts)
        crossings = (x0[edge] + (rows - y0[edge]) * (x1 - x0)[edge] / (y1 - y0)[edge]).round(_DECIMALS)
        np.add.at(flips, (rows, np.ceil(crossings).clip(0, width).astype(int)), 1)
        _set_centres(window, crossings, rows)
    window |= (np.cumsum(flips[:, :-1], axis=1, dtype=np.uint8) & 1).view(bool)
    _set_centres(window, *starts.T)
    along_a_row = (starts[:, 1] == stops[:, 1]) & (starts[:, 1] % 1 == 0)
    along_a_row &= (starts[:, 1] >= 0) & (starts[:, 1] < height)
    for (x0, row), (x1, _) in zip(starts[along_a_row].tolist(), stops[along_a_row].tolist(), strict=True):
        window[int(row), max(math.ceil(min(x0, x1)), 0) : max(math.floor(max(x0, x1)) + 1, 0)] = True


def _set_centres(plane: Array, columns: Array, rows: Array) -> None:
    """Set the pixels on whose very centres any of these points lie."""
    height, width = plane.shape
    hit = (
        (columns % 1 == 0)
        & (rows % 1 == 0)
        & (columns >= 0)
        & (columns < width)
        & (rows >= 0)
        & (rows < height)
    )
    plane[rows[hit].astype(int), columns[hit].astype(int)] = True


def _points(contour: Elements) -> Array:
    numbers = np.array(contour.numbers(tags.CONTOUR_DATA))
    if len(numbers) % 3 or np.abs(numbers).max(initial=0) > _FARTHEST_MILLIMETRES:
        raise ValueError("a contour's numbers are not points")
    return numbers.reshape(-1, 3)
