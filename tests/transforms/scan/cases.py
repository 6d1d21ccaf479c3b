"""Tiny cases, given in the stored order [D, H, W]."""

import json

import numpy as np

from tests.scans import LPS, save

SHAPE = (10, 14, 16)


def scan(shape=SHAPE, seed=0):
    return np.random.default_rng(seed).integers(20, 200, shape, np.int16)


def ct(shape=SHAPE, seed=0):
    """Soft tissue within air."""
    voxels = scan(shape, seed) - 1100
    voxels[:, 3:-3, 2:-2] += 1030
    return voxels


def block(*region, value=1, shape=SHAPE):
    label = np.zeros(shape, np.uint8)
    label[region or np.s_[2:6, 4:11, 2:9]] = value
    return label


def affine(spacing=1.0, origin=(0, 0, 0)):
    """LPS, with `origin` counted along the array's W, H and D."""
    return LPS @ np.block([[np.eye(3) * spacing, np.array(origin)[:, None]], [np.zeros(3), 1]])


def write_task(root, cases, channels=("T1",), labels=("background", "organ"), part="Tr"):
    """nnU-Net's folders, from {name: (channel, ..., label)}. Each is an array, (array, affine), or None."""
    for name, (*images, label) in cases.items():
        files = {f"images{part}/{name}_{n:04}": image for n, image in enumerate(images)}
        for path, content in (files | {f"labels{part}/{name}": label}).items():
            if content is not None:
                voxels, place = content if isinstance(content, tuple) else (content, LPS)
                save(root / f"{path}.nii.gz", voxels.T, place)
    description = {
        "channel_names": dict(enumerate(channels)),
        "labels": {name: value for value, name in enumerate(labels)},
        "file_ending": ".nii.gz",
    }
    (root / "dataset.json").write_text(json.dumps(description))


def kinds(manifest):
    return {warning.kind for warning in manifest.warnings}
