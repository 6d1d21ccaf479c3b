"""The build beside its floor and beside plain scripts, as Markdown tables.

python -m benchmarks.build DATA --cache CACHE --only ct ct-spacing --cts 2 6
"""

import argparse
import shutil
import sys
import tempfile
from argparse import Namespace
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks import sources
from benchmarks.ct import LONG_SLICES, SIDE, SLICES, ct_cases
from benchmarks.dicom import dicom_tree
from benchmarks.gil import gil_share
from benchmarks.measure import VOXELBEAM, Command, Measurement, medians, run, table
from voxelbeam import Manifest

BASELINES = Path(__file__).parent / "baselines"
WORKERS = 2
SPACING = 1.5
RESAMPLING = ("--spacing", f"{SPACING},{SPACING},{SPACING}")


def ours(source: Path, out: Path, *flags: object, workers: int = WORKERS) -> Command:
    return Command([*VOXELBEAM, "build", source, "--out", out, "--workers", workers, *flags], out)


def baseline(script: str, source: Path, out: Path, *more: object) -> Command:
    return Command([sys.executable, BASELINES / script, source, out, *more], out)


def bytes_a_case(source: Path, out: Path) -> int:
    """The mean size of what a build stores for a case, which the floor writes too."""
    run(ours(source, out).words)
    splits = Manifest.load(out).splits.values()
    shutil.rmtree(out)
    return sum(shard.bytes for split in splits for shard in split.shards) // sum(
        split.cases for split in splits
    )


def growth(commands: dict[str, dict[int, Command]], repeats: int, reference: str) -> str:
    """Each command at two sizes, and from their difference the cost of a further case."""
    measured: dict[str, Measurement] = {}
    for pick in (min, max):  # Apart, since a large run pushes the programs themselves out of the page cache.
        measured |= medians({f"{name}, {pick(by)}": by[pick(by)] for name, by in commands.items()}, repeats)

    def further(name: str) -> float:
        few, many = commands[name]
        return (measured[f"{name}, {many}"].seconds - measured[f"{name}, {few}"].seconds) / (many - few)

    def cell(count: int, one: Measurement) -> str:
        return f"{count:,}: {one.seconds:.1f} s, {one.peak_bytes / 1e6:,.0f} MB"

    rows = [
        [
            name,
            *(cell(count, measured[f"{name}, {count}"]) for count in sized),
            f"{further(name) * 1000:.4g} ms",
            f"{further(name) / further(reference):.2f}",
        ]
        for name, sized in commands.items()
    ]
    return table(["", "few cases", "many cases", "each further case", f"against {reference}"], rows)


def brats(options: Namespace, out: Path) -> str:
    def brains(count: int) -> Path:
        return sources.brains(options.data, options.cache, count)

    size = bytes_a_case(brains(6), out)
    commands = {
        "floor": {n: baseline("floor.py", brains(n), out, size, WORKERS) for n in options.brains},
        "voxelbeam": {n: ours(brains(n), out) for n in options.brains},
    }
    if not options.brief:
        commands["voxelbeam, one worker"] = {n: ours(brains(n), out, workers=1) for n in options.brains}
        commands["plain script"] = {n: baseline("plain_brats.py", brains(n), out) for n in (6, 24)}
    return growth(commands, options.repeats, "floor")


def ct(options: Namespace, out: Path) -> str:
    cases = {count: ct_cases(options.data, options.cache, count, options.slices) for count in options.cts}
    size = bytes_a_case(cases[min(cases)], out)
    commands = {
        "floor": {n: baseline("floor.py", source, out, size, WORKERS) for n, source in cases.items()},
        "voxelbeam": {n: ours(source, out) for n, source in cases.items()},
    }
    return growth(commands, options.repeats, "floor")


def ct_spacing(options: Namespace, out: Path) -> str:
    cases = {count: ct_cases(options.data, options.cache, count, options.slices) for count in options.cts}
    commands = {
        "SimpleITK script": {n: baseline("simpleitk_ct.py", cases[n], out, SPACING, WORKERS) for n in cases},
        "voxelbeam": {n: ours(source, out, *RESAMPLING) for n, source in cases.items()},
    }
    return growth(commands, options.repeats, "SimpleITK script")


def ct_memory(options: Namespace, out: Path) -> str:
    rows = []
    for slices, count, workers in (
        (options.slices, 4, 2),
        (options.slices, 2, 1),
        (options.long_slices, 1, 1),
    ):
        source, scan_bytes = ct_cases(options.data, options.cache, count, slices), 2 * slices * SIDE**2
        for spacing, flags in (("kept", ()), (f"{SPACING} mm", RESAMPLING))[: 1 if options.brief else 2]:
            peak = run(ours(source, out, *flags, workers=workers), watched=True).peak_bytes
            scan = f"{slices:,}×{SIDE}×{SIDE}, {scan_bytes / 1e6:.0f} MB"
            rows.append([scan, spacing, workers, f"{peak / 1e6:,.0f} MB", f"{peak / scan_bytes:.2f}"])
    return table(["scan", "spacing", "workers", "peak", "times the scan"], rows)


