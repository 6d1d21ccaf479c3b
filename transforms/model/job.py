"""What the driver settles before the graph runs. It stays small, as every stage carries a copy."""

from dataclasses import dataclass, field
from typing import Literal

from voxelbeam.geometry import Box, Grid, Shape, Spacing, same_spacing
from voxelbeam.manifest import Kind, LeftOut, Method, Notice, Target
from voxelbeam.recipe import Recipe
from voxelbeam.records import numpy_dtype
from voxelbeam.transforms.model.inherited import Inherited

ARITHMETIC_VERSION = 1
"""Raise this with any change to the bytes that a build writes: it is part of every fingerprint."""
REVISION = 1
"""Raise this with a correction that changes only what was wrong. Only the datasets that it concerns go stale."""
AIR = -1024.0


@dataclass(frozen=True)
class ChannelSpec:
    name: str
    method: Method
    ct: bool
    mask: Literal["nonzero", "none", "label"]
    fill: float
    """The source value that stands for nothing: it pads a case, and becomes the record's `background`."""


@dataclass(frozen=True)
class Classes:
    """What the source declares about its labels."""

    names: dict[int, str] = field(default_factory=dict)
    """By source value. Where there are any, no other value may occur."""
    at_least: int = 0
    """Classes that the dataset has even if they never occur."""
    mask_names: tuple[str, ...] = ()
    """For label files that hold exactly this many masks."""


@dataclass(frozen=True)
class Job:
    out: str
    fingerprint: str
    asked: Recipe
    recipe: Recipe
    """With the layout's defaults filled in. `crop` may still be auto.

    After the Probe step, `spacing` is never median, and `classes` is set wherever labels name structures.
    """
    kind: Kind
    channels: tuple[ChannelSpec, ...]
    classes: Classes
    split_cutoffs: tuple[tuple[str, str], ...] = ()
    notices: tuple[Notice, ...] = ()
    left_out: tuple[LeftOut, ...] = ()
    targets: tuple[Target, ...] = ()
    has_structures: bool = False
    """Whether any label is made of named structures."""
    inherited: Inherited = field(default_factory=Inherited)
    append: bool = False
    skip_bad: bool = False
    rebuilds: int = 0
    only_if_changed: bool = False
    """Whether the dataset at `out` stays if every case still has the same voxels and grid."""
    replaces: str | None = None
    """The token of the manifest at `out` when the build began."""
    progress: str | None = None
    """A local file that workers tick in, on a run on this machine."""
    kept_voxels: str | None = None
    """A local folder in which the first pass may keep a case's resampled voxels for the second."""

    @property
    def data_folder(self) -> str:
        return f"data-{self.fingerprint}"

    @property
    def voxel_bytes(self) -> int:
        """Of one stored voxel's channels."""
        return len(self.channels) * numpy_dtype(self.recipe.dtype).itemsize

    @property
    def clip(self) -> tuple[float, float] | None:
        return (self.recipe.clip[0], self.recipe.clip[1]) if self.recipe.clip else None

    def spacing_for(self, grid: Grid) -> Spacing | None:
        """The spacing to resample an oriented grid to, if any."""
        if isinstance(self.recipe.spacing, tuple):
            return self.recipe.spacing
        # A model knows anatomy at the size that it was trained on, whether or not that build resampled.
        theirs = self.inherited.spacing if self.recipe.fit_from else None
        return theirs if grid.spacing and not same_spacing(grid.spacing, theirs) else None

    def keeps_zeros(self, channel: ChannelSpec) -> bool:
        return self.recipe.zero_background and not channel.ct  # In a CT, 0 is water.

    def window(self, shape: Shape) -> Box:
        """All of a grid that may be stored: its centre under `--crop HxW`, or else the whole."""
        if "x" not in self.recipe.crop:
            return Box.whole(shape)
        height, width = map(int, self.recipe.crop.split("x"))
        top, left = (shape[1] - height) // 2, (shape[2] - width) // 2
        return Box((0, top, left), (shape[0], top + height, left + width))


def is_training(split: str) -> bool:
    """Whether a split's cases count towards the statistics."""
    return split == "train" or split.startswith("fold")
