"""The memory that reading a volume takes, from its headers."""

from collections.abc import Sequence
from math import prod

from voxelbeam.transforms.formats.scan import Scan
from voxelbeam.transforms.kinds.volumes.placement import CaseGrid
from voxelbeam.transforms.kinds.volumes.structures import structures_of
from voxelbeam.transforms.voxels.orientation import swaps_axes


def file_bytes(scan: Scan) -> int:
    """Of a file's voxels, as they are read."""
    return prod(scan.grid.shape) * scan.source.channels * scan.voxel_bytes


def peak_bytes(images: Sequence[Scan], labels: Sequence[Scan], grid: CaseGrid) -> int:
    """About the most that reading takes: the finished arrays, and the largest file that they are copied from."""
    voxels = prod(grid.stored.shape)
    finished, copied = voxels * bool(labels), [0]
    for scan in images:
        is_moved = grid.is_resampled or prod(scan.grid.shape) != voxels
        finished += 4 * voxels * len(scan.source.take) if is_moved else file_bytes(scan)
        if is_moved or swaps_axes(grid.axes) or scan.voxel_bytes != 2:
            copied.append(file_bytes(scan))
    for scan in labels:
        if structures_of(scan):
            copied.append(3 * prod(grid.oriented.shape))
        elif grid.is_resampled or swaps_axes(grid.axes) or file_bytes(scan) != voxels:
            copied.append(file_bytes(scan))
    return finished + max(copied)
