"""What the peers' scripts share: their call, their cases, and a statistics pass."""

import argparse
import json
import multiprocessing
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import nibabel
import numpy as np

WORKERS = 2
_INT16_VALUES = 1 << 16

Case = dict[str, Any]
"""`image`, a path for each channel, and `label`, a path: the form that MONAI takes."""


@dataclass(frozen=True)
class Survey:
    mean: np.ndarray
    std: np.ndarray
    box: tuple[slice, ...] | None
    """Around every case, if all have one shape."""
    clip: tuple[float, float] | None = None
    """For CT, which is not cropped either."""


def arguments(description: str | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "source", nargs="?", type=Path, help="a folder in nnU-Net's form; none to time patches"
    )
    parser.add_argument("out", nargs="?", type=Path)
    parser.add_argument("--spacing", type=float, help="resample to this, in mm")
    parser.add_argument("--for-patches", action="store_true", help="lay the files out for the timed patch")
    return parser.parse_args()


def channel_names(source: Path) -> list[str]:
    return list(json.loads((source / "dataset.json").read_text())["channel_names"].values())


def list_cases(source: Path) -> list[Case]:
    channels = range(len(channel_names(source)))
    names = sorted(path.name.removesuffix(".nii.gz") for path in (source / "labelsTr").iterdir())
    return [
        {
            "image": [f"{source}/imagesTr/{name}_{channel:04}.nii.gz" for channel in channels],
            "label": f"{source}/labelsTr/{name}.nii.gz",
        }
        for name in names
    ]


def in_workers(function: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
    """Forked, so that no worker imports PyTorch again."""
    with multiprocessing.get_context("fork").Pool(WORKERS) as pool:
        return pool.map(function, items)


def survey(source: Path) -> Survey:
    """In tuned NumPy, since neither MONAI nor TorchIO has statistics for each channel of a dataset."""
    cases = list_cases(source)
    if channel_names(source) == ["CT"]:
        return _survey_ct(cases)
    shapes, sums, boxes = zip(*in_workers(_survey_case, cases), strict=True)
    count, total, squares = np.sum(sums, axis=0).T
    mean = total / count
    box = tuple(map(slice, np.min(boxes, axis=0)[0].tolist(), np.max(boxes, axis=0)[1].tolist()))
    return Survey(mean, np.sqrt(squares / count - mean**2), box if len(set(shapes)) == 1 else None)


def _survey_case(case: Case) -> tuple[Any, ...]:
    sums, occupied = [], False
    for path in case["image"]:
        voxels = np.asanyarray(nibabel.load(path).dataobj).T  # In its stored type and order.
        nonzero = voxels != 0
        values = voxels[nonzero].astype(np.float64)
        sums.append((values.size, values.sum(), values @ values))
        occupied = occupied | nonzero
    box = box_around(occupied.T)
    return voxels.shape, sums, ([side.start for side in box], [side.stop for side in box])


def _survey_ct(cases: list[Case]) -> Survey:
    """nnU-Net's rule, which voxelbeam follows: the labelled voxels' mean, std, and 0.5 and 99.5 percentiles."""
    counts = np.fft.fftshift(np.sum(in_workers(_count_labelled, cases), axis=0))
    values = np.arange(_INT16_VALUES) - _INT16_VALUES // 2
    mean = np.average(values, weights=counts)
    std = np.sqrt(np.average((values - mean) ** 2, weights=counts))
    low, high = values[counts.cumsum().searchsorted(counts.sum() * np.array([0.005, 0.995]))].tolist()
    return Survey(np.array([mean]), np.array([std]), None, (low, high))


def _count_labelled(case: Case) -> np.ndarray:
    """How often each int16 value occurs: from 0 up, and then the negative ones."""
    image, label = (np.asanyarray(nibabel.load(path).dataobj).T for path in (*case["image"], case["label"]))
    return np.bincount(image[label != 0].view(np.uint16), minlength=_INT16_VALUES)


def box_around(occupied: np.ndarray) -> tuple[slice, ...]:
    shadows = (np.flatnonzero(occupied.any(axis=others)) for others in ((1, 2), (0, 2), (0, 1)))
    return tuple(slice(int(shadow[0]), int(shadow[-1]) + 1) for shadow in shadows)
