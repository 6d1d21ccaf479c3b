"""Synthetic brains with a tumour, in the files of BraTS 2018."""

import gzip
import os

import nibabel
import numpy as np

from voxelbeam import storage
from voxelbeam.transforms.voxels.arrays import Array

_SHAPE = (56, 64, 64)
_LPS = np.diag([-3.0, -3.0, 3.0, 1.0])
# Each modality's brightness for grey matter, white matter, fluid, oedema, enhancing tumour and necrosis.
_TISSUES = {
    "flair": (420, 340, 90, 760, 600, 480),
    "t1": (400, 560, 130, 350, 380, 240),
    "t1ce": (420, 570, 140, 370, 950, 250),
    "t2": (520, 360, 980, 800, 620, 900),
}
_LABEL_OF_TISSUE = np.array([0, 0, 0, 2, 4, 1], np.uint8)


def write_phantoms(folder: str | os.PathLike[str], cases: int = 8) -> None:
    """The same files every time. Those that are there already are left untouched."""
    for number in range(cases):
        name = f"phantom_{number:03}"
        for role, volume in _phantom(np.random.default_rng(number)).items():
            image = nibabel.Nifti1Image(volume.T, _LPS)
            path = storage.join(storage.resolve(folder), name, f"{name}_{role}.nii.gz")
            storage.create(path, [gzip.compress(image.to_bytes(), 1, mtime=0)])


def _phantom(random: np.random.Generator) -> dict[str, Array]:
    position = np.moveaxis(np.indices(_SHAPE), 0, -1) - (np.array(_SHAPE) - 1) / 2

    def distance(centre: Array | float, radii: Array | tuple[float, ...]) -> Array:
        """1 on the surface of a slightly lumpy ellipsoid."""
        offset = (position - centre) / radii
        lumps = np.sin(offset * random.uniform(3, 6, 3) + random.uniform(0, 6, 3)).sum(axis=-1)
        result: Array = np.linalg.norm(offset, axis=-1) * (1 + 0.015 * lumps)
        return result

    head = distance(0, np.array([22.5, 26.5, 25.5]) * random.uniform(0.94, 1.03, 3))
    tissue = (head < 0.78).astype(np.intp)
    for side in (-4, 4):
        tissue[distance(np.array([0, 0, side]), (4, 9, 2.5)) < 1] = 2
    tumour = distance(random.uniform(-9, 9, 3), random.uniform(8, 12, 3))
    for index, radius in ((3, 1.0), (4, 0.68), (5, 0.42)):
        tissue[tumour < radius] = index

    brain = head < 1
    volumes: dict[str, Array] = {"seg": _LABEL_OF_TISSUE[tissue] * brain}
    for modality, brightness in _TISSUES.items():
        signal = np.array(brightness)[tissue] * random.uniform(0.9, 1.1) + random.normal(0, 25, _SHAPE)
        volumes[modality] = (signal.clip(1) * brain).astype(np.int16)
    return volumes
