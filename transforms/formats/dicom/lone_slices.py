"""Series of one slice each, as some exports make of a volume: which of them belong together."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from voxelbeam.transforms.formats.dicom.header import Header
from voxelbeam.transforms.formats.dicom.images import Image, Pile, images_of, like_geometries

_WIDEST_UNEVEN_STEP = 2.0  # In thicknesses.


def lie_in_one_plane(headers: Sequence[Header]) -> bool:
    """Whether the sound images of a series all have one position, and so may be a slice of a volume."""
    first = None
    for header in headers:
        if header.fault or not header.frames:
            return False
        for frame in header.frames:
            first = first or frame.plane
            if frame.plane != first:
                return False
    return bool(first and first.is_complete)


def lined_up(slices: Sequence[Sequence[Header]]) -> Iterator[list[int]]:
    """The places of the `slices`, each of them the headers of a series, in groups that make one volume."""
    firsts = [images_of(headers[:1])[0] for headers in slices]
    alike = defaultdict(list)
    for place, image in enumerate(firsts):
        header = image.header
        study = header.subject, header.study, header.frame_of_reference, header.modality
        alike[study, header.description, header.reason, image.size].append(place)
    for places in alike.values():
        by_grid = defaultdict(list)
        for place, geometry in zip(places, like_geometries(firsts[one] for one in places), strict=True):
            by_grid[geometry].append(place)
        for parallel in by_grid.values():
            for group in _by_series_number(parallel, firsts):
                is_volume = _is_volume(Pile(firsts[place] for place in group))
                yield from [group] if is_volume else ([place] for place in group)


def _by_series_number(places: list[int], firsts: Sequence[Image]) -> list[list[int]]:
    """Where slices share a series number, those of another are another scan. But each may have its own."""
    by_number = defaultdict(list)
    for place in places:
        by_number[firsts[place].header.series_number].append(place)
    groups = list(by_number.values())
    is_shared = any(len({firsts[place].frame.plane.position for place in group}) > 1 for group in groups)
    return groups if is_shared else [places]


def _is_volume(pile: Pile) -> bool:
    """Two slices always line up, and a volume may lack one, so being close together counts too."""
    stack = pile.as_stack
    is_close = 0 < pile.step <= _WIDEST_UNEVEN_STEP * pile.thickness
    is_in_line = not stack.crooked_slice() and (len(pile.depths) > 2 or not stack.tilt)
    return is_in_line and (is_close or (len(pile.depths) > 2 and stack.is_even))
