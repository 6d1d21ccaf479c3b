"""One tool's way from a CT's path to the array at 1.5 mm, and from a prediction back to the label.

For each line of the standard input, `classes` or `probabilities`, it prints the seconds there and back.
"""

import argparse
import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.peers.timing import ANSWER

SPACING = (1.5, 1.5, 1.5)
Back = Callable[[np.ndarray], Any]
There = Callable[[str], tuple[Any, Back]]
"""From a path to the image's three sides, and to the inverse. That takes arrays whose channels come first."""


def with_voxelbeam(dataset: Path) -> There:
    import voxelbeam

    preprocessor = voxelbeam.Preprocessor(dataset)

    def there(path: str) -> tuple[Any, Back]:
        scan = preprocessor(path)
        return scan.image.shape[:3], scan.restore

    return there


def with_monai(dataset: Path) -> There:
    from monai import transforms
    from monai.data import MetaTensor

    scaling = json.loads((dataset / "manifest.json").read_text())["channels"][0]["scaling"]
    low, high = scaling["clip"]
    ends = [(end - scaling["shift"]) / scaling["scale"] for end in (low, high)]
    steps = transforms.Compose(
        [
            transforms.LoadImaged("image", ensure_channel_first=True),
            transforms.Orientationd("image", "RAS"),
            transforms.Spacingd("image", SPACING, mode="bilinear", dtype=np.float32),
            transforms.ScaleIntensityRanged("image", low, high, *ends, clip=True),
        ]
    )

    def there(path: str) -> tuple[Any, Back]:
        case = steps({"image": path})

        def back(prediction: np.ndarray) -> Any:
            is_label = prediction.ndim == 3
            given = case | {"label": MetaTensor(prediction[None] if is_label else prediction)}
            label = transforms.Invertd("label", steps, "image", nearest_interp=is_label)(given)["label"]
            return np.asarray(label[0] if is_label else np.asarray(label).argmax(0)).astype(np.uint8)

        return case["image"].shape[1:], back

    return there


def with_nnunet(dataset: Path) -> There:
    """It plans from the export beside the dataset. It reads no DICOM, so SimpleITK does that for it."""
    folder = dataset.parent
    os.environ.update({f"nnUNet_{name}": str(folder / name) for name in ("raw", "preprocessed", "results")})
    import SimpleITK as sitk
    import torch
    from nnunetv2.experiment_planning import plan_and_preprocess_api as nnunet
    from nnunetv2.inference.export_prediction import (
        convert_predicted_logits_to_segmentation_with_correct_shape,
    )
    from nnunetv2.utilities.plans_handling.plans_handler import PlansManager

    if not (file := folder / "preprocessed/Dataset001_Cases/nnUNetPlans.json").exists():
        nnunet.extract_fingerprint_dataset(1, num_processes=1, check_dataset_integrity=True, verbose=False)
        nnunet.plan_experiment_dataset(1, overwrite_target_spacing=SPACING)
    plans, description = PlansManager(str(file)), json.loads(file.with_name("dataset.json").read_text())
    configuration = plans.get_configuration("3d_fullres")

    def read(path: str) -> tuple[np.ndarray, dict[str, Any]]:
        if not os.path.isdir(path):
            return plans.image_reader_writer_class().read_images([path])
        image = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(path))
        return sitk.GetArrayViewFromImage(image)[None].astype(np.float32), {
            "spacing": image.GetSpacing()[::-1]
        }

    def there(path: str) -> tuple[Any, Back]:
        voxels, facts = read(path)
        image, _, facts = configuration.preprocessor_class(verbose=False).run_case_npy(
            voxels, None, facts, plans, configuration, description
        )

        def back(prediction: np.ndarray) -> Any:
            labels = plans.get_label_manager(description)
            return convert_predicted_logits_to_segmentation_with_correct_shape(
                torch.from_numpy(prediction), plans, configuration, labels, facts, num_threads_torch=2
            )

        return image.shape[1:], back

    return there


TOOLS = {"voxelbeam": with_voxelbeam, "MONAI": with_monai, "nnU-Net": with_nnunet}


def prediction_of(kind: str, sides: tuple[int, ...], classes: int, channels_last: bool) -> np.ndarray:
    """Blocks of each class in turn."""
    label = (sum(np.ix_(*(np.arange(side) // 24 for side in sides))) % classes).astype(np.uint8)
    if kind == "classes":
        return label
    probabilities = np.stack([label == index for index in range(classes)], -1 if channels_last else 0)
    return probabilities.astype(np.float32)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tool", choices=TOOLS)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("path")
    options = parser.parse_args()
    there = TOOLS[options.tool](options.dataset)
    classes = len(json.loads((options.dataset / "manifest.json").read_text())["labels"])
    for line in sys.stdin:
        started = time.perf_counter()
        sides, back = there(options.path)
        arrived = time.perf_counter()
        prediction = prediction_of(line.strip(), tuple(sides), classes, options.tool == "voxelbeam")
        left = time.perf_counter()
        label = back(prediction)
        seconds = {"there": arrived - started, "back": time.perf_counter() - left}
        print(ANSWER + json.dumps(seconds | {"sides": sorted(label.shape)}), flush=True)
        del back, prediction, label


if __name__ == "__main__":
    main()
