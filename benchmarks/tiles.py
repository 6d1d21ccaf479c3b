"""Tiles beside plain records and the peers: from a bucket, in size, to build and to decode. Prints Markdown tables.

python -m venv PEERS && PEERS/bin/pip install -r benchmarks/peers/requirements.txt .
python -m benchmarks.tiles PEERS/bin/python DATA --cache CACHE

The bucket is on loopback, and answers each request after 20 ms. It shares the two cores with its reader.
"""

import os
import statistics
import sys
import tempfile
import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from unittest import mock

from benchmarks import patches, sources, tools
from benchmarks.bucket import FolderBucket
from benchmarks.build import growth, ours
from benchmarks.ct import SLICES
from benchmarks.measure import run, table, with_range
from benchmarks.patches import NUMPY, TENSORFLOW, Row, Timers, prepared
from benchmarks.peers.common import WORKERS
from benchmarks.peers.timing import Request, Timing
from benchmarks.tools import NNUNET, OURS, PEERS, TILES
from voxelbeam import Manifest
from voxelbeam.manifest import read_cases

_LOADERS = {"`train_input`": (TENSORFLOW, "workers"), "`dataset.patches`": (NUMPY, "alone")}
_RECORDS = {OURS: "plain", TILES: "tiles"}
_CASES_IN_A_SHARD = 4  # As of BraTS.


@contextmanager
def _served(options: Namespace) -> Iterator[tuple[FolderBucket, Timers]]:
    with tempfile.TemporaryDirectory() as scratch:
        bucket = FolderBucket(options.cache, Path(scratch))
        with mock.patch.dict(os.environ, bucket.environment), Timers(options) as timers:
            yield bucket, timers


def _cts(options: Namespace) -> dict[str, tools.Cases]:
    return {"CT": tools.cts(options, 4, SLICES), "Stacked CT": tools.cts(options, 4, SLICES, stacked=True)}


def from_a_bucket(options: Namespace) -> str:
    return "\n\n".join(_from_a_bucket(options, *named) for named in _cts(options).items())


def _from_a_bucket(options: Namespace, name: str, cases: tools.Cases) -> str:
    folders = {tool: prepared(options, tool, cases) for tool in _RECORDS}
    runs: dict[tuple[str, str], list[tuple[Timing, list[int]]]] = {}
    with _served(options) as (bucket, timers):
        for _ in range(options.runs):
            for title, (script, loader) in _LOADERS.items():
                for tool, folder in folders.items():
                    warm_up = 40 if tool == TILES else 2 * cases.count
                    request = Request(
                        loader, "", bucket.url_of(folder), "", 1, warm_up, 5 * options.seconds, cases.count
                    )
                    timing = timers.time(script, request)
                    print(f"{title}, {_RECORDS[tool]}: {timing}", file=sys.stderr, flush=True)
                    sent = bucket.sent_between(timing.started, timing.stopped)
                    runs.setdefault((title, tool), []).append((timing, sent))

    def rate(title: str, tool: str) -> float:
        return statistics.median(timing.per_second for timing, _ in runs[title, tool])

    rows = []
    for (title, tool), own in runs.items():
        count = sum(timing.per_second * (timing.stopped - timing.started) for timing, _ in own)
        sent = [size for _, sizes in own for size in sizes]
        rows.append(
            [
                f"{title}, {_RECORDS[tool]}",
                with_range([timing.per_second for timing, _ in own]),
                f"{rate(title, tool) / rate(title, OURS):.1f}",
                f"{sum(sent) / count / 1e6:.1f}",
                f"{len(sent) / count:.0f}",
                f"{1000 / statistics.median(timing.per_core_second for timing, _ in own):.0f}",
            ]
        )
    return table(
        [f"{name} from a bucket", "patches a second", "× plain", "MB a patch", "requests", "CPU ms"], rows
    )


