"""voxelbeam and its peers, and the cases that they are compared on."""

import argparse
import json
import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.ct import ct_cases
from benchmarks.measure import VOXELBEAM, Command, link_cases
from benchmarks.peers.common import WORKERS

OURS, NNUNET, MONAI, TORCHIO = "voxelbeam", "nnU-Net", "MONAI", "TorchIO"
TILES = "voxelbeam-tiles"
PEERS = {TORCHIO: "with_torchio", MONAI: "with_monai", NNUNET: "with_nnunet"}
MODALITIES = ("flair", "t1", "t1ce", "t2")
# Two workers fill two cores. Threads within each would only get in one another's way.
ONE_THREAD = dict.fromkeys(
    ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS"], "1"
)


@dataclass(frozen=True)
class Cases:
    """The same files, as voxelbeam takes them and in nnU-Net's form, which all the peers read."""

    ours: Path
    theirs: Path
    count: int
    normalize: str = "global"


def argument_parser(description: str | None, tables: Sequence[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("python", help="the Python of the peers' environment")
    parser.add_argument(
        "data", type=Path, help="the folder that holds brats2018/, clinical/, ct/ and Task04_Hippocampus/"
    )
    parser.add_argument(
        "--cache", type=Path, help="where inputs are kept between runs (default: they are not)"
    )
    parser.add_argument(
        "--only", nargs="+", choices=tables, default=list(tables), help="the tables to measure"
    )
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    parser.add_argument("--cases", type=int, help="at most this many in each table")
    parser.add_argument("--ct-side", type=int, default=512, help="a smaller CT, to try the benchmark out")
    return parser


def use_two_cores() -> None:
    if hasattr(os, "sched_setaffinity"):  # Children inherit it.
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:WORKERS])


def preparation(python: str, tool: str, cases: Cases, out: Path, spacing: float | None = None) -> Command:
    """The command by which a tool turns the cases into what it trains from. It leaves `out` in place."""
    if tool in (OURS, TILES):
        flags = ["--validation", 0, "--normalize", cases.normalize, "--workers", WORKERS]
        flags += ["--records", "tiles"] if tool == TILES else []
        flags += ["--spacing", f"{spacing},{spacing},{spacing}"] if spacing else []
        return Command([*VOXELBEAM, "build", cases.ours, "--out", out, *flags])
    words = [python, "-m", f"benchmarks.peers.{PEERS[tool]}", cases.theirs, out]
    return Command([*words, *(["--spacing", spacing] if spacing else [])], environment=ONE_THREAD)


def brains(options: argparse.Namespace, count: int) -> Cases:
    count = min(count, options.cases or count)
    folder = options.cache / f"brats-{count}"
    if not folder.exists():
        link_cases(options.data / "brats2018", folder / "scans", count)
        files = [
            [case / f"{case.name}_{role}.nii.gz" for role in (*MODALITIES, "seg")]
            for case in sorted((folder / "scans").iterdir())
        ]
        as_nnunet(folder / "linked", files, MODALITIES, classes=5)
    return Cases(folder / "scans", folder / "linked", count)


def hippocampi(options: argparse.Namespace) -> Cases:
    """The labelled cases alone, as nnU-Net prepares no others."""
    task = options.data / "Task04_Hippocampus"
    labels = sorted(task.glob("labelsTr/hippocampus_*"))[: options.cases]
    if not labels:
        sys.exit(f"There are no cases in {task}.")
    folder = options.cache / f"hippocampus-{len(labels)}"
    if not folder.exists():
        as_nnunet(folder, [(task / "imagesTr" / label.name, label) for label in labels], ["MRI"], classes=3)
    return Cases(folder, folder, len(labels))


def cts(options: argparse.Namespace, count: int, slices: int, stacked: bool = False) -> Cases:
    count = min(count, options.cases or count)
    folder = ct_cases(options.data, options.cache, count, slices, options.ct_side, stacked)
    return Cases(folder, folder, count, normalize="ct")


def as_nnunet(folder: Path, cases: Sequence[Sequence[Path]], channels: Sequence[str], classes: int) -> Path:
    """Links to each case's channels and, last, its label."""
    for name in ("imagesTr", "labelsTr"):
        (folder / name).mkdir(parents=True)
    for number, (*images, label) in enumerate(cases):
        (folder / f"labelsTr/case{number:05}.nii.gz").symlink_to(label.resolve())
        for channel, image in enumerate(images):
            (folder / f"imagesTr/case{number:05}_{channel:04}.nii.gz").symlink_to(image.resolve())
    description = {
        "channel_names": dict(enumerate(channels)),
        "labels": {"background": 0} | {f"class {index}": index for index in range(1, classes)},
        "numTraining": len(cases),
        "file_ending": ".nii.gz",
    }
    (folder / "dataset.json").write_text(json.dumps(description))
    return folder
