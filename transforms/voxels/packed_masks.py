"""A mask as a short text, for counting its voxels in a box that is chosen after the voxels have gone."""

import base64
import zlib

import numpy as np

from voxelbeam.geometry import Box, Shape
from voxelbeam.transforms.voxels.arrays import Array


def split_at(label: Array, value: int, box: Box) -> tuple[int, str]:
    """How many voxels within `box` have `value`, and the packed mask of those outside it, if there are any."""
    depths, rows, columns = box.slices()
    within, planes = 0, []
    for depth, plane in enumerate(label):
        marked = plane == value
        if depths.start <= depth < depths.stop:
            within += int(np.count_nonzero(marked[rows, columns]))
            marked[rows, columns] = False
        planes.append(np.packbits(marked, axis=1))
    packed = np.stack(planes)
    return within, base64.b64encode(zlib.compress(packed.data)).decode() if packed.any() else ""


def count_within(packed: str, shape: Shape, box: Box) -> int:
    """How many voxels within `box` a packed mask of this shape marks."""
    if not packed:
        return 0
    bits = np.frombuffer(zlib.decompress(base64.b64decode(packed)), np.uint8).reshape(*shape[:2], -1)
    depths, rows, columns = (box & Box.whole(shape)).slices()
    is_inside = np.zeros(shape[2], bool)
    is_inside[columns] = True
    return int(np.bitwise_count(bits[depths, rows] & np.packbits(is_inside)).sum())
