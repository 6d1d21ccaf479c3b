"""A series' images, and where they lie against each other."""

import functools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from voxelbeam.transforms.formats.dicom.acquisition import Acquisition
from voxelbeam.transforms.formats.dicom.header import Frame, Header
from voxelbeam.transforms.formats.dicom.stack import Slice, Stack, axes_of, usual_gap
from voxelbeam.transforms.formats.dicom.suv import Uptake, suv_factors
from voxelbeam.transforms.voxels.arrays import Array

_SAME_DIRECTION = _SAME_SPACING = 2e-3
_WIDEST_STEP_WITHOUT_GAPS = 1.4  # In thicknesses. MR often leaves up to a third of one between its slices.

Geometry = tuple[tuple[float, ...], tuple[float, ...]]
"""An orientation, and a pixel spacing."""


class Image(NamedTuple):
    """A classic file, or one frame of a multi-frame file."""

    header: Header
    number: int
    frame: Frame

    @property
    def path(self) -> str:
        return self.header.file.path

    @property
    def acquisition(self) -> Acquisition:
        return self.frame.acquisition

    @property
    def size(self) -> tuple[int, int, int]:
        encoding = self.header.encoding
        assert encoding
        return encoding.rows, encoding.columns, encoding.samples


def images_of(headers: Iterable[Header]) -> list[Image]:
    return [Image(header, *numbered) for header in headers for numbered in enumerate(header.frames)]


class Pile:
    """Parallel images of one size and pixel spacing, in order along their normal. Several may lie in one plane."""

    def __init__(self, images: Iterable[Image]) -> None:
        unsorted = list(images)
        plane = unsorted[0].frame.plane
        depths = np.array([image.frame.plane.position for image in unsorted]) @ axes_of(plane.orientation)[2]
        order = np.argsort(depths, kind="stable")
        self.images: list[Image] = [unsorted[index] for index in order]
        self.same_plane = min(0.02, min(plane.spacing or (1.0,)) / 10)
        """Images that lie closer, in millimetres, lie in one plane."""
        self._starts = np.flatnonzero(np.diff(depths[order], prepend=-np.inf) >= self.same_plane)
        self.depths: Array = depths[order][self._starts]
        """Of each plane."""

    @property
    def first(self) -> Image:
        return self.images[0]

    @property
    def has_repeats(self) -> bool:
        return len(self.depths) < len(self.images)

    @functools.cached_property
    def planes(self) -> list[list[Image]]:
        """The images in each plane."""
        starts = self._starts.tolist()
        return [self.images[start:stop] for start, stop in zip(starts, [*starts[1:], None], strict=True)]

    @property
    def step(self) -> float:
        """The usual distance between its planes, or 0 if it has only one."""
        return usual_gap(self.depths)

    @property
    def thickness(self) -> float:
        """Of a slice, or 0 if that is not stated."""
        stated = self.first.acquisition.thickness
        return stated if stated > 0 else self.first.frame.plane.thickness

    @property
    def is_gapless(self) -> bool:
        """Whether its slices cover their range, so that no other pass has gaps to fill."""
        return 0 < self.step < _WIDEST_STEP_WITHOUT_GAPS * self.thickness

    def overlaps(self, other: "Pile") -> bool:
        start, stop = max(self.depths[0], other.depths[0]), min(self.depths[-1], other.depths[-1])
        return bool(start < stop + self.same_plane)

    def distances_to(self, other: "Pile") -> Array:
        """From each of its planes to the nearest of `other`."""
        after = np.searchsorted(other.depths, self.depths)
        neighbours = other.depths[np.clip([after - 1, after], 0, len(other.depths) - 1)]
        distances: Array = np.abs(neighbours - self.depths).min(axis=0)
        return distances

    def lies_within(self, other: "Pile") -> bool:
        """Whether each of its planes is one of `other`'s."""
        return bool(self.distances_to(other).max() < self.same_plane)

    def lies_as(self, other: "Pile") -> bool:
        """Whether both have the same planes, and begin within half a pixel of each other."""
        plane = self.first.frame.plane
        shift = np.linalg.norm(np.subtract(plane.position, other.first.frame.plane.position))
        is_near = shift <= min(plane.spacing or (1.0,)) / 2
        return bool(is_near) and len(self.depths) == len(other.depths) and self.lies_within(other)

    @functools.cached_property
    def as_stack(self) -> Stack:
        """A stack with a slice in each plane, which tells whether they are even and in line."""
        plane = self.first.frame.plane
        slices = (Slice(0, 0, 0, 0, images[0].frame.plane.position, 1, 0, 1) for images in self.planes)
        return Stack("", plane.orientation, plane.spacing, plane.thickness, (), tuple(slices))


def headers_of(images: Iterable[Image]) -> list[Header]:
    return list({image.path: image.header for image in images}.values())


def uptakes_of(images: Iterable[Image]) -> list[Uptake]:
    return [image.header.uptake for image in images if image.header.uptake]


def former_stack_of(images: Sequence[Image]) -> Stack | None:
    """`stack_of`, with the SUV that release 0.2.0 read, if that differs."""
    uptakes = uptakes_of(images)
    if not any(uptake.former for uptake in uptakes):
        return None
    return stack_of(images, [uptake.former or uptake for uptake in uptakes])


def stack_of(images: Sequence[Image], uptakes: Sequence[Uptake] = ()) -> Stack:
    """The `images`, which lie in order and one to a plane. Its files are those of `headers_of`."""
    headers = headers_of(images)
    files = {header.file.path: index for index, header in enumerate(headers)}
    encodings = list(dict.fromkeys(header.encoding for header in headers if header.encoding))
    uptakes = uptakes or uptakes_of(images)
    factors, no_suv = suv_factors(uptakes) if uptakes else ([], "")
    slices = tuple(
        Slice(
            files[header.file.path],
            encodings.index(header.encoding) if header.encoding else 0,
            header.offset,
            number,
            frame.plane.position,
            frame.slope,
            frame.intercept,
            factor,
        )
        for (header, number, frame), factor in zip(images, factors or [1.0] * len(images), strict=True)
    )
    plane = images[0].frame.plane
    return Stack(
        headers[0].modality,
        plane.orientation,
        plane.spacing,
        plane.thickness,
        tuple(encodings),
        slices,
        no_suv,
    )


def like_geometries(images: Iterable[Image]) -> list[Geometry]:
    """Each image's. Of those that differ only by rounding, the first stands for all."""
    geometries = [(image.frame.plane.orientation, image.frame.plane.spacing) for image in images]
    firsts: list[Geometry] = []
    like = {}
    for geometry in sorted(set(geometries)):
        like[geometry] = next((first for first in firsts if _are_alike(first, geometry)), geometry)
        if like[geometry] is geometry:
            firsts.append(geometry)
    return [like[geometry] for geometry in geometries]


def are_parallel(first: Frame, second: Frame) -> bool:
    return _point_alike(first.plane.orientation, second.plane.orientation)


def _point_alike(first: Sequence[float], second: Sequence[float]) -> bool:
    return all(abs(one - other) <= _SAME_DIRECTION for one, other in zip(first, second, strict=True))


def _are_alike(first: Geometry, second: Geometry) -> bool:
    ratios = (one / other for one, other in zip(first[1], second[1], strict=True))
    return _point_alike(first[0], second[0]) and all(abs(ratio - 1) <= _SAME_SPACING for ratio in ratios)
