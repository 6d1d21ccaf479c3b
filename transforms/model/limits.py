"""The sizes past which a case is refused, before any memory is taken for it."""

from math import prod

from voxelbeam.errors import BadFile
from voxelbeam.geometry import Shape, shape_text
from voxelbeam.records import MAX_RECORD_BYTES
from voxelbeam.transforms.model.job import Job

MAX_CASE_VOXELS = 1 << 31
MAX_PAYLOAD_BYTES = MAX_RECORD_BYTES - (1 << 20)  # Leaves room for a record's small features.
FEWER_AT_ONCE = "Run again with fewer --workers, or on a cluster with fewer slots on each machine."


def check_case_size(path: str, shape: Shape, channels: int) -> None:
    if prod(shape) * channels > MAX_CASE_VOXELS:
        cause = f"The case has more than 2³¹ voxels: {shape_text(shape)} in each channel."
        raise BadFile(path, cause, "Cut the scan into parts, or choose a coarser --spacing.")


def check_record_size(path: str, voxels: int, job: Job) -> None:
    size = voxels * (job.voxel_bytes + 2)
    if size > MAX_PAYLOAD_BYTES:
        cause = f"Its record would take {size / 2**30:.1f} GiB, and a record holds less than 2 GiB."
        raise BadFile(path, cause, "Use --records slices, a narrower --dtype, or a coarser --spacing.")
