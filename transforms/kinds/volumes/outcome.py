"""Between the passes: what a box and a scaling make of a volume, known from its summary alone."""

from collections.abc import Sequence

from voxelbeam.geometry import Box
from voxelbeam.manifest import Scaling
from voxelbeam.transforms.kinds.volumes.contrast import lost_contrast
from voxelbeam.transforms.model.case import Case
from voxelbeam.transforms.model.job import Job
from voxelbeam.transforms.model.limits import check_record_size
from voxelbeam.transforms.model.shard_task import Storage
from voxelbeam.transforms.model.summary import Summary
from voxelbeam.transforms.voxels.normaliser import Normaliser


def storage_of(case: Case, summary: Summary, box: Box, scaling: Sequence[Scaling], job: Job) -> Storage:
    """What the case becomes in this box and scaling. Raises `BadFile` if records cannot hold it."""
    clipped, unnamed = [], []
    for spec, own, found in zip(job.channels, scaling, summary.channels, strict=True):
        normaliser = Normaliser(own, job.recipe.dtype, job.keeps_zeros(spec))
        normaliser.check_fits(case.place, spec.name, min(found.low, spec.fill, 0), max(found.high, 0))
        if own.clip and (loss := lost_contrast(found, own.clip, spec.method == "ct")):
            clipped.append(f"{spec.name} {loss}")
        if found.looks_like_ct and spec.method != "none" and _is_scaling_left_open(job):
            unnamed.append(spec.name)
    records = box.shape[0] if job.kind == "slices" else 1
    check_record_size(case.place, box.voxels // records, job)
    details = {"contrast_lost": clipped, "unnamed_ct": unnamed}
    return Storage(
        (*box.shape, len(job.channels)),
        records,
        box.voxels * job.voxel_bytes,
        warnings={kind: ", ".join(channels) for kind, channels in details.items() if channels},
    )


def _is_scaling_left_open(job: Job) -> bool:
    """Whether neither the user nor an earlier dataset has said how to normalise."""
    asked = job.asked
    return "auto" in asked.normalize and not (asked.mean or asked.clip or job.inherited.channels)
