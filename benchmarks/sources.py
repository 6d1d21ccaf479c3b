"""Sources for the build's benchmarks. Each is made once in a cache folder, and then used again."""

import os
import shutil
from collections.abc import Callable
from pathlib import Path

import h5py
import nibabel
import numpy as np

from benchmarks.ct import ct_cases
from benchmarks.measure import link_cases


def cached(folder: Path, write: Callable[[Path], object]) -> Path:
    """`folder`, which `write` fills unless an earlier run has."""
    if not folder.exists():
        partial = folder.with_name(f"{folder.name}.partial")
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir(parents=True)
        write(partial)
        partial.rename(folder)
    return folder


def brains(data: Path, cache: Path, count: int) -> Path:
    """Links to the real BraTS cases."""
    return cached(cache / f"brains-{count}", lambda folder: link_cases(data / "brats2018", folder, count))


def knees(cache: Path, count: int) -> Path:
    """Links to one synthetic knee, of the real files' size: 384×384×160 float32, and six masks."""

    def write_knee(folder: Path) -> None:
        shape = (384, 384, 160)
        masks = np.zeros((*shape, 6), np.uint8)
        for mask in range(6):
            masks[60 + 40 * mask : 72 + 40 * mask, 100:280, 40:120, mask] = 1
        image = np.random.default_rng(0).random(shape, np.float32) / 200
        for suffix, voxels in (("im", image), ("seg", masks)):
            with h5py.File(folder / suffix, "w") as file:
                file["data"] = voxels

    def link(folder: Path) -> None:
        knee = cached(cache / "knee", write_knee)
        for number in range(count):
            for suffix in ("im", "seg"):
                os.link(knee / suffix, folder / f"train_{number:03}_V00.{suffix}")

    return cached(cache / f"knees-{count}", link)


def tiny_cases(cache: Path, count: int) -> Path:
    """Cases of 8³ voxels, with a `t1` and a `seg`, for which bookkeeping is all the cost."""

    def write(folder: Path) -> None:
        random = np.random.default_rng(0)
        for number in range(count):
            (case := folder / f"case{number:05}").mkdir()
            for role, top in (("t1", 999), ("seg", 3)):
                image = nibabel.Nifti1Image(random.integers(0, top, (8, 8, 8), np.int16), np.eye(4))
                (case / f"{role}.nii").write_bytes(image.to_bytes())

    return cached(cache / f"tiny-cases-{count}", write)


def converted_ct(data: Path, cache: Path, suffix: str, slices: int) -> Path:
    """One CT and its label in another format, compressed, in `images/` and `labels/`."""

    def write(folder: Path) -> None:
        import SimpleITK as sitk

        source = ct_cases(data, cache, 1, slices)
        for part in ("images", "labels"):
            (folder / part).mkdir()
            (file,) = (source / f"{part}Tr").iterdir()
            sitk.WriteImage(sitk.ReadImage(file), folder / part / f"case.{suffix}", True, 1)

    return cached(cache / f"ct-{slices}-{suffix}", write)


def radiographs(data: Path, cache: Path, count: int) -> Path:
    """Slices of a CT, enlarged to 2,048², as 16-bit PNG with their masks."""

    def write(folder: Path) -> None:
        from PIL import Image

        files = ("example_ct_sm.nii.gz", "example_seg.nii.gz")
        image, label = (np.asarray(nibabel.load(data / "ct" / name).dataobj).T for name in files)
        for part, planes, method in (
            ("images", (image + 2048).astype(np.uint16), Image.Resampling.BILINEAR),
            ("masks", (label > 0).astype(np.uint8), Image.Resampling.NEAREST),
        ):
            (folder / part).mkdir()
            for number in range(count):
                picture = Image.fromarray(planes[number % len(planes)]).resize((2048, 2048), method)
                picture.save(folder / part / f"case{number:03}.png", compress_level=1)

    return cached(cache / f"radiographs-{count}", write)


def photos(data: Path, cache: Path, count: int) -> Path:
    """Links to the real photographs."""

    def link(folder: Path) -> None:
        files = sorted((data / "photos").resolve().glob("*.jpg"))
        for number in range(count):
            (folder / f"photo{number:04}.jpg").symlink_to(files[number % len(files)])

    return cached(cache / f"photos-{count}", link)
