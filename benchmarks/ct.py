"""A real CT and its label, enlarged to a clinical scan's size, in nnU-Net's form, which every tool reads.

    python -m benchmarks.ct DATA CACHE --cases 4

The image is interpolated linearly, and stored as gzipped int16. The label covers 30% of the voxels. It was made
by a model, and its 41 structures are merged into 13 classes, as many as the abdominal challenges have.

Interpolated voxels compress better than a scanner's. So for sizes there is also a *stacked* CT: 20 real slices
of 512², repeated back and forth.
"""

import argparse
import json
import sys
from pathlib import Path

import nibabel
import numpy as np
import pydicom
from isal import igzip

SLICES, LONG_SLICES, SIDE = 320, 1000, 512
CLASSES = 13
SPACING = (0.8, 0.8, 1.0)
_DISTINCT = 4


def ct_cases(
    data: Path, cache: Path, count: int, slices: int = SLICES, side: int = SIDE, stacked: bool = False
) -> Path:
    """A folder of `count` CT cases. Whatever `cache` already holds is used again.

    Args:
        data: The folder that holds `ct/example_ct_sm.nii.gz` and `ct/example_seg.nii.gz`.
        cache: Where the files are kept.
        count: The first four cases differ in their voxels. Further ones are links to those.
        slices: Of each case.
        side: Of each slice.
        stacked: Repeat the slices of `clinical/ct_jpeg2000_totalseg/`, in place of enlarging.

    Returns:
        The folder, with `imagesTr/`, `labelsTr/` and `dataset.json`.
    """
    scans = cache.resolve() / f"{'stacked' if stacked else 'ct'}-{slices}x{side}"
    folder = scans.with_name(f"{scans.name}-{count}")
    if (folder / "dataset.json").exists():
        return folder
    for name in (scans, folder / "imagesTr", folder / "labelsTr"):
        name.mkdir(parents=True, exist_ok=True)
    for number in range(count):
        variant = number % _DISTINCT
        image, label = scans / f"image{variant}.nii.gz", scans / f"label{variant}.nii.gz"
        if not label.exists():
            arrays = (_stacked if stacked else _enlarged)(data, variant, slices, side)
            for path, voxels in zip((image, label), arrays, strict=True):
                _save(path, voxels)
        links = {f"imagesTr/case{number:05}_0000.nii.gz": image, f"labelsTr/case{number:05}.nii.gz": label}
        for link, target in links.items():
            (folder / link).unlink(missing_ok=True)
            (folder / link).symlink_to(target)
    description = {
        "channel_names": {0: "CT"},
        "labels": {"background": 0} | {f"class {index}": index for index in range(1, CLASSES + 1)},
        "numTraining": count,
        "file_ending": ".nii.gz",
    }
    (folder / "dataset.json").write_text(json.dumps(description))
    return folder


def _enlarged(data: Path, variant: int, slices: int, side: int) -> tuple[np.ndarray, np.ndarray]:
    """The image and the label as `[k, j, i]`."""
    files = [data / "ct" / name for name in ("example_ct_sm.nii.gz", "example_seg.nii.gz")]
    if not all(file.exists() for file in files):
        sys.exit(f"{files[0]} or {files[1]} is missing.")
    image, label = _variant(variant, *(np.asarray(nibabel.load(file).dataobj).T for file in files))
    image = image.astype(np.float32)
    for axis, length in ((2, side), (1, side), (0, slices)):
        places = np.linspace(0, image.shape[axis] - 1, length)
        share = np.expand_dims(places % 1, [other for other in range(3) if other != axis]).astype(np.float32)
        lower, image = (image.take(rounded(places).astype(int), axis) for rounded in (np.floor, np.ceil))
        image -= lower
        image *= share
        image += lower
        label = label.take(places.round().astype(int), axis)
    return np.rint(image, out=image).astype(np.int16), label


def _stacked(data: Path, variant: int, slices: int, side: int) -> list[np.ndarray]:
    folder = data / "clinical" / "ct_jpeg2000_totalseg"
    series = sorted(
        map(pydicom.dcmread, (folder / "example_ct_dicom").iterdir()),
        key=lambda one: one.ImagePositionPatient[2],
    )
    image = np.stack([pydicom.pixels.apply_modality_lut(one.pixel_array, one) for one in series])
    label = np.asarray(nibabel.load(folder / "example_seg_dicom.nii.gz").dataobj).T[:, ::-1]
    return [
        np.pad(voxels, ((0, slices), (0, 0), (0, 0)), "reflect")[:slices, :side, :side]
        for voxels in _variant(variant, image.astype(np.int16), label)
    ]


def _variant(number: int, image: np.ndarray, label: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Mirrored in its own way, and with the structures merged."""
    mirrored = [axis for axis, bit in ((0, 1), (2, 2)) if number & bit]
    structures = np.unique(label, return_inverse=True)[1].reshape(label.shape)
    label = np.where(structures, (structures - 1) % CLASSES + 1, 0).astype(np.uint8)
    return np.flip(image, mirrored), np.flip(label, mirrored)


def _save(path: Path, voxels: np.ndarray) -> None:
    partial = path.with_suffix(".partial")
    partial.write_bytes(igzip.compress(nibabel.Nifti1Image(voxels.T, np.diag([*SPACING, 1])).to_bytes()))
    partial.rename(path)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder that holds ct/")
    parser.add_argument("cache", type=Path, help="where to write")
    parser.add_argument("--cases", type=int, default=4)
    parser.add_argument("--slices", type=int, default=SLICES)
    options = parser.parse_args()
    print(ct_cases(options.data, options.cache, options.cases, options.slices))
