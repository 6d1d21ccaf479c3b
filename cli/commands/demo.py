"""Make a few synthetic brain phantoms, build them, write their report, and read a bfloat16 batch back."""

import argparse
import os
import time
from importlib.util import find_spec


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folder", nargs="?", default="voxelbeam-demo", metavar="DIR", help="default: %(default)s"
    )


def run(arguments: argparse.Namespace) -> int:
    started = time.monotonic()
    from voxelbeam import storage
    from voxelbeam.cli.phantoms import write_phantoms
    from voxelbeam.cli.progress import progress_bars
    from voxelbeam.cli.report.page import write_report
    from voxelbeam.cli.summary import print_built
    from voxelbeam.pipelines.driver import run_build
    from voxelbeam.pipelines.run import Run
    from voxelbeam.recipe import Recipe

    scans, out = (storage.join(arguments.folder, name) for name in ("scans", "dataset"))
    write_phantoms(scans)
    print(f"$ voxelbeam build {scans} --out {out} --validation 0.25", flush=True)
    with progress_bars() as watcher:
        manifest = run_build([scans], out, Recipe(validation=0.25), Run(), watcher)
    if manifest:
        print_built(manifest, out, time.monotonic() - started)
    print(f"Report   {write_report(out)}", flush=True)
    _read_batch(out)
    return 0


def _read_batch(out: str) -> None:
    if not find_spec("tensorflow"):
        print("Batch    not read: the loaders need TensorFlow, which the extra tf installs.")
        return
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    from voxelbeam import loaders

    image, label = next(iter(loaders.train_input(out, batch_size=2, patch=(32, 32, 32))()))
    print(f"Batch    image {image.shape} {image.dtype.name}, label {label.shape} {label.dtype.name}")
