"""An array with its affine, as nibabel gives them, in the place of a file."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from math import prod

import numpy as np
import xxhash
from numpy.typing import ArrayLike

from voxelbeam.errors import BadFile
from voxelbeam.geometry import Grid, triple
from voxelbeam.recipe import Recipe
from voxelbeam.storage import Entry
from voxelbeam.transforms.case import Source
from voxelbeam.transforms.formats.affines import checked_grid
from voxelbeam.transforms.formats.scan import Format, Scan
from voxelbeam.transforms.voxels.arrays import Array, bytes_of, slabs

_AS_NIBABEL = "Give (np.asanyarray(image.dataobj), image.affine), for an image of nibabel's."


@dataclass(frozen=True, slots=True, kw_only=True)
class ArraySource(Source):
    """Its `file` is only a name for messages, with a digest as its version."""

    array: Array = field(compare=False, repr=False)
    grid: Grid

    @classmethod
    def of(cls, name: str, voxels: ArrayLike, affine: ArrayLike | None) -> "ArraySource":
        """`voxels` are `[i, j]`, `[i, j, k]` or `[i, j, k, frame]`. Raises `BadFile` if they are no scan."""
        try:
            array = np.asarray(voxels)
            if not (2 <= array.ndim <= 4 and array.size and np.can_cast(array.dtype, np.longdouble)):
                raise ValueError(f"it is {array.dtype} of the shape {array.shape}")
            shape = triple((*array.shape, 1)[2::-1])
            grid = Grid(shape) if affine is None else checked_grid(shape, _matrix(affine), array.ndim)
        except (TypeError, ValueError) as error:
            raise BadFile(name, f"It is no scan: {error}.", _AS_NIBABEL) from None
        digest = xxhash.xxh3_64(f"{grid}{grid.affine}{array.dtype}{array.strides}".encode())
        digest.update(bytes_of(array.ravel("K")))
        return cls(Entry(name, array.nbytes, digest.hexdigest()), FORMAT.name, array=array, grid=grid)


class ArrayScan(Scan):
    def __init__(self, source: Source, files: ExitStack, recipe: Recipe) -> None:
        super().__init__(source, files, recipe)
        assert isinstance(source, ArraySource)
        array, self.grid = source.array, source.grid
        self.channels, self.voxel_bytes = prod(array.shape[3:]), array.itemsize
        self._frames = array.T.reshape(self.channels, *self.grid.shape)
        self.header |= {"axes": 2} if array.ndim == 2 else {}

    def read_channels(self, take: Sequence[int]) -> list[Array]:
        return [_copy(self._frames[index]) for index in take]


def _matrix(affine: ArrayLike) -> Array:
    matrix = np.asarray(affine, np.float64)
    if matrix.shape != (4, 4) or matrix[3].tolist() != [0, 0, 0, 1]:
        raise ValueError("its affine is not 4×4 with the last row 0, 0, 0, 1")
    return matrix


def _copy(volume: Array) -> Array:
    """In the type that its file had, as far as that tells in resampling: `get_fdata` makes float64 of float32."""
    if volume.dtype.kind in "biu":
        return volume.astype(np.promote_types(volume.dtype, np.uint8).newbyteorder("="), order="C")
    with np.errstate(over="ignore"):
        narrow = volume.astype(np.float32, order="C")
    is_same = volume.itemsize <= 4 or all(
        np.array_equal(narrow[run], volume[run]) for run in slabs(volume.shape)
    )
    return narrow if is_same else volume.astype(np.float64, order="C")


FORMAT = Format("array", ArrayScan)