def gil(options: Namespace, out: Path) -> str:
    rows = []
    for name, source, *flags in _kinds_of_source(options):
        share, samples = gil_share(ours(source, out, *flags, workers=1))
        rows.append([name, f"{share:.1%}", f"{1 / max(share, 1 / samples):.1f}", f"{samples:,}"])
        print(*rows[-1], file=sys.stderr, flush=True)
    return table(["source", "holds the GIL", "cores that threads can fill", "samples"], rows)


def _kinds_of_source(options: Namespace) -> Iterator[tuple]:
    data, cache, slices = options.data, options.cache, options.slices
    yield "BraTS, NIfTI", sources.brains(data, cache, 6)
    yield "CT, NIfTI", ct_cases(data, cache, 1, slices)
    yield f"CT, NIfTI, at {SPACING} mm", ct_cases(data, cache, 1, slices), *RESAMPLING
    yield "CT, NRRD", sources.converted_ct(data, cache, "nrrd", slices), "--modalities", "CT"
    yield "CT, MetaImage", sources.converted_ct(data, cache, "mha", slices), "--modalities", "CT"
    yield "CT, DICOM", dicom_tree(data, cache, "plain", 2, slices), "--truth", "none", "--normalize", "none"
    yield "Knees, HDF5", sources.knees(cache, 2)
    yield "PNG of 2,048² with masks", sources.radiographs(data, cache, 8)
    yield "Photographs", sources.photos(data, cache, 12)


def knees(options: Namespace, out: Path) -> str:
    cases = {count: sources.knees(options.cache, count) for count in options.knees}
    commands = {
        "voxelbeam": {n: ours(source, out) for n, source in cases.items()},
        "plain script": {n: baseline("plain_knees.py", source, out) for n, source in cases.items()},
    }
    return growth(commands, options.repeats, "voxelbeam")


def report(options: Namespace, out: Path) -> str:
    brains, many = out / "brains", out / "many"
    run(ours(options.data / "brats2018", brains).words)
    run(ours(sources.tiny_cases(options.cache, options.tiny), many, "--modalities", "t1").words)
    datasets = {"6 BraTS cases": brains, f"{options.tiny:,} tiny cases": many}
    measured = medians(
        {name: [*VOXELBEAM, "report", path] for name, path in datasets.items()}, options.repeats
    )
    rows = (
        [name, f"{measured[name].seconds:.1f} s", f"{(path / 'report.html').stat().st_size / 1e6:.1f} MB"]
        for name, path in datasets.items()
    )
    return table(["", "time", "page"], rows)


def start(options: Namespace, out: Path) -> str:
    run(ours(options.data / "brats2018", out).words)
    commands = {
        "python -c pass": [sys.executable, "-c", "pass"],
        "voxelbeam --help": [*VOXELBEAM, "--help"],
        "voxelbeam info": [*VOXELBEAM, "info", out],
    }
    measured = medians(commands, 3 * options.repeats)
    return table(["", "time"], ([name, f"{one.seconds:.2f} s"] for name, one in measured.items()))


TABLES: dict[str, Callable[[Namespace, Path], str]] = {
    make.__name__.replace("_", "-"): make
    for make in (brats, ct, ct_spacing, ct_memory, gil, knees, report, start)
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path, help="the folder that holds brats2018/, ct/ and photos/")
    parser.add_argument("--only", nargs="+", choices=TABLES, default=list(TABLES), help="the tables to make")
    parser.add_argument("--cache", type=Path, help="where the sources are kept for the next run")
    parser.add_argument("--work", help="where to write: 120 brains take 8 GB (default: the temporary folder)")
    parser.add_argument("--repeats", type=int, default=3, help="timed runs of each command")
    parser.add_argument(
        "--brief", action="store_true", help="leave out the rows of brats and ct-memory that matter least"
    )
    for name, counts in (("brains", [24, 120]), ("cts", [2, 8]), ("knees", [2, 12])):
        parser.add_argument(f"--{name}", type=int, nargs=2, default=counts, metavar=("FEW", "MANY"))
    parser.add_argument("--slices", type=int, default=SLICES, help="of a CT")
    parser.add_argument("--long-slices", type=int, default=LONG_SLICES, help="of the long CT in ct-memory")
    parser.add_argument("--tiny", type=int, default=10_000, help="cases in the large report")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.work) as work:
        options.cache = (options.cache or Path(work, "cache")).resolve()
        for name in options.only:
            print(f"### {name}\n\n{TABLES[name](options, Path(work, name))}\n", flush=True)


if __name__ == "__main__":
    main()
