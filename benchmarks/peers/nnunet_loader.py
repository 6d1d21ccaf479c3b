"""nnU-Net's own loader, set up as its trainer does, but without deep supervision or forced foreground."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from batchgenerators.dataloading.nondet_multi_threaded_augmenter import NonDetMultiThreadedAugmenter
from batchgeneratorsv2.transforms.spatial.mirroring import MirrorTransform
from nnunetv2.training.data_augmentation.compute_initial_patch_size import get_patch_size
from nnunetv2.training.dataloading.data_loader import nnUNetDataLoader
from nnunetv2.training.dataloading.nnunet_dataset import nnUNetDatasetBlosc2
from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer
from nnunetv2.utilities.plans_handling.plans_handler import PlansManager

from benchmarks.peers.augmentation import intensity
from benchmarks.peers.common import WORKERS
from benchmarks.peers.timing import BATCH_SIZE, PATCH, Request

_ROTATION, _SCALING, _AXES = (-np.pi / 6, np.pi / 6), (0.85, 1.25), (0, 1, 2)
_mirror = MirrorTransform(allowed_axes=_AXES)


def alone(request: Request) -> tuple[Any, int]:
    np.random.seed()  # Or every fork would draw the same patches.
    folder = Path(request.prepared, "preprocessed/Dataset001_Cases")
    plans = PlansManager(str(folder / "nnUNetPlans.json"))
    labels = plans.get_label_manager(json.loads((folder / "dataset.json").read_text()))
    read, transforms = PATCH, _flip_and_intensity if request.augment else None
    if request.augment == "nnunet":
        read = get_patch_size(PATCH, _ROTATION, _ROTATION, _ROTATION, _SCALING)
        masks = plans.get_configuration("3d_fullres").use_mask_for_norm
        transforms = nnUNetTrainer.get_training_transforms(PATCH, _ROTATION, None, _AXES, False, masks)
    cases = nnUNetDatasetBlosc2(str(folder / "nnUNetPlans_3d_fullres"))
    return nnUNetDataLoader(cases, BATCH_SIZE, read, PATCH, labels, transforms=transforms), BATCH_SIZE


def in_workers(request: Request) -> tuple[Any, int]:
    loader, size = alone(request)
    return NonDetMultiThreadedAugmenter(loader, None, WORKERS, num_cached=6, wait_time=0.002), size


def _flip_and_intensity(**patch: Any) -> dict[str, Any]:
    patch = _mirror(**patch)
    return patch | {"image": intensity(patch["image"])}
