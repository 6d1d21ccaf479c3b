"""How a build's time and memory grow with the number of cases, on cases too small for their voxels to matter.

python -m benchmarks.scale CACHE [--cases 2000 20000 200000] [--compared 20000]
"""

import argparse
import json
import statistics
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import nibabel
import numpy as np

from benchmarks.measure import VOXELBEAM, Command, run, table, with_range

_SHAPE = (8, 8, 8)
_MEMORY_INTERVAL = 0.5  # Seldom enough to watch the very runs that are timed.


def tiny_cases(cache: Path, count: int) -> Path:
    """An nnU-Net folder of distinct labelled cases, which is made once."""
    folder = cache / f"tiny-{count}"
    if (folder / "dataset.json").exists():
        return folder
    random = np.random.default_rng(0)
    for name, suffix, values in (("imagesTr", "_0000", 200), ("labelsTr", "", 3)):
        (folder / name).mkdir(parents=True, exist_ok=True)
        empty = np.zeros(_SHAPE, np.int16)
        header = nibabel.Nifti1Image(empty, np.diag([-1.0, -1, 1, 1])).to_bytes()[: -empty.nbytes]
        for number in range(count):
            voxels = random.integers(0, values, _SHAPE, np.int16)
            (folder / name / f"case{number:06}{suffix}.nii").write_bytes(header + voxels.tobytes())
    description = {"channel_names": {"0": "T1"}, "labels": {"background": 0, "one": 1, "two": 2}}
    (folder / "dataset.json").write_text(json.dumps(description))
    return folder


def build(cache: Path, count: int, workers: int, name: str = "tiny-out") -> Command:
    out = cache / name
    return Command([*VOXELBEAM, "build", tiny_cases(cache, count), "--out", out, "--workers", workers], out)


def growth(cache: Path, counts: Sequence[int]) -> str:
    results = [run(build(cache, count, 2), watched=True, interval=_MEMORY_INTERVAL) for count in counts]
    rows = []
    for index, (count, result) in enumerate(zip(counts, results, strict=True)):
        further = ["", ""]
        if index:
            added, before = count - counts[index - 1], results[index - 1]
            further = [
                f"{1e3 * (result.seconds - before.seconds) / added:.2f} ms",
                f"{(result.peak_bytes - before.peak_bytes) / added / 1e3:.1f} KB",
            ]
        rows.append([f"{count:,}", f"{result.seconds:.1f} s", f"{result.peak_bytes / 1e6:,.0f} MB", *further])
    return table(["cases", "time", "peak", "time for a further case", "peak for a further case"], rows)


def two_against_one(cache: Path, count: int, repeats: int) -> str:
    """Two builds that share nothing show the most that the machine's second core can give."""
    ways = {
        "one worker": [build(cache, count, 1)],
        "two workers": [build(cache, count, 2)],
        "two builds of half the cases, at once": [build(cache, count // 2, 1, f"tiny-out{n}") for n in "12"],
    }
    seconds: dict[str, list[float]] = {name: [] for name in ways}
    with ThreadPoolExecutor() as pool:
        for _ in range(repeats):
            for name, commands in ways.items():
                seconds[name].append(max(result.seconds for result in pool.map(run, commands)))
    one = statistics.median(seconds["one worker"])
    rows = (
        [name, with_range(own, unit=" s"), f"{one / statistics.median(own):.2f}"]
        for name, own in seconds.items()
    )
    return table([f"{count:,} cases", "time", "times as fast as one worker"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cache", type=Path, help="a folder for the generated cases")
    parser.add_argument("--cases", type=int, nargs="*", default=[2000, 20_000])
    parser.add_argument("--compared", type=int, default=20_000, help="cases for two workers against one")
    parser.add_argument("--repeats", type=int, default=3, help="of that comparison; 0 leaves it out")
    options = parser.parse_args()
    if options.cases:
        print(f"{growth(options.cache, options.cases)}\n", flush=True)
    if options.repeats:
        print(two_against_one(options.cache, options.compared, options.repeats))


if __name__ == "__main__":
    main()
