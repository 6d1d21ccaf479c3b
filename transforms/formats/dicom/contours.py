"""The ROIs of an RTSTRUCT, filled at voxel centres."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from voxelbeam.geometry import Grid
from voxelbeam.transforms.formats.dicom import tags
from voxelbeam.transforms.formats.dicom.elements import Elements, Refusal
from voxelbeam.transforms.formats.dicom.placement import (
    PARALLEL,
    Drawing,
    DrawnOn,
    Layers,
    SourceImages,
    distinct_depths,
    least_gap,
    lps_affine,
    paint,
)
from voxelbeam.transforms.formats.dicom.planes import FARTHEST_MILLIMETRES
from voxelbeam.transforms.formats.dicom.polygons import fill, fill_nested, trace
from voxelbeam.transforms.formats.dicom.references import (
    CLOSED,
    INTERPOLATED,
    XOR,
    images_of_contour,
    regions_by_name,
    rois_by_name,
)
from voxelbeam.transforms.voxels.arrays import Array

_PARALLEL_PLANES = 0.2  # How far a contour may stray from one of the grid's planes, in planes.
_FLAT_MILLIMETRES = 0.5
_ROUNDING_MILLIMETRES = 0.02
_THICKEST_SLICE_MILLIMETRES = 10.1
_PIXELS_PER_VOXEL = 3
_LONGEST_RASTER_SIDE = 1024


class _Contour(NamedTuple):
    points: Array
    kind: str

    @property
    def is_stroke(self) -> bool:
        """Whether it is a point or a line, even if it repeats its first point to close itself."""
        return len(self.points) < 3 or (len(self.points) == 3 and (self.points[0] == self.points[2]).all())


class StructureSet:
    """An open RTSTRUCT. Its methods raise `ValueError` for what is damaged."""

    def __init__(self, elements: Elements, drawn_on: DrawnOn | None) -> None:
        rois = rois_by_name(elements)
        self._regions, self._drawn_on = regions_by_name(rois), drawn_on
        self.structures = tuple(self._regions)
        self.with_open_contours = [
            name
            for name, same_name in rois.items()
            if any(
                one.text(tags.CONTOUR_GEOMETRIC_TYPE) not in (*CLOSED, "POINT")
                for roi in same_name
                for one in roi
            )
        ]

    def draw(self, name: str, onto: Grid, images: SourceImages) -> Drawing:
        """The ROIs of this name, on the grid `onto` of the `images`."""
        return self._drawn(self._rois(name), images.as_stated(onto))

    def differs_from_even_odd(self, name: str, onto: Grid) -> bool:
        """Whether it is more than the even-odd fill of the standard's polygons, which release 0.2.0 drew."""
        rois = self._rois(name)
        earlier = [
            [_Contour(points, XOR) for points, kind in roi if len(points) > 2 and kind != INTERPOLATED]
            for roi in rois
        ]
        if not any(
            one.text(tags.CONTOUR_GEOMETRIC_TYPE) != INTERPOLATED
            for roi in self._regions[name]
            for one in roi
        ):
            return True  # It was no structure at all.
        now = self._drawn(rois, onto).mask
        return not np.array_equal(now, self._drawn(earlier, onto, with_strokes=False).mask)

    def _rois(self, name: str) -> list[list[_Contour]]:
        rois = []
        for roi in self._regions[name]:
            if self._drawn_on and self._drawn_on.only:
                roi = [one for one in roi if self._drawn_on.takes(images_of_contour(one))]
            # A contour that was saved twice would otherwise be its own hole.
            distinct = {contour.raw(tags.CONTOUR_DATA): contour for contour in roi}.values()
            contours = (_Contour(_points(one), one.text(tags.CONTOUR_GEOMETRIC_TYPE)) for one in distinct)
            rois.append([one for one in contours if len(one.points)])
        return rois

    def _drawn(self, rois: list[list[_Contour]], onto: Grid, with_strokes: bool = True) -> Drawing:
        if not onto.affine:
            raise Refusal(
                "its image states no positions, so its contours cannot be placed", "Export it as a SEG."
            )
        drawing = Drawing(np.zeros(onto.shape, bool))
        for roi in filter(None, rois):
            drawing.outline += [one.points for one in roi]
            strokes = [one for one in roi if with_strokes and one.is_stroke]
            polygons = [one for one in roi if not (with_strokes and one.is_stroke)]
            layers = self._fill(drawing.mask, onto, polygons) if polygons else None
            if strokes:
                self._trace(drawing.mask, onto, strokes, layers)
            if layers:
                depths = np.concatenate([layers.depths, _depths(strokes, layers.normal)])
                planes = _planes(depths, layers.drawn_on)[0]
                if len(planes) > 2 and least_gap(planes) > 1.5 * layers.thickness:
                    drawing.warnings.add("sparse_contours")
        return drawing

    def _fill(self, mask: Array, onto: Grid, contours: list[_Contour]) -> Layers:
        if (axis := _axis_across(contours, onto)) is None:
            return self._fill_obliquely(mask, onto, contours)
        layers, by_plane = self._layers(onto, _normal(onto, axis), contours)
        to_pixels, planes = _planes_within(layers, mask, onto, axis)
        pixels_per_millimetre = float(np.linalg.norm(to_pixels, axis=1).mean())
        for target, corner, index in planes:
            polygons = [(one.points - corner) @ to_pixels.T for one in by_plane[index]]
            _fill_plane(target, polygons, by_plane[index], pixels_per_millimetre)
        return layers

    def _trace(self, mask: Array, onto: Grid, strokes: list[_Contour], of_polygons: Layers | None) -> None:
        """Each stroke is as thick as its ROI's polygons, which a stray point must not make thinner."""
        known = of_polygons or self._drawn_on
        axes = [axis for axis in (2, 1, 0) if not known or abs(_normal(onto, axis) @ known.normal) > PARALLEL]
        if (axis := _axis_across(strokes, onto, axes)) is None:
            to_voxels = np.linalg.inv(lps_affine(onto))
            for one in strokes:
                trace(mask, *_ends(one) @ to_voxels[:3, :3].T + to_voxels[:3, 3])
            return
        layers, by_plane = self._layers(onto, _normal(onto, axis), strokes)
        thickness = of_polygons.thickness if of_polygons else layers.drawn_on.gap
        to_pixels, planes = _planes_within(replace(layers, thickness=thickness), mask, onto, axis)
        for target, corner, index in planes:
            for one in by_plane[index]:
                trace(target, *(_ends(one) - corner) @ to_pixels.T)

    def _layers(
        self, onto: Grid, normal: Array, contours: list[_Contour]
    ) -> tuple[Layers, list[list[_Contour]]]:
        """The planes of the `contours`, and those that lie in each."""
        drawn_on = DrawnOn.across(normal, self._drawn_on, onto)
        planes, indices = _planes(_depths(contours, normal), drawn_on)
        closest, thickness = least_gap(planes), drawn_on.gap
        # Contours between the slices were drawn on another series, and only their own gaps tell its thickness.
        if closest <= _THICKEST_SLICE_MILLIMETRES and not drawn_on.has_slices_at(planes, normal):
            thickness = closest
        by_plane: list[list[_Contour]] = [[] for _ in planes]
        for contour, index in zip(contours, indices, strict=True):
            by_plane[index].append(contour)
        return Layers(normal, planes, thickness, drawn_on), by_plane

    def _fill_obliquely(self, mask: Array, onto: Grid, contours: list[_Contour]) -> Layers:
        """Through pixels in the contours' own planes, which are finer than the grid's voxels."""
        centred = np.concatenate([points - points.mean(axis=0) for points, _ in contours])
        axes = np.linalg.eigh(centred.T @ centred)[1].T[::-1]
        if np.abs(centred @ axes[2]).max() > _FLAT_MILLIMETRES:
            raise Refusal("the contours of one ROI do not lie in parallel planes", "Export it as a SEG.")
        layers, by_plane = self._layers(onto, axes[2], contours)
        places = np.concatenate([one.points for one in contours]) @ axes[:2].T
        extent = np.ptp(places, axis=0)
        pixel = max(min(onto.spacing or (1.0,)) / _PIXELS_PER_VOXEL, extent.max() / _LONGEST_RASTER_SIDE)
        to_pixels, corner = axes[:2] / pixel, places.min(axis=0) / pixel
        planes = np.zeros((len(by_plane), *(extent[::-1] / pixel + 2).astype(int)), bool)
        for plane, own in zip(planes, by_plane, strict=True):
            _fill_plane(plane, [one.points @ to_pixels.T - corner for one in own], own, 1 / pixel)
        paint(mask, onto, layers, to_pixels, np.tile(corner, (len(planes), 1)), planes)
        return layers


