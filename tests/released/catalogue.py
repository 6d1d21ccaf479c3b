"""The datasets that releases 0.1.0 (commit 01d8db0) and 0.2.0 (cae46f5) stored, and the commands that made them.

Never build `datasets/`, `sources/` or `golden.json` again: they stand for what users have on their disks. The
commands ran in this order, in a folder /data/released that held `sources/`, with every file's time at `MTIME_NS`.
The sources are random numbers. Spacings differ by factors of two, and the factor to SUV is a power of two, so that
resampling is exact in float32 on any processor.
"""

import gzip
import hashlib
import json
import math
import os
import shlex
import shutil
from dataclasses import dataclass, field
from pathlib import Path

HERE = Path(__file__).parent
MTIME_NS = 1_700_000_000 * 10**9
BUILT_IN = "/data/released"
IGNORED = 255


@dataclass(frozen=True)
class Released:
    commands: tuple[str, ...]
    """Each ends with the flag that takes the dataset's folder."""
    later: str
    """The source of one more case, called `new_case`, to append or to fit, with any flags that it needs."""
    new_case: str
    images: tuple[str, ...]
    """Patterns under `sources/` that find a case's voxels, channel by channel, with `{0}` for its name.

    `{patient}` is the name without a DICOM case's hash. In `label`, `{structure}` is each of `structures`.
    """
    label: str = ""
    classes: dict[int, int] = field(default_factory=dict)
    """Source value to class, where they differ."""
    structures: tuple[str, ...] = ()
    """The names that the sources have for classes 1, 2, …"""
    targets: dict[str, dict[str, float]] = field(default_factory=dict)
    """By case, `new_case` too. A word stands as its index."""

    @property
    def ignores(self):
        return IGNORED in self.classes.values()


def _brats(*commands, modalities=("flair", "t1", "t1ce", "t2")):
    images = tuple(f"brats*/*/{{0}}_{name}.nii.gz" for name in modalities)
    return Released(commands, "sources/brats-later", "case9", images, "brats*/*/{0}_seg.nii.gz", {4: 3})


def _own(source, options, new_case, *files, table="", later="", **more):
    command = f"build sources/{source}{table} {options} --out"
    *images, label = (file and f"{source}*/{file}" for file in files)
    return Released(
        (command,), f"sources/{source}-later{table} {later}", new_case, tuple(images), label, **more
    )


