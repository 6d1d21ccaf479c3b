"""The two passes over a volume: `scan` reads and normalises it, and this frames it as records."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from voxelbeam import schema
from voxelbeam.geometry import Box
from voxelbeam.records import Feature, Payload, encode_record, numpy_dtype
from voxelbeam.storage import Buffer
from voxelbeam.transforms.case import Case
from voxelbeam.transforms.job import Job
from voxelbeam.transforms.kinds import CaseTask, StoredSize, case_features, kept_voxels
from voxelbeam.transforms.scan.measurement import read_and_measure
from voxelbeam.transforms.scan.normalising import NormalisedImage, label_slabs
from voxelbeam.transforms.scan.summary import Summary
from voxelbeam.transforms.scan.volume import Volume, Voxels
from voxelbeam.transforms.voxels.arrays import Array, bytes_of
from voxelbeam.transforms.voxels.labels import ignore_mark
from voxelbeam.transforms.voxels.runs import sample_foreground


def summarise(case: Case, job: Job) -> Summary:
    """What the plan needs to know of a case. Raises `BadFile` or `FaultyCases` if it is faulty."""

    def keep(volume: Volume, summary: Summary) -> Summary:
        arrays = volume.voxels.arrays
        size = sum(array.nbytes for array in arrays)
        if volume.is_costly and not case.stored and kept_voxels.has_room_for(size, job):
            kept_voxels.keep(case, summary.digest, arrays, job)
        return summary

    return read_and_measure(case, job.settings, keep)


def size_of(case: Case, summary: Summary, box: Box, job: Job) -> StoredSize:
    settings = job.settings
    settings.check_record_size(case.place, box)
    shape = (*box.shape, len(settings.channels))
    return StoredSize(shape, settings.records_of(box), box.voxels * settings.voxel_bytes)


def encode(task: CaseTask, job: Job) -> Iterator[Buffer]:
    """The case's framed records, in pieces. A piece's memory may be reused for the next."""
    settings = job.settings
    with kept_voxels.kept_or_read_again(task, job) as found:
        voxels = Voxels.from_arrays(found, len(settings.channels)) if isinstance(found, list) else found
        image = NormalisedImage(voxels, task.scaling, settings)
        shared = case_features(task, job) | {schema.BACKGROUND: image.background.astype(np.float32)}
        for box in _slices(task.box) if job.kind == "slices" else [task.box]:
            features: dict[str, Feature] = {
                **shared,
                schema.SHAPE: [*box.shape, len(voxels.channels)],
                schema.ORIGIN: box.start,
                schema.IMAGE: Payload(box.voxels * settings.voxel_bytes, map(bytes_of, image.slabs(box))),
            }
            if voxels.label is not None and task.label_dtype:
                dtype = numpy_dtype(task.label_dtype)
                features |= _label_features(voxels.label, voxels.ignored(settings), box, dtype)
            yield from encode_record(features)


def _label_features(label: Array, ignored: int | None, box: Box, dtype: np.dtype[Any]) -> dict[str, Feature]:
    mark = None if ignored is None else ignore_mark(dtype)
    positions, classes = sample_foreground(label_slabs(label, ignored, box, dtype), mark)
    stored = label_slabs(label, ignored, box, dtype)
    return {
        schema.LABEL: Payload(box.voxels * dtype.itemsize, map(bytes_of, stored)),
        schema.FOREGROUND_INDEX: positions,
        schema.FOREGROUND_CLASS: classes,
    }


def _slices(box: Box) -> Iterator[Box]:
    for depth in range(box.start[0], box.stop[0]):
        yield Box((depth, *box.start[1:]), (depth + 1, *box.stop[1:]))
