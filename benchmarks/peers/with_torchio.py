"""TorchIO: crop, resample, normalise and save as tensors, or draw patches from those."""

import functools
import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import torchio

from benchmarks.peers import common, timing
from benchmarks.peers.augmentation import intensity


def prepare(source: Path, out: Path, spacing: float | None) -> None:
    out.mkdir(parents=True)
    prepare_case = functools.partial(_prepare_case, common.survey(source), out, spacing)
    common.in_workers(prepare_case, common.list_cases(source))


def _prepare_case(survey: common.Survey, out: Path, spacing: float | None, case: common.Case) -> None:
    subject = torchio.Subject(image=torchio.ScalarImage(case["image"]), label=torchio.LabelMap(case["label"]))
    if not survey.clip:
        box = survey.box or common.box_around(subject.image.numpy().any(axis=0))
        sides = zip(box, subject.spatial_shape, strict=True)
        margins = [margin for side, size in sides for margin in (side.start, size - side.stop)]
        subject = torchio.Crop(margins, copy=False)(subject)
    if spacing:
        subject = torchio.Resample(spacing, copy=False)(subject)
    mean, std = (
        torch.tensor(values, dtype=torch.float32).view(-1, 1, 1, 1) for values in (survey.mean, survey.std)
    )
    image = subject.image.data.float()
    image = (image.clamp_(*survey.clip) if survey.clip else image).sub_(mean).div_(std)
    # Tensors load several times faster than NIfTI files, and can be mapped.
    torch.save((image, subject.label.data.to(torch.uint8)), out / f"{Path(case['label']).name}.pt")


class Patches(torch.utils.data.IterableDataset):
    """TorchIO's sampler inside the workers. Its Queue would send whole volumes to one process to be cut."""

    def __init__(self, request: timing.Request, label_type: torch.dtype) -> None:
        self.files, self.request = sorted(Path(request.prepared).iterdir()), request
        self.label_type = label_type

    def __iter__(self) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        sampler = torchio.UniformSampler(timing.PATCH)
        flip = torchio.RandomFlip(axes=(0, 1, 2), copy=False)
        while True:
            image, label = torch.load(random.choice(self.files), mmap=True)
            subject = torchio.Subject(
                image=torchio.ScalarImage(tensor=image), label=torchio.LabelMap(tensor=label)
            )
            for patch in sampler(subject, self.request.each):
                if self.request.augment:
                    patch = flip(patch)
                    yield intensity(patch.image.data).to(torch.bfloat16), patch.label.data
                else:
                    yield patch.image.data, patch.label.data.to(self.label_type)


def batches(request: timing.Request, label_type: torch.dtype = torch.uint8) -> tuple[Any, int]:
    loader = torch.utils.data.DataLoader(
        Patches(request, label_type), timing.BATCH_SIZE, num_workers=common.WORKERS
    )
    return loader, timing.BATCH_SIZE


if __name__ == "__main__":
    options = common.arguments(__doc__)
    if options.source:
        prepare(options.source, options.out, options.spacing)
    else:
        timing.serve(workers=batches, long_labels=functools.partial(batches, label_type=torch.int64))
