"""Patches of 128³ beside nnU-Net, MONAI and TorchIO, on two cores. Prints Markdown tables. It needs Linux.

python -m venv PEERS && PEERS/bin/pip install -r benchmarks/peers/requirements.txt .
python -m benchmarks.patches PEERS/bin/python DATA --cache CACHE

Each tool reads what it prepared itself, from the page cache. Runs are interleaved, and each has new processes.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from benchmarks import tools
from benchmarks.ct import LONG_SLICES, SLICES
from benchmarks.feeding import ALLOCATORS
from benchmarks.measure import run, table, with_range
from benchmarks.peers.common import WORKERS
from benchmarks.peers.timing import ANSWER, Request, Timing
from benchmarks.tools import MONAI, NNUNET, OURS, PEERS, TORCHIO, Cases

TENSORFLOW, NUMPY = "with_voxelbeam", "with_open"


@dataclass(frozen=True)
class Row:
    title: str
    tool: str
    """Whose files it reads."""
    script: str
    loader: str = "workers"
    copies: int = 1
    each: int | None = None
    warm_up: int | None = None


@dataclass(frozen=True)
class Table:
    title: str
    cases: Callable[[argparse.Namespace], Cases]
    rows: Sequence[Row]
    """The others are compared with the first."""
    augment: str = ""
    each: int = 1
    warm_up: int = 8
    patience: float = 1
    """Times `--seconds`, for loaders that are slow or uneven."""
    of_memory: bool = False


_TRAIN_INPUT = Row("`train_input`", OURS, TENSORFLOW)
_NNUNET, _MONAI, _TORCHIO = (Row(tool, tool, PEERS[tool]) for tool in (NNUNET, MONAI, TORCHIO))
_CT = Table(
    "CT",
    lambda options: tools.cts(options, 4, SLICES),
    [
        _TRAIN_INPUT,
        Row("NumPy on memory maps, in two processes", OURS, NUMPY, "mapped", WORKERS),
        Row(
            "The same, cast to bfloat16 and int32 as `train_input` gives",
            OURS,
            NUMPY,
            "mapped_and_cast",
            WORKERS,
        ),
        Row("nnU-Net's reading of its files, in two processes", NNUNET, PEERS[NNUNET], "alone", WORKERS),
        Row("`dataset.patches`, in two processes", OURS, NUMPY, "alone", WORKERS),
    ],
)
_BRATS = Table(
    "BraTS, with flip and intensity",
    lambda options: tools.brains(options, 12),
    [_TRAIN_INPUT, _TORCHIO, _MONAI, _NNUNET],
    augment="flip and intensity",
    warm_up=24,
)
TABLES = {
    "ct": _CT,
    "pytorch": replace(
        _CT,
        title="CT, from two threads or workers to PyTorch",
        rows=[
            Row("`patches.batches`, uint8 labels", OURS, NUMPY, "threads_and_byte_labels"),
            Row("`patches.batches`, int64 labels (the default)", OURS, NUMPY, "threads"),
            Row("`patches` in a `DataLoader`, uint8 labels", OURS, NUMPY, "byte_labels"),
            Row("`patches` in a `DataLoader`, int64 labels", OURS, NUMPY),
            Row("TorchIO, int64 labels", TORCHIO, PEERS[TORCHIO], "long_labels"),
            replace(_TORCHIO, title="TorchIO, uint8 labels"),
            replace(_MONAI, title="MONAI, uint8 labels"),
            Row("MONAI, uint8 labels, all cases in memory", MONAI, PEERS[MONAI], "in_memory"),
            Row("The same, in MONAI's `ThreadDataLoader`", MONAI, PEERS[MONAI], "threads"),
            replace(_NNUNET, title="nnU-Net, int16 labels"),
        ],
    ),
    "nnunet": replace(
        _CT,
        title="CT, with nnU-Net's augmentation",
        rows=[replace(_TRAIN_INPUT, warm_up=40), _NNUNET],  # Until XLA has compiled each augmentation.
        augment="nnunet",
        warm_up=2,
        patience=5,
    ),
    "brats": _BRATS,
    "brats-8": replace(
        _BRATS, title=f"{_BRATS.title}, 8 a volume", rows=[_TRAIN_INPUT, _TORCHIO, _MONAI], each=8, warm_up=96
    ),
    "memory": Table(
        "One CT of 1,000 slices",
        lambda options: tools.cts(options, 1, LONG_SLICES),
        [_TRAIN_INPUT, Row("`train_input`, 256 a record, with full buffers", OURS, TENSORFLOW, each=256)],
        patience=0.5,
        of_memory=True,
    ),
}


class Timers(ExitStack):
    """A waiting process for each script, which has imported its tool."""

    def __init__(self, options: argparse.Namespace) -> None:
        super().__init__()
        self._options = options
        self._processes: dict[str, subprocess.Popen[str]] = {}

    def time(self, script: str, request: Request) -> Timing:
        if script not in self._processes:
            self._processes[script] = self.enter_context(self._start(script))
        process = self._processes[script]
        print(json.dumps(asdict(request)), file=process.stdin, flush=True)
        said = []
        for line in process.stdout:
            if line.startswith(ANSWER):
                return Timing(**json.loads(line.removeprefix(ANSWER)))
            said.append(line)
        sys.exit(f"{script} failed:\n{''.join(said[-40:])}")

    def _start(self, script: str) -> subprocess.Popen[str]:
        python, threads = (
            (sys.executable, {}) if script == TENSORFLOW else (self._options.python, tools.ONE_THREAD)
        )
        environment = os.environ | threads | {"GLIBC_TUNABLES": ALLOCATORS[self._options.allocator]}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return subprocess.Popen(
            [python, "-m", f"benchmarks.peers.{script}"], env=environment, text=True, **pipes
        )


def prepared(options: argparse.Namespace, tool: str, cases: Cases) -> Path:
    """What `tool` makes of the cases. It is made only if the cache lacks it."""
    name = cases.theirs.relative_to(options.cache).parts[0]
    out = options.cache / "prepared" / f"{name}-{tool}"
    if not (done := out.with_name(f"{out.name}.done")).exists():
        print(f"Preparing {out}", file=sys.stderr, flush=True)
        shutil.rmtree(out, ignore_errors=True)
        out.parent.mkdir(exist_ok=True)
        command = tools.preparation(options.python, tool, cases, out)
        run(replace(command, words=[*command.words, *(["--for-patches"] if tool == NNUNET else [])]))
        done.touch()
    return out


def measure(options: argparse.Namespace, timers: Timers, wanted: Table) -> str:
    cases = wanted.cases(options)
    rows = [row for row in wanted.rows if row.tool not in PEERS or row.tool in options.peers]
    folders = {row.tool: prepared(options, row.tool, cases) for row in rows}
    if not options.runs:
        return f"{wanted.title}: prepared."
    for folder in folders.values():
        _fill_page_cache(folder)
    timings: dict[Row, list[Timing]] = {row: [] for row in rows}
    for _ in range(options.runs):
        for row in rows:
            each = row.each or wanted.each
            request = Request(
                loader=row.loader,
                source=str(cases.theirs),
                prepared=str(folders[row.tool]),
                augment=wanted.augment,
                each=each,
                warm_up=row.warm_up or wanted.warm_up,
                epoch=cases.count * each if row.script == TENSORFLOW else 1,
                seconds=options.seconds * wanted.patience,
                copies=row.copies,
                pause=options.seconds if wanted.of_memory and row.each else 0,
            )
            timings[row].append(timers.time(row.script, request))
            print(f"{row.title}: {timings[row][-1]}", file=sys.stderr, flush=True)
    return _memory_table(wanted, timings) if wanted.of_memory else _speed_table(wanted, timings)


def _fill_page_cache(folder: Path) -> None:
    for file in filter(Path.is_file, folder.rglob("*")):
        with file.open("rb") as stream:
            while stream.read(1 << 20):
                pass


def _speed_table(wanted: Table, timings: dict[Row, list[Timing]]) -> str:
    rates = {row: [timing.per_second for timing in own] for row, own in timings.items()}
    first = statistics.median(rates[wanted.rows[0]])
    rows = (
        [
            row.title,
            with_range(rates[row]),
            with_range([timing.per_core_second for timing in own]),
            f"{first / statistics.median(rates[row]):.2f}×",
        ]
        for row, own in timings.items()
    )
    return table([wanted.title, "patches a second", "a core-second", "the first row's lead"], rows)


def _memory_table(wanted: Table, timings: dict[Row, list[Timing]]) -> str:
    rows = (
        [row.title, with_range([timing.added_bytes / 1e6 for timing in own], ",.0f", " MB")]
        for row, own in timings.items()
    )
    return table(
        [wanted.title, "added memory that is not the page cache (`shuffle_bytes` is 1,074 MB)"], rows
    )


def main() -> None:
    parser = tools.argument_parser(__doc__, list(TABLES))
    parser.add_argument("--runs", type=int, default=5, help="of each row; 0 only fills the cache, with 10 GB")
    parser.add_argument("--seconds", type=float, default=2, help="how long a run is timed for")
    parser.add_argument(
        "--allocator", choices=ALLOCATORS, default="tuned", help="glibc's settings, for every tool"
    )
    options = parser.parse_args()
    tools.use_two_cores()
    with tempfile.TemporaryDirectory() as scratch, Timers(options) as timers:
        options.cache = (options.cache or Path(scratch)).resolve()
        for name in options.only:
            print(f"{measure(options, timers, TABLES[name])}\n", flush=True)


if __name__ == "__main__":
    main()
