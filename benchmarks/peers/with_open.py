"""Draw patches with `voxelbeam.open` under PyTorch, and with NumPy from memory maps of the same shards."""

import functools
from collections.abc import Iterator
from typing import Any

import ml_dtypes
import numpy as np
import torch

import voxelbeam
from benchmarks.peers import common, timing
from voxelbeam.dataset.selection import Selection

_ENDLESS = 10**9


def patches(request: timing.Request, label_dtype: str | None = None) -> Any:
    dataset = voxelbeam.open(request.prepared)
    return dataset.patches(patch=timing.PATCH, count=_ENDLESS, channels_first=True, label_dtype=label_dtype)


def in_workers(request: timing.Request, label_dtype: str | None = None) -> tuple[Any, int]:
    loader = torch.utils.data.DataLoader(
        patches(request, label_dtype), timing.BATCH_SIZE, num_workers=common.WORKERS
    )
    return loader, timing.BATCH_SIZE


def on_threads(request: timing.Request, label_dtype: str | None = None) -> tuple[Any, int]:
    batches = patches(request, label_dtype).batches(timing.BATCH_SIZE, common.WORKERS)
    return (
        {key: torch.from_numpy(array) for key, array in batch.items()} for batch in batches
    ), timing.BATCH_SIZE


def mapped(
    request: timing.Request, image_type: Any = None, label_type: Any = None
) -> Iterator[list[np.ndarray]]:
    """The floor: a copy of each patch, by default in the stored types, from maps that stay open. Nothing is checked."""
    random, volumes = np.random.default_rng(), []
    for file in Selection.open(request.prepared, "train", None).files:
        for record in file.layouts():
            shape = (*record.shape, len(record.background))
            image = np.memmap(file.path, np.float32, "r", record.image.start, shape)
            volumes.append((image, np.memmap(file.path, np.uint8, "r", record.label.start, record.shape)))
    while True:
        image, label = volumes[random.integers(len(volumes))]
        corner = random.integers(np.subtract(label.shape, timing.PATCH), endpoint=True)
        box = tuple(map(slice, corner, corner + timing.PATCH))
        yield [np.array(image[box], image_type), np.array(label[box], label_type)]


if __name__ == "__main__":
    timing.serve(
        mapped=lambda request: (mapped(request), 1),
        mapped_and_cast=lambda request: (mapped(request, ml_dtypes.bfloat16, np.int32), 1),
        alone=lambda request: (patches(request), 1),
        threads=on_threads,
        threads_and_byte_labels=functools.partial(on_threads, label_dtype="uint8"),
        workers=in_workers,
        byte_labels=functools.partial(in_workers, label_dtype="uint8"),
    )
