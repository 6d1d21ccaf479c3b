"""The two passes over a volume: `scan` reads and normalises it, and this frames it as records."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

import numpy as np

from voxelbeam import schema
from voxelbeam.errors import StorageError
from voxelbeam.geometry import Box, triple
from voxelbeam.manifest import Kind
from voxelbeam.recipe import Recipe
from voxelbeam.records import Feature, Payload, encode_record, numpy_dtype
from voxelbeam.storage import Buffer
from voxelbeam.targets import target_array
from voxelbeam.transforms.case import Case
from voxelbeam.transforms.job import Job
from voxelbeam.transforms.kinds import CaseTask, StoredSize, check_unchanged, kept_voxels
from voxelbeam.transforms.scan import memory
from voxelbeam.transforms.scan.measurement import measure
from voxelbeam.transforms.scan.memory import FEWER_AT_ONCE
from voxelbeam.transforms.scan.normalising import NormalisedImage, label_slabs
from voxelbeam.transforms.scan.reader import open_volume, read_headers
from voxelbeam.transforms.scan.summary import Probed, Summary
from voxelbeam.transforms.scan.volume import Volume, Voxels
from voxelbeam.transforms.voxels.arrays import Array, bytes_of
from voxelbeam.transforms.voxels.labels import ignore_mark
from voxelbeam.transforms.voxels.runs import sample_foreground

T = TypeVar("T")
DEFAULT_VALIDATION = 1 / 11
STORES_ARRAYS = True


def stored_kind(recipe: Recipe) -> Kind:
    return "volumes" if recipe.records == "volume" else recipe.records


def probe(case: Case, job: Job) -> Probed:
    return read_headers(case, job.settings, job.has_structures)


def summarise(case: Case, job: Job) -> Summary:
    """What the plan needs to know of a case. Raises `BadFile` or `FaultyCases` if it is faulty."""

    def keep(volume: Volume, summary: Summary) -> Summary:
        label = volume.voxels.label
        arrays = [*volume.voxels.channels, *([] if label is None else [label])]
        size = sum(array.nbytes for array in arrays)
        if volume.is_costly and not case.stored and kept_voxels.has_room_for(size, job):
            kept_voxels.keep(case, summary.digest, arrays, job)
        return summary

    return first_pass(case, job, keep)


def first_pass(case: Case, job: Job, finish: Callable[[Volume, Summary], T]) -> T:
    """Read and measure a case, and call `finish` while it is still in memory."""

    def attempt(alone: bool) -> T:
        with open_volume(case, job.settings, alone) as volume:
            return finish(volume, measure(case, volume, job.settings))

    return memory.alone_if_refused(attempt)


def size_of(case: Case, summary: Summary, box: Box, job: Job) -> StoredSize:
    settings = job.settings
    settings.check_record_size(case.place, box)
    shape = (*box.shape, len(settings.channels))
    return StoredSize(shape, settings.records_of(box), box.voxels * settings.voxel_bytes)


def encode(task: CaseTask, job: Job) -> Iterator[Buffer]:
    """The case's framed records, in pieces. A piece's memory may be reused for the next."""
    settings = job.settings
    with second_pass(task, job) as found:
        voxels = _from_arrays(found, len(settings.channels)) if isinstance(found, list) else found
        image = NormalisedImage(voxels, task.scaling, settings)
        shared: dict[str, Feature] = {
            schema.CASE_ID: task.case.case_id.encode(),
            schema.BACKGROUND: image.background.astype(np.float32),
            **case_features(task, job),
        }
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


@contextmanager
def second_pass(task: CaseTask, job: Job) -> Iterator[list[Array] | Voxels]:
    """The arrays that the first pass kept, or else the very voxels that it measured."""
    case = task.case
    try:
        if file := kept_voxels.find(case, task.digest, job):
            with memory.reserved(case.place, file.size):
                if kept := kept_voxels.take(file, job):
                    yield kept
                    return
        with ExitStack() as room:
            volume = memory.alone_if_refused(
                lambda alone: room.enter_context(open_volume(case, job.settings, alone))
            )
            check_unchanged(task, volume.voxels.digest())
            yield volume.voxels
    except memory.TooLarge as error:  # The plan counts on this case, so it is too late to skip it.
        raise StorageError(f"Memory ran out in the second pass. {FEWER_AT_ONCE} {error}") from None


def case_features(task: CaseTask, job: Job) -> dict[str, Feature]:
    """The targets, and what the case lacks, if anything."""
    lacking = {
        schema.UNKNOWN_CLASSES: task.unknown_classes,
        schema.MISSING_CHANNELS: task.case.missing_channels,
    }
    features: dict[str, Feature] = {name: indices for name, indices in lacking.items() if indices}
    for target in job.targets:
        features[schema.target(target.name)] = target_array(
            target, task.case.targets.get(target.name)
        ).ravel()
    return features


def _from_arrays(arrays: list[Array], channels: int) -> Voxels:
    return Voxels(triple(arrays[0].shape), arrays[:channels], arrays[channels] if arrays[channels:] else None)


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
