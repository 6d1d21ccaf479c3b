"""What the driver settles before the graph runs. It stays small, as every stage carries a copy."""

from dataclasses import dataclass, replace

from voxelbeam.manifest import Kind, LeftOut, Notice, Target
from voxelbeam.recipe import Recipe
from voxelbeam.transforms.scan.settings import ScanSettings
from voxelbeam.transforms.work_dir import WorkDir

ARITHMETIC_VERSION = 1
"""Raise this with any change to the bytes that a build writes: it is part of every fingerprint."""
REVISION = 2
"""Raise this with a correction that changes only what was wrong. Only the datasets that it concerns go stale."""


@dataclass(frozen=True)
class Job:
    out: str
    fingerprint: str
    kind: Kind
    settings: ScanSettings
    split_cutoffs: tuple[tuple[str, str], ...] = ()
    listed_splits: tuple[str, ...] = ()
    """The splits that have a case before any is skipped."""
    notices: tuple[Notice, ...] = ()
    left_out: tuple[LeftOut, ...] = ()
    targets: tuple[Target, ...] = ()
    has_structures: bool = False
    """Whether any label is made of named structures."""
    append: bool = False
    skip_bad: bool = False
    rebuilds: int = 0
    only_if_changed: bool = False
    """Whether the dataset at `out` stays if every case still has the same voxels, grid and names."""
    replaces: str | None = None
    """The token of the manifest at `out` when the build began."""
    progress: str | None = None
    """The channel that workers tick in."""
    kept_voxels: str | None = None
    """A folder in which the first pass may keep a case's resampled voxels, or its tiles, for the second."""

    @property
    def recipe(self) -> Recipe:
        return self.settings.recipe

    @property
    def stores_arrays(self) -> bool:
        """Whether records hold voxels on a grid, of the recipe's `dtype`, rather than encoded pictures."""
        return self.kind != "images"

    @property
    def work_dir(self) -> WorkDir:
        return WorkDir(self.out, self.fingerprint)

    def with_options(self, **options: object) -> "Job":
        """This job, with other values for some options of its recipe."""
        return replace(self, settings=replace(self.settings, recipe=self.recipe.model_copy(update=options)))
