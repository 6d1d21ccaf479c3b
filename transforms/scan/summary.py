"""What the first pass learns of a case: a few hundred bytes that do not depend on any other case."""

import base64
import zlib
from dataclasses import dataclass, field

import numpy as np

from voxelbeam.geometry import EMPTY_BOX, Box, Grid, Shape
from voxelbeam.manifest import SourceGrid
from voxelbeam.transforms.plausibility.profile import Profile
from voxelbeam.transforms.statistics.histogram import Histogram
from voxelbeam.transforms.statistics.moments import Moments
from voxelbeam.transforms.voxels.arrays import Array


@dataclass(frozen=True, slots=True)
class ChannelSummary:
    moments: Moments
    """Of the labelled voxels under that mask, or else of the non-zero ones: zeros are added once the box is known."""
    low: float
    high: float
    """The least and the greatest voxel that may be stored, without any padding."""
    profile: Profile
    is_missing: bool = False


@dataclass(frozen=True, slots=True)
class Summary:
    grid: Grid
    digest: str
    source: SourceGrid | None = None
    box: Box = EMPTY_BOX
    """Around every non-zero voxel, image or label."""
    channels: tuple[ChannelSummary, ...] = ()
    histograms: tuple[Histogram, ...] = ()
    """One for each channel, and empty unless it needs percentiles. They are combined, never gathered."""
    label_voxels: dict[int, int] | None = None
    """The stored voxels of each class from 1 up; None without a label."""
    label_voxels_cut: int = 0
    ignored_voxels: int = 0
    """Those within `box` that nobody annotated."""
    ignored_beyond: str = ""
    """A mask of the others, packed as text. They do not widen `box`, but a global box may take some in."""
    overlap_voxels: int = 0
    label_values: dict[int, int] = field(default_factory=dict)
    """The class of each source value that occurs."""
    descriptions: tuple[str, ...] = ()
    structures: dict[int, tuple[str, ...]] = field(default_factory=dict)
    """These two are as `CaseRow` has them."""
    annotated: tuple[int, ...] = ()
    """With `--absent-class unknown`, the classes that its label has, be it as an empty structure."""
    masks: int = 0
    picture_bytes: int = 0
    tile_bytes: int = 0
    duplicates: int | None = None
    warnings: dict[str, str] = field(default_factory=dict)

    def ignored_within(self, box: Box) -> int:
        """The voxels that nobody annotated, in a box that holds the case's own."""
        return self.ignored_voxels + count_within(self.ignored_beyond, self.grid.shape, box)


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
