"""One large CT through the `Preprocessor` and back, beside MONAI and nnU-Net. Prints Markdown tables.

    python -m benchmarks.one_scan PEERS/bin/python DATA --cache CACHE

Each tool runs in a process that stays, as in a service, and has both cores. Its first call is not timed.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

import nibabel
import numpy as np
import psutil

import voxelbeam
from benchmarks import tools
from benchmarks.ct import SIDE, SLICES, ct_cases
from benchmarks.dicom import dicom_tree
from benchmarks.measure import ALLOCATOR, VOXELBEAM, run, table, with_range
from benchmarks.peers.timing import ANSWER
from benchmarks.tools import MONAI, NNUNET, OURS

_START = """
import sys, time
started = time.perf_counter()
import voxelbeam
preprocessor = voxelbeam.Preprocessor(sys.argv[1])
made = time.perf_counter()
preprocessor(sys.argv[2])
print(made - started, time.perf_counter() - made)
"""
_CALLS = 1000


def beside_the_peers(options: argparse.Namespace, dataset: Path, name: str, path: Path) -> str:
    """nnU-Net's inverse takes probabilities alone, and is timed once."""
    peers = [tool for tool in (MONAI, NNUNET) if tool in options.peers]
    seconds = defaultdict(list)
    with ExitStack() as stack:
        servers = {}
        for tool in (OURS, *peers):
            python = sys.executable if tool == OURS else options.python
            words = [python, "-m", "benchmarks.peers.one_scan", tool, dataset, path]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
            servers[tool] = stack.enter_context(subprocess.Popen(words, env=os.environ | ALLOCATOR, **pipes))

        def ask(tool: str, kind: str) -> tuple[float, float]:
            print(kind, file=servers[tool].stdin)
            line = next(line for line in servers[tool].stdout if line.startswith(ANSWER))
            answer = json.loads(line.removeprefix(ANSWER))
            assert answer["sides"] == [SLICES, SIDE, SIDE], answer
            print(tool, kind, answer, file=sys.stderr, flush=True)
            return answer["there"], answer["back"]

        for tool in servers.keys() - {NNUNET}:
            ask(tool, "classes")
        for repeat in range(options.repeats):
            for kind in ("classes", "probabilities"):
                for tool in servers:
                    if tool != NNUNET or (kind, repeat) == ("probabilities", 0):
                        seconds[kind, tool].append(ask(tool, kind))
    wholes = {key: [there + back for there, back in runs] for key, runs in seconds.items()}
    rows = (
        [
            f"{tool}, from {kind}",
            *(with_range(part, ",.2f", " s") for part in (*zip(*runs, strict=True), wholes[kind, tool])),
            f"{statistics.median(wholes[kind, tool]) / statistics.median(wholes[kind, OURS]):.1f}",
        ]
        for (kind, tool), runs in seconds.items()
    )
    return table([name, "to the array", "back to the label", "both", "× voxelbeam's"], rows)


def starting(options: argparse.Namespace, dataset: Path, path: Path) -> str:
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    words = [sys.executable, "-c", _START, dataset, path]
    runs = [subprocess.check_output(words, env=environment).split() for _ in range(options.repeats + 1)][1:]
    cells = [with_range([float(one) for one in column], ".2f", " s") for column in zip(*runs, strict=True)]
    return table(["the import and the constructor", "the first call, with its own imports"], [cells])


def many_calls(dataset: Path, work: Path) -> str:
    """Each scan has another shape and another place, so that no cache can serve it."""
    preprocessor, random, sizes = voxelbeam.Preprocessor(dataset), np.random.default_rng(0), {}
    for call in range(1, 3 * _CALLS + 1):
        affine = np.diag([*random.uniform(0.7, 2, 3), 1]) + np.outer(
            [*random.normal(0, 99, 3), 0], np.eye(4)[3]
        )
        voxels = random.integers(-1000, 1000, random.integers(40, 64, 3), np.int16)
        nibabel.save(nibabel.Nifti1Image(voxels, affine), work / "scan.nii")
        scan = preprocessor(work / "scan.nii")
        scan.restore(scan.image[..., 0] > 0)
        if call == _CALLS // 10 or call % _CALLS == 0:
            sizes[f"after {call:,} calls"] = f"{psutil.Process().memory_info().rss / 1e6:.1f} MB"
    return table(list(sizes), [sizes.values()])


def main() -> None:
    parser = tools.argument_parser(__doc__, ["nifti", "dicom", "start", "memory"])
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    tools.use_two_cores()
    with tempfile.TemporaryDirectory() as folder:
        work, cache = Path(folder), options.cache or Path(folder)
        cases, dataset = ct_cases(options.data, cache, 1), work / "dataset"
        nifti = cases / "imagesTr/case00000_0000.nii.gz"
        run([*VOXELBEAM, "build", cases, "--out", dataset, "--spacing", "1.5,1.5,1.5", "--records", "tiles"])
        run([*VOXELBEAM, "export", dataset, "--to", work / "raw/Dataset001_Cases"])
        series = dicom_tree(options.data, cache, "plain", 1, SLICES) / "patient000"
        tables = {
            "nifti": lambda: beside_the_peers(options, dataset, "NIfTI", nifti),
            "dicom": lambda: beside_the_peers(options, dataset, "DICOM", series),
            "start": lambda: starting(options, dataset, nifti),
            "memory": lambda: many_calls(dataset, work),
        }
        for name in options.only:
            print(f"{tables[name]()}\n", flush=True)


if __name__ == "__main__":
    main()
