"""MONAI: crop, resample and normalise into a PersistentDataset, or draw patches from that."""

import functools
from pathlib import Path
from typing import Any

import numpy as np
import torch
from monai import transforms
from monai.data import DataLoader, Dataset, PersistentDataset, ThreadDataLoader, set_track_meta

from benchmarks.peers import common, timing

KEYS = ("image", "label")


def prepare(source: Path, out: Path, spacing: float | None) -> None:
    cases, survey = common.list_cases(source), common.survey(source)
    # Voxels keep their stored type until they are cropped.
    steps = [transforms.LoadImaged(KEYS, reader="NibabelReader", dtype=None, ensure_channel_first=True)]
    if survey.box:
        steps.append(transforms.SpatialCropd(KEYS, roi_slices=survey.box))
    elif not survey.clip:
        steps.append(
            transforms.CropForegroundd(KEYS, "image", _nonzero, start_coord_key=None, end_coord_key=None)
        )
    if spacing:
        steps.append(
            transforms.Spacingd(KEYS, (spacing,) * 3, mode=("bilinear", "nearest"), dtype=np.float32)
        )
    if survey.clip:
        steps.append(
            transforms.Lambdad(
                "image", functools.partial(torch.clamp, min=survey.clip[0], max=survey.clip[1])
            )
        )
    steps.append(transforms.NormalizeIntensityd("image", survey.mean, survey.std, channel_wise=True))
    steps.append(transforms.CastToTyped("label", np.uint8))
    common.in_workers(functools.partial(_cache, PersistentDataset(cases, steps, out)), range(len(cases)))


def _nonzero(image: torch.Tensor) -> torch.Tensor:
    return image != 0


def _cache(dataset: PersistentDataset, index: int) -> None:
    dataset[index]  # Not returned, so that no voxels pass between processes.


def batches(request: timing.Request, in_memory: bool = False, on_threads: bool = False) -> tuple[Any, int]:
    set_track_meta(False)
    steps = [transforms.RandSpatialCropSamplesd(KEYS, timing.PATCH, request.each)]
    if request.augment:
        steps += [
            *(transforms.RandFlipd(KEYS, 0.5, axis) for axis in range(3)),
            transforms.RandStdShiftIntensityd("image", 0.1, prob=1, channel_wise=True),
            transforms.RandScaleIntensityd("image", 0.1, prob=1, channel_wise=True),
            transforms.CastToTyped("image", torch.bfloat16),
        ]
    # The cache stands for the steps of `prepare`.
    cases = common.list_cases(Path(request.source))
    if in_memory:
        stored = PersistentDataset(cases, [transforms.RandIdentity()], request.prepared)
        dataset = Dataset([stored[index] for index in range(len(cases))], steps)
    else:
        dataset = PersistentDataset(cases, steps, request.prepared)
    volumes = max(1, timing.BATCH_SIZE // request.each)
    endless = torch.utils.data.RandomSampler(dataset, num_samples=10**9)
    kind = functools.partial(ThreadDataLoader, use_thread_workers=True) if on_threads else DataLoader
    loader = kind(dataset, batch_size=volumes, sampler=endless, num_workers=common.WORKERS)
    return loader, volumes * request.each


if __name__ == "__main__":
    options = common.arguments(__doc__)
    if options.source:
        prepare(options.source, options.out, options.spacing)
    else:
        in_memory = functools.partial(batches, in_memory=True)
        timing.serve(
            workers=batches, in_memory=in_memory, threads=functools.partial(in_memory, on_threads=True)
        )