def _fill_plane(
    plane: Array, polygons: list[Array], contours: list[_Contour], pixels_per_millimetre: float
) -> None:
    if any(one.kind == XOR for one in contours):
        fill(plane, polygons)
    else:
        fill_nested(plane, polygons, _ROUNDING_MILLIMETRES * pixels_per_millimetre)


def _axis_across(contours: list[_Contour], onto: Grid, axes: Sequence[int] = (2, 1, 0)) -> int | None:
    """The first of the grid's `axes`, of i, j and k, to whose planes the `contours` are parallel."""
    to_voxels = np.linalg.inv(lps_affine(onto))
    for axis in axes:
        if all(np.ptp(one.points @ to_voxels[axis, :3]) <= _PARALLEL_PLANES for one in contours):
            return axis
    return None


def _normal(onto: Grid, axis: int) -> Array:
    """Of the planes across the grid's `axis`."""
    normal = np.cross(*np.delete(lps_affine(onto)[:3, :3], axis, axis=1).T)
    unit: Array = normal / np.linalg.norm(normal)
    return unit


def _planes_within(
    layers: Layers, mask: Array, onto: Grid, axis: int
) -> tuple[Array, list[tuple[Array, Array, int]]]:
    """The matrix from millimetres to pixels, and each plane of `mask` in a layer, with its corner and that layer."""
    affine, targets = lps_affine(onto), np.moveaxis(mask, 2 - axis, 0)
    corners = affine[:3, 3] + np.outer(np.arange(len(targets)), affine[:3, axis])
    planes = zip(targets, corners, layers.at(corners @ layers.normal).tolist(), strict=True)
    return np.linalg.pinv(np.delete(affine[:3, :3], axis, axis=1)), [one for one in planes if one[2] >= 0]


def _depths(contours: list[_Contour], normal: Array) -> Array:
    return np.array([(one.points @ normal).mean() for one in contours])


def _planes(depths: Array, drawn_on: DrawnOn) -> tuple[Array, Array]:
    # The points of one plane are rounded one by one, so its contours' depths differ a little.
    return distinct_depths(depths, within=min(0.1, drawn_on.gap / 5))


def _ends(stroke: _Contour) -> Array:
    return stroke.points[[0, min(len(stroke.points) - 1, 1)]]


def _points(contour: Elements) -> Array:
    numbers = np.array(contour.numbers(tags.CONTOUR_DATA))
    if len(numbers) % 3 or np.abs(numbers).max(initial=0) > FARTHEST_MILLIMETRES:
        raise ValueError("a contour's numbers are not points")
    return numbers.reshape(-1, 3)
