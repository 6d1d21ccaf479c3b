"""The regions of a plane of labels as polygons along the pixels' edges: the way back from `polygons`.

No outline comes within half a pixel of a centre, so every fill at the centres gives the same pixels. Pixels that
touch only at a corner are not joined. Each hole is joined to the outline around it by a channel without width,
DICOM's keyhole, so no polygon covers another: their union and their even-odd fill are the same.
"""

from typing import NamedTuple

import numpy as np

from voxelbeam.transforms.voxels.arrays import Array

# By heading (east, south, west, north): the pixel on the right hand of an edge, from the corner where that ends.
_ROW_BESIDE, _COLUMN_BESIDE = np.array([1, 0, 0, 1]), np.array([0, 0, 1, 1])


class Outlines(NamedTuple):
    corners: Array
    """Each polygon's in turn, as (column, row). A pixel's centre has whole numbers."""
    bounds: Array
    """Where each polygon's corners begin, and where the last one's end."""
    values: Array
    """Of the pixels within each polygon."""


def outlines_of(plane: Array, background: int) -> Outlines:
    """One polygon for each region of a value other than the `background`. None has three points in a line."""
    padded = np.pad(plane, 1, constant_values=background)
    upright, level = padded[:, :-1] != padded[:, 1:], padded[:-1] != padded[1:]
    outlines, is_hole = _follow(padded, background, upright, level)
    if not is_hole.any():
        return outlines
    # A channel rises from a hole's first corner until it meets an outline, which then leads into it and out again.
    for column, row in np.ceil(outlines.corners[outlines.bounds[:-1][is_hole]]).astype(int).tolist():
        length = int(level[row - 1 :: -1, column : column + 2].any(axis=1).argmax()) + 1
        upright[row + 1 - length : row + 1, column] = True
    return _follow(padded, background, upright, level)[0]


def _follow(padded: Array, background: int, upright: Array, level: Array) -> tuple[Outlines, Array]:
    """Walk along the `upright` and `level` edges with the region on the right. Also says which walks circle a hole."""
    east, south, west, north = level[:, 1:], upright[1:], level[:, :-1], upright[:-1]
    height, width = east.shape
    rows, columns = np.divmod(np.flatnonzero((east | west) & (south | north)), width)
    ahead = np.stack([edges[rows, columns] for edges in (east, south, west, north)], axis=1)
    right, behind = np.roll(ahead, -1, axis=1), np.roll(ahead, 2, axis=1)
    values = padded[rows[:, None] + _ROW_BESIDE, columns[:, None] + _COLUMN_BESIDE]
    # A walk turns right wherever it can, and left only where it cannot go on.
    place, arriving = np.nonzero(behind & (right | ~ahead) & (values != background))
    rows, columns, turns_right = rows[place], columns[place], right[place, arriving]
    leaving = (arriving + np.where(turns_right, 1, 3)) % 4

    def along_lines(heading: Array) -> Array:
        return np.lexsort((np.where(heading % 2, columns * height + rows, rows * width + columns), heading))

    # Stretches of one heading never overlap, so their starts and their ends lie in the same order.
    following = np.empty(len(place), np.intp)
    following[along_lines(leaving)] = along_lines(arriving)
    order, bounds = _cycles(following.tolist())
    firsts = order[bounds[:-1]]
    corners = np.stack([columns[order], rows[order]], axis=1) - 0.5
    return Outlines(corners, bounds, values[place[firsts], arriving[firsts]]), ~turns_right[firsts]


def _cycles(following: list[int]) -> tuple[Array, Array]:
    """The members of a permutation's cycles in turn, each from its lowest, and the bounds of the cycles."""
    order: list[int] = []
    bounds = [0]
    for at in range(len(following)):
        if following[at] >= 0:
            while (then := following[at]) >= 0:
                order.append(at)
                following[at], at = -1, then
            bounds.append(len(order))
    return np.array(order, np.intp), np.array(bounds)
