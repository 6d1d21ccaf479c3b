"""What a decoder of pictures provides."""

from collections.abc import Callable
from dataclasses import dataclass

from voxelbeam.geometry import Shape
from voxelbeam.transforms.voxels.arrays import Array


@dataclass(frozen=True)
class Pixels:
    """A picture's header, and the way to its pixels."""

    shape: Shape
    """Pages, rows and columns, as stored."""
    samples: int
    """The values of each pixel, without alpha."""
    read: Callable[[], Array]
    """`[pages, rows, columns, samples]`, with any alpha as one more sample."""
    is_rgb: bool = False
    has_alpha: bool = False
    palette: Array | None = None
    """`[entries, 3]` of uint8, where the one sample is an index."""
    orientation: int = 1
    """EXIF's and TIFF's code for how it must be turned."""
    is_lossy: bool = False
    white_is_zero: bool = False
    bits: int = 8
