"""Builds beside nnU-Net, MONAI and TorchIO, on the same cases and two cores. Prints Markdown tables.

python -m venv PEERS && PEERS/bin/pip install -r benchmarks/peers/requirements.txt .
python -m benchmarks.compare PEERS/bin/python DATA
"""

import argparse
import statistics
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from benchmarks import tools
from benchmarks.ct import SLICES
from benchmarks.measure import Measurement, run, table, with_range
from benchmarks.tools import MONAI, NNUNET, OURS, TILES, TORCHIO, Cases

_MEMORY_INTERVAL = 0.5  # Seldom enough to watch the very runs that are timed.


@dataclass(frozen=True)
class Build:
    title: str
    cases: Callable[[argparse.Namespace], Cases]
    spacing: float | None = None
    without: tuple[str, ...] = ()


TABLES = {
    "brats": Build("BraTS cases", lambda options: tools.brains(options, 60)),
    "hippocampus": Build("hippocampus cases", tools.hippocampi),
    "resampled": Build(
        "BraTS cases at 1.5 mm", lambda options: tools.brains(options, 24), 1.5, (MONAI, TORCHIO)
    ),
    "ct": Build("CT cases", lambda options: tools.cts(options, 4, SLICES)),
    "ct-resampled": Build("CT cases at 1.5 mm", lambda options: tools.cts(options, 4, SLICES), 1.5),
}


def measure(options: argparse.Namespace, build: Build, out: Path) -> str:
    """Runs are interleaved, so that a slow minute hits all alike."""
    cases = build.cases(options)
    for file in cases.theirs.glob("*/*.nii.gz"):  # Or the first tool would fetch them for all the others.
        file.read_bytes()
    runs: dict[str, list[Measurement]] = {
        tool: [] for tool in (OURS, TILES, *options.peers) if tool not in build.without
    }
    for repeat in range(options.repeats):
        for tool in (tool for tool in runs if tool != NNUNET or not repeat):
            command = replace(tools.preparation(options.python, tool, cases, out, build.spacing), out=out)
            runs[tool].append(run(command, watched=True, interval=_MEMORY_INTERVAL))
            print(f"{tool}: {runs[tool][-1].seconds:.2f} s", file=sys.stderr, flush=True)
    seconds = {tool: [one.seconds for one in own] for tool, own in runs.items()}
    rows = (
        [
            tool,
            with_range(seconds[tool], unit=" s"),
            f"{statistics.median(seconds[tool]) / statistics.median(seconds[OURS]):.1f}",
            f"{max(one.peak_bytes for one in own) / 1e6:,.0f} MB",
        ]
        for tool, own in runs.items()
    )
    return table([f"{cases.count} {build.title}", "whole command", "× voxelbeam's", "peak PSS"], rows)


def main() -> None:
    parser = tools.argument_parser(__doc__, list(TABLES))
    parser.add_argument("--repeats", type=int, default=3, help="of all but nnU-Net, which is timed once")
    parser.add_argument("--work", help="where to write: 60 cases take 4 GB (default: the temporary folder)")
    options = parser.parse_args()
    tools.use_two_cores()
    with tempfile.TemporaryDirectory(dir=options.work) as work:
        options.cache = (options.cache or Path(work)).resolve()
        # So that no timed run is the first to read its libraries from the disk.
        run([sys.executable, "-c", "import voxelbeam.pipelines, apache_beam"])
        if options.peers:
            run(
                [
                    options.python,
                    "-c",
                    "import monai, torchio, nnunetv2.experiment_planning.plan_and_preprocess_api",
                ]
            )
        for name in options.only:
            print(f"{measure(options, TABLES[name], Path(work, 'out').resolve())}\n", flush=True)


if __name__ == "__main__":
    main()
