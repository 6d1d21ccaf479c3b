"""The datasets that release 0.1.0 (commit 01d8db0) stored, and the commands that made them.

Never build `datasets/`, `sources/` or `golden.json` again: they stand for what users have on their disks. The
commands ran in this order, in a folder /data/released that held `sources/`, with every file's time at `MTIME_NS`.
The sources are random numbers. The CT's spacings differ by factors of two, so that its resampling is exact in
float32 on any processor.
"""

import gzip
import hashlib
import json
import os
import shlex
import shutil
from dataclasses import dataclass, field
from pathlib import Path

HERE = Path(__file__).parent
MTIME_NS = 1_700_000_000 * 10**9


@dataclass(frozen=True)
class Released:
    commands: tuple[str, ...]
    """Each ends with the flag that takes the dataset's folder."""
    later: str
    """The source of one more case, called `new_case`, to append or to fit."""
    new_case: str
    images: tuple[str, ...]
    """Patterns under `sources/` that find a case's voxels, channel by channel, with `{0}` for its name."""
    label: str = ""
    classes: dict[int, int] = field(default_factory=dict)
    """Source value to class, where they differ."""


def _brats(*commands, modalities=("flair", "t1", "t1ce", "t2")):
    images = tuple(f"brats*/*/{{0}}_{name}.nii.gz" for name in modalities)
    return Released(commands, "sources/brats-later", "case9", images, "brats*/*/{0}_seg.nii.gz", {4: 3})


def _own(source, options, new_case, *files, table="", **more):
    command = f"build sources/{source}{table} {options} --out"
    *images, label = (file and f"{source}*/{file}" for file in files)
    return Released((command,), f"sources/{source}-later{table}", new_case, tuple(images), label, **more)


RELEASED = {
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
PICTURES = [name for name, released in RELEASED.items() if not released.label]
SCANS = [name for name in RELEASED if name not in PICTURES]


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
    """What the release wrote, by dataset and then by `built`, `appended` or `fitted`."""
    return json.loads((HERE / "golden.json").read_bytes())
