"""What the build benchmarks share: linked cases, timing whole commands, and Markdown tables."""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

# glibc's default maps and unmaps every large array, which alone can change a time severalfold.
ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": str(1 << 30), "MALLOC_TRIM_THRESHOLD_": str(1 << 30)}
VOXELBEAM = [sys.executable, "-m", "voxelbeam"]


@dataclass(frozen=True)
class Measurement:
    seconds: float
    peak_bytes: int
    """The process tree's largest PSS."""
    runs: tuple[float, ...] = ()
    """Each run's seconds, where `seconds` is the median of several."""


@dataclass(frozen=True)
class Command:
    words: Sequence[object]
    out: Path | None = None
    """Deleted after each run, outside the timing."""
    environment: Mapping[str, str] | None = None


def link_cases(data: Path, folder: Path, count: int) -> Path:
    """`count` BraTS cases in `folder`: links to the real ones under `data`, under more names."""
    cases = sorted(path.parent for path in data.resolve().rglob("*_flair.nii.gz"))
    if not cases:
        sys.exit(f"There are no BraTS 2018 cases in {data}.")
    for number in range(count):
        case, name = cases[number % len(cases)], f"case{number:05}"
        (folder / name).mkdir(parents=True)
        for file in case.glob(f"{case.name}_*.nii.gz"):
            (folder / name / file.name.replace(case.name, name)).symlink_to(file)
    return folder


def run(command: Command | Sequence[object], *, watched: bool = False, interval: float = 0.1) -> Measurement:
    """Memory is taken only if `watched`, every `interval` seconds. Each look costs about 10 ms."""
    command = command if isinstance(command, Command) else Command(command)
    words = [str(word) for word in command.words]
    environment = os.environ | ALLOCATOR | {"NO_GCE_CHECK": "true"} | dict(command.environment or {})
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # pip compiles what it installs, and uv does not.
    peak, done = 0, threading.Event()

    def watch(process: psutil.Process) -> None:
        nonlocal peak
        while not done.wait(interval):
            with suppress(psutil.Error):
                tree = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_full_info().pss for member in tree))

    with tempfile.TemporaryFile() as log:
        started = time.perf_counter()
        process = subprocess.Popen(words, env=environment, stdout=log, stderr=subprocess.STDOUT)
        if watched:
            threading.Thread(target=watch, args=[psutil.Process(process.pid)], daemon=True).start()
        status = process.wait()
        seconds = time.perf_counter() - started
        done.set()
        if status:
            log.seek(0)
            sys.exit(f"{' '.join(words)} failed:\n{log.read().decode(errors='replace')[-4000:]}")
    if command.out:
        shutil.rmtree(command.out, ignore_errors=True)
    os.sync()  # Or the next command would pay for this one's writes.
    return Measurement(seconds, peak)


def medians(commands: Mapping[str, Command | Sequence[object]], repeats: int) -> dict[str, Measurement]:
    """Each command's memory in a first run, which also warms up, and its median time over the next ones.

    Runs are interleaved, so that a slow minute hits all alike.
    """
    peaks = {name: run(command, watched=True).peak_bytes for name, command in commands.items()}
    times: dict[str, list[float]] = {name: [] for name in commands}
    for _ in range(repeats):
        for name, command in commands.items():
            times[name].append(run(command).seconds)
            print(f"{name}: {times[name][-1]:.2f} s", file=sys.stderr, flush=True)
    return {
        name: Measurement(statistics.median(times[name]), peaks[name], tuple(times[name]))
        for name in commands
    }


def with_range(values: Sequence[float], form: str = ",.1f", unit: str = "") -> str:
    """The median, and after it the least and the most."""
    median = f"{statistics.median(values):{form}}{unit}"
    return f"{median} ({min(values):{form}} to {max(values):{form}})" if len(values) > 1 else median


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)