def size(options: Namespace) -> str:
    rows = []
    for title, cases in {"BraTS": tools.brains(options, 6), **_cts(options)}.items():
        files = {
            "sources": cases.theirs.glob("*Tr/*.nii.gz"),
            **{name: prepared(options, tool, cases).rglob("*.tfrecord") for tool, name in _RECORDS.items()},
        }
        if NNUNET in options.peers:
            files[NNUNET] = prepared(options, NNUNET, cases).rglob("*3d_fullres/*.b2nd")
        sizes = {name: sum(file.stat().st_size for file in own) / cases.count for name, own in files.items()}
        rows.append([title, *(f"{one / 1e6:.1f} ({one / sizes['sources']:.2f})" for one in sizes.values())])
    return table(["MB a case (× the sources)", *sizes], rows)


def further_case(options: Namespace) -> str:
    def commands(*flags: str) -> dict:
        return {n: ours(tools.brains(options, n).ours, options.out, *flags) for n in (24, 120)}

    return growth({"plain": commands(), "tiles": commands("--records", "tiles")}, options.runs, "plain")


def decoding(options: Namespace) -> str:
    rows = [
        Row("`dataset.patches` on tiles, in two processes", TILES, NUMPY, "alone", WORKERS),
        Row("`train_input` on tiles", TILES, TENSORFLOW),
        Row("nnU-Net's reading of its files, in two processes", NNUNET, PEERS[NNUNET], "alone", WORKERS),
        Row("`train_input` on plain records", OURS, TENSORFLOW),
    ]
    ct = replace(patches.TABLES["ct"], title="CT from a disk", rows=rows)
    stacked = replace(ct, title="Stacked CT from a disk", cases=lambda options: _cts(options)["Stacked CT"])
    brains = replace(ct, title="BraTS from a disk", cases=lambda options: tools.brains(options, 6))
    with Timers(options) as timers:
        return "\n\n".join(patches.measure(options, timers, wanted) for wanted in (ct, stacked, brains))


def first_batch(options: Namespace) -> str:
    def built(count: int) -> Path:
        flags = (
            f"--records tiles --modalities t1 --validation 0 --shards {count // _CASES_IN_A_SHARD}".split()
        )
        source = sources.tiny_cases(options.cache, count)
        return sources.cached(
            options.cache / f"tiny-tiles-{count}", lambda out: run(ours(source, out, *flags).words)
        )

    folders = {count: built(count) for count in (10, 1000)}
    seconds: dict[str, dict[int, list[float]]] = {}
    with _served(options) as (bucket, timers):
        for _ in range(options.runs):
            for count, url in zip(folders, map(bucket.url_of, folders.values()), strict=True):
                for title, (script, loader) in _LOADERS.items():
                    timing = timers.time(script, Request(loader, "", url, "", 1, 1, 0.1))
                    seconds.setdefault(title, {}).setdefault(count, []).append(timing.first_batch)
                manifest, started = Manifest.load(url), time.monotonic()
                list(read_cases(url, manifest))
                reading = seconds.setdefault("Reading `cases.jsonl` alone", {})
                reading.setdefault(count, []).append(time.monotonic() - started)
    rows = ([title, *(with_range(own, ".2f", " s") for own in by.values())] for title, by in seconds.items())
    return table(["First batch from a bucket", *(f"{count:,} cases" for count in folders)], rows)


TABLES: dict[str, Callable[[Namespace], str]] = {
    make.__name__.replace("_", "-"): make
    for make in (from_a_bucket, size, further_case, decoding, first_batch)
}


def main() -> None:
    parser = tools.argument_parser(__doc__, list(TABLES))
    parser.add_argument("--runs", type=int, default=3, help="of each row")
    parser.add_argument("--seconds", type=float, default=2, help="how long a run from a disk is timed for")
    options = parser.parse_args()
    options.allocator = "tuned"
    tools.use_two_cores()
    with tempfile.TemporaryDirectory() as scratch:
        options.cache, options.out = (options.cache or Path(scratch, "cache")).resolve(), Path(scratch, "out")
        for name in options.only:
            print(f"{TABLES[name](options)}\n", flush=True)


if __name__ == "__main__":
    main()
