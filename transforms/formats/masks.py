"""From masks of 0 and 1 to class indices."""

from dataclasses import dataclass

import numpy as np

from voxelbeam.errors import BadFile, some
from voxelbeam.transforms.voxels.arrays import Array


@dataclass(frozen=True)
class Marked:
    """The voxels that a mask marks. Mask k is class k + 1, and on overlap the lowest wins."""

    voxels: Array
    """Flat positions."""
    classes: Array
    overlaps: int


def marked_voxels(masks: Array, path: str) -> Marked:
    """`masks` has them on its last axis."""
    # Masks are nearly empty, so only their set voxels are looked at.
    voxels, indices = np.divmod(np.flatnonzero(masks != 0), masks.shape[-1])
    values = masks.reshape(-1, masks.shape[-1])[voxels, indices]
    if (values != 1).any():
        cause = f"Its masks hold {some(np.unique(values[values != 1]))}, beside 0 and 1."
        raise BadFile(path, cause, "Save masks of 0 and 1, or one volume of class indices.")
    lowest = np.diff(voxels, prepend=-1) > 0
    return Marked(voxels[lowest], indices[lowest] + 1, np.unique(voxels[~lowest]).size)
