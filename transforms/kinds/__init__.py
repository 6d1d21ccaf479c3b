"""The kinds of source. The graph is the same for each, and a kind's module owns all that differs."""

from collections.abc import Iterator, Sequence
from importlib import import_module
from typing import Protocol, cast

from voxelbeam.geometry import Box
from voxelbeam.manifest import Kind as StoredKind
from voxelbeam.manifest import Scaling
from voxelbeam.recipe import Recipe
from voxelbeam.storage import Buffer
from voxelbeam.transforms.model.case import Case
from voxelbeam.transforms.model.job import Job
from voxelbeam.transforms.model.shard_task import CaseTask, Storage
from voxelbeam.transforms.model.summary import Probed, Summary

# By the name that a layout or a manifest gives. Imported on use, as each has its own libraries.
_MODULES = {"volumes": "volumes", "slices": "volumes", "images": "pictures"}


class Kind(Protocol):
    """A module of this package."""

    DEFAULT_VALIDATION: float
    STORES_ARRAYS: bool
    """Whether records hold voxels on a grid, of the recipe's `dtype`, rather than encoded files."""

    def stored_kind(self, recipe: Recipe) -> StoredKind:
        """The manifest's `kind`."""

    def probe(self, case: Case, job: Job) -> Probed:
        """From the headers alone. A fault is left for `summarise`, which finds them all."""

    def summarise(self, case: Case, job: Job) -> Summary:
        """The first pass. Raises `BadFile` or `FaultyCases` if the case is faulty."""

    def storage_of(
        self, case: Case, summary: Summary, box: Box, scaling: Sequence[Scaling], job: Job
    ) -> Storage:
        """What the case becomes in this box and scaling. Raises `BadFile` if records cannot hold it."""

    def encode(self, task: CaseTask, job: Job) -> Iterator[Buffer]:
        """The second pass: the case's framed records, in pieces."""


def kind_named(name: str) -> Kind:
    return cast(Kind, import_module(f"{__name__}.{_MODULES[name]}"))


def kind_of(job: Job) -> Kind:
    return kind_named(job.kind)
