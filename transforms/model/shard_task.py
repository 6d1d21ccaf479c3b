"""What the plan tells a shard's writer."""

from dataclasses import dataclass, field

from voxelbeam.errors import StorageError
from voxelbeam.geometry import Box
from voxelbeam.manifest import Scaling
from voxelbeam.transforms.model.case import Case


@dataclass(frozen=True, slots=True)
class Storage:
    """What a case becomes once it is stored."""

    shape: tuple[int, int, int, int]
    records: int
    image_bytes: int
    warnings: dict[str, str] = field(default_factory=dict)
    """What the box or the scaling destroys, by kind."""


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
    first_record: int = 0
    row: str = ""
    """The case's line of `cases.jsonl`, unless the dataset has it already."""


@dataclass(frozen=True, slots=True)
class ShardTask:
    """A shard to write. Its cases reach the writer apart from this, from the workers that planned them."""

    path: str
    cases: int


def check_unchanged(task: CaseTask, digest: str) -> None:
    """The statistics describe the voxels of the first pass, so the second must find the same."""
    if digest != task.digest:
        raise StorageError(
            f"The files of {task.case.case_id} ({task.case.place}) changed while the build ran. "
            "Give them a new modification time (touch), and run the same command again."
        )
