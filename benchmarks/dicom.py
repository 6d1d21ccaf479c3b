"""A DICOM tree built at once, beside dcm2niix followed by a build of its NIfTI files.

    python -m benchmarks.dicom DATA CACHE --dcm2niix PATH

The series are a real CT, enlarged, with noise of 20 HU so that they compress as scans do. Each slice has the
header of pydicom's sample from a GE scanner, with its 258 elements. Every build starts without a kept index.
dcm2niix writes plain NIfTI, which is its fastest form and the fastest for the build that follows.
"""

import argparse
import os
import shutil
import statistics
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import imagecodecs
import nibabel
import numpy as np
import pydicom
from pydicom import uid
from pydicom.data import get_testdata_file
from pydicom.encaps import encapsulate

from benchmarks.ct import SIDE, ct_cases
from benchmarks.measure import VOXELBEAM, Command, run, table

SYNTAXES = {"plain": uid.ExplicitVRLittleEndian, "jpeg": uid.JPEGLosslessSV1}
TITLES = {"plain": "uncompressed", "jpeg": "JPEG lossless"}
# The measure's own setting keeps freed memory, which is quick but is not what a worker needs.
LEAN_ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": str(1 << 17), "MALLOC_TRIM_THRESHOLD_": str(1 << 17)}
_NOISE_HU, _INTERCEPT = 20, -1024


