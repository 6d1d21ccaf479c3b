"""The kinds of source. The graph is the same for each, and a kind's module owns all that differs."""

from collections.abc import Iterator
from dataclasses import dataclass
from importlib import import_module
from typing import Protocol, cast

from voxelbeam.errors import StorageError
from voxelbeam.geometry import Box
from voxelbeam.manifest import Kind as StoredKind
from voxelbeam.manifest import Scaling
from voxelbeam.recipe import Recipe
from voxelbeam.storage import Buffer
from voxelbeam.transforms.case import Case
from voxelbeam.transforms.job import Job
from voxelbeam.transforms.scan.summary import Probed, Summary

# By the name that a layout or a manifest gives. Imported on use, as each has its own libraries.
_MODULES = {"volumes": "volumes", "slices": "volumes", "tiles": "tiles", "images": "pictures"}


@dataclass(frozen=True, slots=True)
class StoredSize:
    shape: tuple[int, int, int, int]
    records: int
    image_bytes: int


@dataclass(frozen=True, slots=True)
class CaseTask:
    """How one case is stored."""

    case: Case
    digest: str
    box: Box
    scaling: tuple[Scaling, ...]
    label_dtype: str | None
    duplicates: int | None
    records: int
    unknown_classes: tuple[int, ...] = ()
    first_record: int = 0
    row: str = ""
    """The case's line of `cases.jsonl`, unless the dataset has it already."""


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

    def size_of(self, case: Case, summary: Summary, box: Box, job: Job) -> StoredSize:
        """Of the case in this box. Raises `BadFile` if records cannot hold it."""

    def encode(self, task: CaseTask, job: Job) -> Iterator[Buffer]:
        """The second pass: the case's framed records, in pieces."""


def kind_named(name: str) -> Kind:
    return cast(Kind, import_module(f"{__name__}.{_MODULES[name]}"))


def kind_of(job: Job) -> Kind:
    return kind_named(job.kind)


def check_unchanged(task: CaseTask, digest: str) -> None:
    """The statistics describe the voxels of the first pass, so the second must find the same."""
    if digest != task.digest:
        raise StorageError(
            f"The files of {task.case.case_id} ({task.case.place}) changed while the build ran. "
            "Give them a new modification time (touch), and run the same command again."
        )
