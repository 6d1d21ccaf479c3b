"""CTs resampled in one pass, as a script would: it takes no statistics, and does not guard against aliasing.

Usage: simpleitk_ct.py SOURCE OUT SPACING WORKERS
"""

import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import SimpleITK as sitk

source, out, spacing, workers = Path(sys.argv[1]), Path(sys.argv[2]), float(sys.argv[3]), int(sys.argv[4])


def resampled(path: Path, interpolator: int, pixel_type: int) -> np.ndarray:
    image = sitk.ReadImage(path)
    size = [
        round(side * step / spacing) for side, step in zip(image.GetSize(), image.GetSpacing(), strict=True)
    ]
    grid = image.GetOrigin(), (spacing,) * 3, image.GetDirection()
    return sitk.GetArrayFromImage(
        sitk.Resample(image, size, sitk.Transform(), interpolator, *grid, 0, pixel_type)
    )


def convert(label: Path) -> None:
    sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(1)
    name = label.name.removesuffix(".nii.gz")
    image = resampled(source / "imagesTr" / f"{name}_0000.nii.gz", sitk.sitkLinear, sitk.sitkFloat32)
    image.clip(-1000, 300, out=image)
    image += 50
    image /= 250
    np.save(out / f"{name}_image.npy", image)
    np.save(out / f"{name}_label.npy", resampled(label, sitk.sitkNearestNeighbor, sitk.sitkUInt8))


if __name__ == "__main__":
    out.mkdir()
    with ProcessPoolExecutor(workers) as pool:
        list(pool.map(convert, sorted((source / "labelsTr").iterdir())))