def dicom_tree(data: Path, cache: Path, form: str, count: int, slices: int) -> Path:
    """A folder of `count` series, each of another patient. Whatever `cache` already holds is used again."""
    folder = cache.resolve() / f"dicom-{form}-{count}x{slices}"
    if (folder / ".complete").exists():
        return folder
    scan = nibabel.load(ct_cases(data, cache, 1) / "imagesTr" / "case00000_0000.nii.gz")
    image, random = np.asarray(scan.dataobj).T, np.random.default_rng(0)
    dataset = pydicom.dcmread(get_testdata_file("CT_small.dcm", download=False))
    del dataset.PixelPaddingValue, dataset.DataSetTrailingPadding
    dataset.update({"Rows": SIDE, "Columns": SIDE, "PixelRepresentation": 0, "BitsStored": 12, "HighBit": 11})
    dataset.update({"RescaleIntercept": _INTERCEPT, "PixelSpacing": [0.8, 0.8], "SliceThickness": 1})
    dataset.file_meta.TransferSyntaxUID = SYNTAXES[form]
    for number in range(slices):
        noisy = image[number * len(image) // slices] + random.normal(-_INTERCEPT, _NOISE_HU, (SIDE, SIDE))
        stored = noisy.clip(0, 4095).astype(np.uint16)
        dataset.PixelData = stored.tobytes()
        if form == "jpeg":
            frame = imagecodecs.jpeg8_encode(stored, lossless=True, predictor=1, bitspersample=16)
            dataset.PixelData, dataset["PixelData"].VR = encapsulate([bytes(frame)]), "OB"
        dataset.InstanceNumber, dataset.ImagePositionPatient = number + 1, [-200, -200, number]
        for series in range(count):
            dataset.PatientID = dataset.PatientName = f"patient{series:03}"
            for keyword in ("StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID"):
                setattr(dataset, keyword, uid.generate_uid(entropy_srcs=[keyword, str(series)]))
            dataset.SOPInstanceUID = uid.generate_uid(entropy_srcs=[f"{series} {number}"])
            (folder / dataset.PatientID).mkdir(parents=True, exist_ok=True)
            dataset.save_as(folder / dataset.PatientID / f"{number:04}.dcm", enforce_file_format=True)
    (folder / ".complete").touch()
    return folder


def build(source: Path, out: Path, workers: int, **environment: str) -> Command:
    flags = ["--dtype", "bfloat16", "--normalize", "global"]  # There are no labels to take a CT window from.
    words = [*VOXELBEAM, "build", source, "--out", out, "--workers", workers, *flags]
    return Command(words, out, environment)


def times(tree: Path, work: Path, dcm2niix: str, repeats: int) -> dict[str, float]:
    """The median seconds of each command, with the tree in the page cache."""
    nifti, out, seconds = work / "nifti", work / "out", defaultdict(list)
    for file in tree.rglob("*.dcm"):
        file.read_bytes()
    for _ in range(repeats):
        seconds["two"].append(run(build(tree, out, 2)).seconds)
        seconds["one"].append(run(build(tree, out, 1)).seconds)
        nifti.mkdir()
        seconds["convert"].append(
            run([dcm2niix, "-z", "n", "-b", "n", "-f", "%i", "-o", nifti, tree]).seconds
        )
        rows = [f"{file.stem},{file.name}" for file in sorted(nifti.glob("*.nii"))]
        if len(rows) != len(list(tree.glob("patient*"))):
            sys.exit(f"dcm2niix made {len(rows)} files of {tree}, and not one for each series.")
        (nifti / "cases.csv").write_text("\n".join(["case,ct", *rows]))
        seconds["nifti"].append(run(build(nifti / "cases.csv", out, 2)).seconds)
        shutil.rmtree(nifti)
        print({name: round(values[-1], 1) for name, values in seconds.items()}, file=sys.stderr, flush=True)
    return {name: statistics.median(values) for name, values in seconds.items()}


def worker_bytes(tree: Path, work: Path) -> int:
    """One worker's peak over two series, less that over three slices, which is the program's own size."""
    series = sorted(tree.glob("patient*"))[:2]
    peaks = []
    for files in ([file for one in series for file in one.iterdir()], sorted(series[0].iterdir())[:3]):
        with tempfile.TemporaryDirectory(dir=work) as links:
            for number, file in enumerate(files):
                Path(links, f"{number}.dcm").symlink_to(file)
            peaks.append(run(build(Path(links), work / "out", 1, **LEAN_ALLOCATOR), watched=True).peak_bytes)
    return peaks[0] - peaks[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder that holds ct/")
    parser.add_argument("cache", type=Path, help="where the series are kept, and the outputs are written")
    parser.add_argument("--dcm2niix", default="dcm2niix", help="the program, as from pip install dcm2niix")
    parser.add_argument("--forms", nargs="+", choices=SYNTAXES, default=list(SYNTAXES))
    parser.add_argument("--series", type=int, default=12)
    parser.add_argument("--slices", type=int, default=300)
    parser.add_argument("--repeats", type=int, default=3, help="0 only writes the series")
    options = parser.parse_args()
    if options.repeats and not shutil.which(options.dcm2niix):
        sys.exit(f"There is no {options.dcm2niix}. Install it with pip, and name it with --dcm2niix.")
    series_bytes, columns = options.slices * SIDE * SIDE * 2, {}
    for form in options.forms:
        tree = dicom_tree(options.data, options.cache, form, options.series, options.slices)
        os.sync()
        if not options.repeats:
            continue
        with tempfile.TemporaryDirectory(dir=options.cache) as work:
            peak = worker_bytes(tree, Path(work))
            took = times(tree, Path(work), options.dcm2niix, options.repeats)
        columns[TITLES[form]] = {
            "`build`, two workers": f"{took['two']:.1f} s",
            "`build`, one worker": f"{took['one']:.1f} s",
            "dcm2niix, one process": f"{took['convert']:.1f} s",
            "`build` of its NIfTI files, two workers": f"{took['nifti']:.1f} s",
            "times as fast as those two": f"{(took['convert'] + took['nifti']) / took['two']:.2f}",
            "two workers against one": f"{took['one'] / took['two']:.2f}",
            "a worker's peak": f"{peak / 1e6:,.0f} MB, {peak / series_bytes:.1f} series",
        }
    if columns:
        heading = f"{options.series} series of {options.slices}×{SIDE}×{SIDE}"
        rows = [
            [name, *(column[name] for column in columns.values())] for name in next(iter(columns.values()))
        ]
        print(table([heading, *columns], rows))


if __name__ == "__main__":
    main()
