"""Which voxels of each case are stored."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import TypeVar

from voxelbeam.geometry import Box, Shape, same_spacing
from voxelbeam.transforms.model.job import Job
from voxelbeam.transforms.model.summary import Summary

T = TypeVar("T")


@dataclass(frozen=True)
class Cropping:
    crop: str
    """The recipe's, with auto resolved."""
    shared: Box | None
    """The global box, where there is one."""
    grid_shape: Shape | None

    @classmethod
    def choose(cls, job: Job, shapes: Collection[Shape], global_box: Box) -> "Cropping":
        crop = job.recipe.crop
        if job.inherited.fingerprint:
            return cls(crop, job.inherited.box, job.inherited.grid_shape)
        grid_shape = only(shapes)
        if crop == "auto":
            crop = "global" if grid_shape else "case"
        return cls(crop, global_box if crop == "global" else None, grid_shape)

    def box(self, summary: Summary, job: Job) -> Box:
        return self.shared if self.shared and not self.needs_own_box(summary, job) else own_box(summary, job)

    def needs_own_box(self, summary: Summary, job: Job) -> bool:
        """Whether an earlier dataset's box would cut this case, or means nothing on its grid."""
        earlier = job.inherited
        if earlier.box is None:
            return False
        return (
            not earlier.box.holds(summary.box)
            or earlier.grid_shape not in (None, summary.grid.shape)
            or (earlier.spacing is not None and not same_spacing(earlier.spacing, summary.grid.spacing))
        )


def own_box(summary: Summary, job: Job) -> Box:
    """What is stored of a case that does not take the global box."""
    if job.recipe.crop in ("auto", "global", "case") and summary.box.voxels:
        return summary.box
    return job.window(summary.grid.shape)


def only(values: Iterable[T]) -> T | None:
    """The value that all have, if they have one."""
    distinct = set(values)
    return distinct.pop() if len(distinct) == 1 else None
