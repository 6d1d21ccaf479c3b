"""The kinds of record. The graph is the same for each, and a kind's module makes both passes over a case."""

from collections.abc import Iterator
from dataclasses import dataclass
from importlib import import_module
from typing import Protocol, cast

from voxelbeam import schema
from voxelbeam.errors import StorageError
from voxelbeam.geometry import Box
from voxelbeam.manifest import Scaling
from voxelbeam.records import Feature
from voxelbeam.storage import Buffer
from voxelbeam.targets import target_array
from voxelbeam.transforms.case import Case
from voxelbeam.transforms.job import Job
from voxelbeam.transforms.scan.summary import Summary

# By the manifest's `kind`. Imported on use, as each has its own libraries.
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

    def summarise(self, case: Case, job: Job) -> Summary:
        """The first pass. Raises `BadFile` or `FaultyCases` if the case is faulty."""

    def size_of(self, case: Case, summary: Summary, box: Box, job: Job) -> StoredSize:
        """Of the case in this box. Raises `BadFile` if records cannot hold it."""

    def encode(self, task: CaseTask, job: Job) -> Iterator[Buffer]:
        """The second pass: the case's framed records, in pieces."""


def kind_of(job: Job) -> Kind:
    return cast(Kind, import_module(f"{__name__}.{_MODULES[job.kind]}"))


def case_features(task: CaseTask, job: Job) -> dict[str, Feature]:
    """What each record of a scan has: the case's name, its targets, and what it lacks, if anything."""
    case = task.case
    lacking = {schema.UNKNOWN_CLASSES: task.unknown_classes, schema.MISSING_CHANNELS: case.missing_channels}
    return {
        schema.CASE_ID: case.case_id.encode(),
        **{schema.target(t.name): target_array(t, case.targets.get(t.name)).ravel() for t in job.targets},
        **{name: indices for name, indices in lacking.items() if indices},
    }


def check_unchanged(task: CaseTask, digest: str) -> None:
    """The statistics describe the voxels of the first pass, so the second must find the same."""
    if digest != task.digest:
        raise StorageError(
            f"The files of {task.case.case_id} ({task.case.place}) changed while the build ran. "
            "Give them a new modification time (touch), and run the same command again."
        )
