"""What the first pass learns of a case: a few hundred bytes that do not depend on any other case."""

from dataclasses import dataclass, field

from voxelbeam.geometry import EMPTY_BOX, Box, Grid, Spacing
from voxelbeam.manifest import SourceGrid
from voxelbeam.transforms.model.case import Case
from voxelbeam.transforms.statistics.histogram import Histogram
from voxelbeam.transforms.statistics.moments import Moments
from voxelbeam.transforms.statistics.totals import Totals
from voxelbeam.transforms.voxels.packed_masks import count_within


@dataclass(frozen=True, slots=True)
class Probed:
    """What a case's headers say that must be known of all cases before any voxel is read."""

    spacing: Spacing | None = None
    structures: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class ChannelSummary:
    moments: Moments
    """Of the labelled voxels under that mask, or else of the non-zero ones: zeros are added once the box is known."""
    low: float
    high: float
    """The least and the greatest voxel that may be stored, without any padding."""
    percentiles: tuple[float, ...] = ()
    """A few, from a sample of the non-zero voxels, where the channel may be clipped."""
    looks_like_ct: bool = False
    """Whether it shows air and soft tissue in Hounsfield units, though it is not known as a CT."""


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
    """A packed mask of the others. They do not widen `box`, but a global box may take some in."""
    overlap_voxels: int = 0
    label_values: dict[int, int] = field(default_factory=dict)
    """The class of each source value that occurs."""
    masks: int = 0
    picture_bytes: int = 0
    duplicates: int | None = None
    warnings: dict[str, str] = field(default_factory=dict)

    def ignored_within(self, box: Box) -> int:
        """The voxels that nobody annotated, in a box that holds the case's own."""
        return self.ignored_voxels + count_within(self.ignored_beyond, self.grid.shape, box)

    @property
    def totals(self) -> Totals:
        """The case's share of the statistics."""
        return Totals(tuple(channel.moments for channel in self.channels), self.histograms)


@dataclass(frozen=True, slots=True)
class Surveyed:
    case: Case
    summary: Summary
