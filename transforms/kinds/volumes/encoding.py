"""The second pass over a volume: crop it, normalise it and frame it as records, slab by slab."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from voxelbeam import schema
from voxelbeam.errors import StorageError
from voxelbeam.geometry import Box, Shape
from voxelbeam.records import Feature, Payload, encode_record, numpy_dtype
from voxelbeam.storage import Buffer
from voxelbeam.transforms.kinds import memory
from voxelbeam.transforms.kinds.volumes import kept_voxels
from voxelbeam.transforms.kinds.volumes.reader import open_volume
from voxelbeam.transforms.kinds.volumes.volume import Voxels
from voxelbeam.transforms.model.case import Case
from voxelbeam.transforms.model.job import Job
from voxelbeam.transforms.model.limits import FEWER_AT_ONCE
from voxelbeam.transforms.model.shard_task import CaseTask, check_unchanged
from voxelbeam.transforms.voxels.arrays import SLAB_VOXELS, Array, bytes_of, slabs
from voxelbeam.transforms.voxels.labels import ignore_mark
from voxelbeam.transforms.voxels.normaliser import Normaliser
from voxelbeam.transforms.voxels.runs import sample_foreground

_Region = tuple[slice, slice, slice]


def encode(task: CaseTask, job: Job) -> Iterator[Buffer]:
    """The case's framed records, in pieces. A piece's memory may be reused for the next."""
    with _voxels_again(task, job) as voxels:
        normalisers = [
            Normaliser(scaling, job.recipe.dtype, job.keeps_zeros(spec))
            for spec, scaling in zip(job.channels, task.scaling, strict=True)
        ]
        fills = zip(normalisers, job.channels, strict=True)
        padding = np.concatenate([normalise(np.array([spec.fill])) for normalise, spec in fills])
        converters = list(map(Normaliser.for_volume, normalisers, voxels.channels))
        shared: dict[str, Feature] = {
            schema.CASE_ID: task.case.case_id.encode(),
            schema.BACKGROUND: padding.astype(np.float32),
            **_targets(task.case, job),
        }

        for box in _slices(task.box) if job.kind == "slices" else [task.box]:
            image = _image_slabs(voxels, box, converters, padding)
            features: dict[str, Feature] = {
                **shared,
                schema.SHAPE: [*box.shape, len(voxels.channels)],
                schema.ORIGIN: box.start,
                schema.IMAGE: Payload(box.voxels * job.voxel_bytes, map(bytes_of, image)),
            }
            if voxels.label is not None and task.label_dtype:
                features |= _label_features(
                    voxels.label, voxels.ignored(job), box, numpy_dtype(task.label_dtype)
                )
            yield from encode_record(features)


@contextmanager
def _voxels_again(task: CaseTask, job: Job) -> Iterator[Voxels]:
    """The very voxels that the first pass measured."""
    case = task.case
    try:
        if size := kept_voxels.size_of(case, task.digest, job):
            with memory.reserved(case.place, size):
                if kept := kept_voxels.take(case, task.digest, job):
                    yield kept
                    return
        with ExitStack() as room:
            volume = memory.alone_if_refused(lambda alone: room.enter_context(open_volume(case, job, alone)))
            check_unchanged(task, volume.voxels.digest())
            yield volume.voxels
    except memory.TooLarge as error:  # The plan counts on this case, so it is too late to skip it.
        raise StorageError(f"Memory ran out in the second pass. {FEWER_AT_ONCE} {error}") from None


def _targets(case: Case, job: Job) -> dict[str, Feature]:
    features: dict[str, Feature] = {}
    for target in job.targets:
        value = case.targets.get(target.name)
        if target.kind == "number":
            features[schema.target(target.name)] = np.array([np.nan if value is None else value], np.float32)
        else:
            features[schema.target(target.name)] = [-1 if value is None else int(value)]
    return features


def _label_features(label: Array, ignored: int | None, box: Box, dtype: np.dtype[Any]) -> dict[str, Feature]:
    mark = None if ignored is None else ignore_mark(dtype)
    positions, classes = sample_foreground(_label_slabs(label, ignored, box, dtype), mark)
    stored = _label_slabs(label, ignored, box, dtype)
    return {
        schema.LABEL: Payload(box.voxels * dtype.itemsize, map(bytes_of, stored)),
        schema.FOREGROUND_INDEX: positions,
        schema.FOREGROUND_CLASS: classes,
    }


def _label_slabs(label: Array, ignored: int | None, box: Box, dtype: np.dtype[Any]) -> Iterator[Array]:
    """The stored `[D, H, W]` label of `box`, which is padded with background."""
    for shape, region, place in _slabs_of(box, label.shape, 8 * SLAB_VOXELS):
        source = label[region]
        if source.shape == shape and label.dtype == dtype:
            yield np.ascontiguousarray(source)
            continue
        slab = np.zeros(shape, dtype)
        slab[place] = source
        if ignored is not None:
            slab[place][source == ignored] = ignore_mark(dtype)
        yield slab


def _image_slabs(
    voxels: Voxels, box: Box, converters: Sequence[Callable[[Array], Array]], padding: Array
) -> Iterator[Array]:
    """The normalised `[D, H, W, C]` voxels of `box`."""
    buffer = None
    for shape, region, place in _slabs_of(box, voxels.shape, SLAB_VOXELS):
        sources = [channel[region] for channel in voxels.channels]
        is_padded = sources[0].shape != shape
        if len(sources) == 1 and not is_padded:
            yield converters[0](sources[0])
            continue
        if buffer is None:
            buffer = np.empty((*shape, len(sources)), padding.dtype)
        slab = buffer[: shape[0]]
        if is_padded:
            slab[...] = padding
        target = slab[place]
        for index, (convert, source) in enumerate(zip(converters, sources, strict=True)):
            target[..., index] = convert(source)
        yield slab


def _slabs_of(box: Box, grid: tuple[int, ...], voxels: int) -> Iterator[tuple[Shape, _Region, _Region]]:
    """For each slab of a box: its shape, the part of the grid that it holds, and that part's place in it."""
    inside, (_, height, width) = box & Box.whole(grid), box.shape
    (depths, rows, columns), (_, slab_rows, slab_columns) = inside.slices(), inside.slices(box.start)
    for run in slabs(box.shape, voxels):
        first = box.start[0] + run.start
        start = max(first, depths.start)
        stop = max(start, min(box.start[0] + run.stop, depths.stop))
        yield (
            (run.stop - run.start, height, width),
            (slice(start, stop), rows, columns),
            (slice(start - first, stop - first), slab_rows, slab_columns),
        )


def _slices(box: Box) -> Iterator[Box]:
    for depth in range(box.start[0], box.stop[0]):
        yield Box((depth, *box.start[1:]), (depth + 1, *box.stop[1:]))