_FIRST = {
    "volumes": _brats("build sources/brats --out"),
    "slices": _brats(
        "build sources/brats --records slices --modalities t2,t1 --normalize case --crop case --out",
        modalities=("t2", "t1"),
    ),
    "gzip": _brats(
        "build sources/brats --compression gzip --dtype float16 --clip 20,900 --zero-background --shards 1 --out"
    ),
    "bfloat16": _brats(
        "build sources/brats --dtype bfloat16 --orientation RAS --crop 8x8 --mean 400 --std 250.5 "
        "--splits sources/splits.csv --out"
    ),
    "folds": _brats(
        "build sources/brats --folds 3 --seed 7 --modalities t1 --mask label --out", modalities=("t1",)
    ),
    "appended": _brats("build sources/brats --out", "build sources/brats-more --append --out"),
    "fitted": _brats("build sources/brats-more --fit-from datasets/volumes --out"),
    "skipped": _brats(
        "build sources/brats sources/brats-faulty --modalities t2 --skip-bad --out", modalities=("t2",)
    ),
    "preprocessed": _brats(
        "preprocess --in_locs sources/brats --modalities flair --create_val --out_loc", modalities=("flair",)
    ),
    "gliomas": _own(
        "gliomas",
        "",
        "BraTS-GLI-00009-000",
        *(f"*/{{0}}-{name}.nii.gz" for name in ("t2f", "t1n", "t1c", "t2w", "seg")),
    ),
    "decathlon": _own("decathlon", "", "prostate_09", "images*/{0}.nii.gz", "labelsTr/{0}.nii.gz"),
    "ct": _own("ct", "--spacing median --validation 0", "liver_9", "*/{0}_0000.nii.gz", "*/{0}.nii.gz"),
    "table": _own(
        "table",
        "--label-map 5:1,9:2 --validation 0.5",
        "009",
        "{0}_dwi.nii",
        "{0}_mask.nii",
        table="/cases.csv",
        classes={5: 1, 9: 2},
    ),
    "pairs": _own("pairs", "--normalize none", "pair9", "{0}.hdr", "{0}_mask.hdr", table="/cases.csv"),
    "kits": _own(
        "kits",
        "--modalities imaging --truth segmentation --unlabelled test --normalize ct --clip -79,304",
        "case_00009",
        "{0}/imaging.nii.gz",
        "{0}/segmentation.nii.gz",
    ),
    "knees": _own("knees", "", "train_009_V00", "{0}.im", "{0}.seg"),
    # These records hold the voxels of the knees of the same names.
    "older-knees": Released(
        ("build sources/older-knees --out",),
        "sources/older-knees-later",
        "train_009_V00",
        ("knees*/{0}.im",),
        "knees*/{0}.seg",
    ),
    # Beside each record lie its `x` and `y`.
    "older-brains": _own("older-brains", "", "9", "{0}_x.npy", "{0}_y.npy"),
    "pictures": _own("pictures", "--image-crop 8", "9.png", "{0}", ""),
    "picture-list": _own("pictures", "--image-crop 8", "9.png", "{0}", "", table="/list.csv"),
}
_SECOND = {
    # R1 has padding, and slices in JPEG 2000 and in implicit VR. R2 is deflated. No class takes the couch.
    "rtstruct": _own(
        "rtstruct",
        "--classes 'liver,tumour=GTV*'",
        "R9_CT_c37b975c5b",
        "{patient}/ct",
        "{patient}/label.dcm",
        structures=("Liver", "GTV_1"),
    ),
    # Sagittal. S1 is one enhanced file in RLE, with its frames in reverse. S2 is MONOCHROME1, of 12 bits.
    "seg": _own(
        "seg", "", "S9_MR_80717c94a4", "{patient}/mr", "{patient}/label.dcm", structures=("edema", "tumour")
    ),
    "pet": _own(
        "pet",
        "--modalities CT,PT --align CT",
        "P9_2f13b895c6",
        "{patient}/ct",
        "{patient}/pt",
        "{patient}/label.dcm",
        structures=("GTV_1", "Liver"),
    ),
    # The rows of a CT and of a draft label are deleted, and `split` and `stage` are added. The PET gives no
    # weight, and the sentence that says so counts in the fingerprint.
    "index": _own(
        "index",
        "--pet raw --targets stage",
        "I9_PT_06d8588c78",
        "{patient}/pt",
        "{patient}/label.dcm",
        table="/series.csv",
        structures=("edema", "tumour"),
        targets={
            "I1_PT_8b26618ec5": {"stage": 1},
            "I2_PT_8bcf02f41d": {"stage": 0},
            "I9_PT_06d8588c78": {"stage": 1},
        },
    ),
    "nrrd": _own("nrrd", "", "n9", "{0}.nrrd", "{0}.seg.nrrd", structures=("edema", "tumour")),
    "metaimage": _own(
        "metaimage",
        "--ignore-label 9 --metadata sources/clinical.csv --targets grade,age --validation 0",
        "m9",
        "images/{0}.mhd",
        "labels/{0}.mha",
        later="--metadata sources/clinical.csv --targets grade,age",
        classes={9: IGNORED},
        targets={
            "m1": {"grade": 1, "age": 61.5},
            "m2": {"grade": 0, "age": math.nan},
            "m9": {"grade": 1, "age": 48},
        },
    ),
    "bids": _own(
        "bids",
        "--modalities T1w,FLAIR --truth edema,tumour --targets age",
        "sub-09",
        "{0}/anat/{0}_T1w.nii.gz",
        "{0}/anat/{0}_FLAIR.nii.gz",
        "derivatives/manual/{0}/anat/{0}_T1w_{structure}.nii.gz",
        structures=("edema", "tumour"),
        targets={"sub-01": {"age": 34}, "sub-02": {"age": 71}, "sub-09": {"age": 50}},
    ),
    "png": _own("png", "--normalize range", "g9", "images/{0}.png", "masks/{0}.png", classes={255: 1}),
}
RELEASED = _FIRST | _SECOND
PICTURES = [name for name, released in RELEASED.items() if not released.label]
LABELLED = [name for name in RELEASED if name not in PICTURES]
DICOM = [name for name, released in RELEASED.items() if released.label.endswith(".dcm")]
SCANS = [name for name in LABELLED if not (RELEASED[name].targets or RELEASED[name].ignores)]
"""Those whose cases are an image and a label, with neither targets nor weights."""


def words(command, out):
    return [*shlex.split(command), str(out)]


def appending(name):
    return f"build {RELEASED[name].later} --append --out"


def fitting(name):
    return f"build {RELEASED[name].later} --fit-from datasets/{name} --out"


def copy_sources(to):
    """A fingerprint counts each source's time, which git does not keep."""
    shutil.copytree(HERE / "sources", to)
    for file in to.rglob("*"):
        os.utime(file, ns=(MTIME_NS, MTIME_NS))


def move_paths(out, to):
    """Make a copy of a dataset name its sources as if it had been built in the folder `to`."""
    old, new = BUILT_IN.encode(), json.dumps(str(to))[1:-1].encode()
    for file in out.glob("data-*/cases.jsonl"):
        file.write_bytes(file.read_bytes().replace(old, new))
    for file in out.glob(".index/**/*.gz"):
        file.write_bytes(gzip.compress(gzip.decompress(file.read_bytes()).replace(old, new)))


def shard_hashes(out):
    """Each shard's SHA-256. A gzip is inflated first, as its own bytes depend on the processor."""
    manifest = json.loads(Path(out, "manifest.json").read_bytes())
    opener = gzip.open if manifest["compression"] == "gzip" else open
    hashes = {}
    for split in manifest["splits"].values():
        for shard in split["shards"]:
            with opener(Path(out, shard["path"]), "rb") as file:
                hashes[shard["path"]] = hashlib.file_digest(file, "sha256").hexdigest()
    return hashes


def one_hash(out):
    """Of the shards' names and bytes, without their folder, for sources whose times are not ours to set."""
    lines = sorted(f"{Path(path).name} {digest}" for path, digest in shard_hashes(out).items())
    return hashlib.sha256("\n".join(lines).encode()).hexdigest()


def golden():
    """What the releases wrote, by dataset and then by `built`, `appended` or `fitted`."""
    return json.loads((HERE / "golden.json").read_bytes())
