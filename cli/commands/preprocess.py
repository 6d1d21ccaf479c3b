"""Build BraTS cases, and export them as train/1.tfrecord, val/… and prepro.npy for an older training script."""

import argparse
import time

from voxelbeam.errors import UsageError

_RETRAIN = (
    "The box, the statistics and the split differ from the older script's, so checkpoints that "
    "were trained on its records need retraining. docs/older-scripts.md lists the differences."
)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--in_locs", required=True, metavar="A,B", help="folders of cases, local or gs://")
    parser.add_argument("--modalities", required=True, metavar="A,B", help="the channels, in this order")
    parser.add_argument("--truth", default="seg", metavar="NAME", help="the label file (default: seg)")
    parser.add_argument("--create_val", action="store_true", help="hold out one subject in 11")
    parser.add_argument("--out_loc", required=True, metavar="DIR", help="for the dataset and its export")
    parser.add_argument("--workers", type=int, metavar="N", help="default: usable cores")
    parser.add_argument("--skip-bad", action="store_true", help="leave faulty cases out")
    parser.add_argument("--overwrite", action="store_true", help="replace what other options made at DIR")


def run(arguments: argparse.Namespace) -> int:
    started = time.monotonic()
    from voxelbeam.cli.progress import progress_bars
    from voxelbeam.cli.summary import print_built, print_warnings
    from voxelbeam.pipelines.legacy_export import brain_recipe, preprocess
    from voxelbeam.pipelines.run import Run

    sources = [folder.strip() for folder in arguments.in_locs.split(",") if folder.strip()]
    if not sources:
        raise UsageError("--in_locs names no folder. Give one, or several with commas between them.")
    recipe = brain_recipe(arguments.modalities, arguments.truth, hold_out=arguments.create_val)
    options = Run(skip_bad=arguments.skip_bad, overwrite=arguments.overwrite, workers=arguments.workers)
    with progress_bars() as watcher:
        manifest = preprocess(sources, arguments.out_loc, recipe, options, watcher)
    print_built(manifest, arguments.out_loc, time.monotonic() - started)
    folders = "train/, val/" if "validation" in manifest.splits else "train/"
    print(f"Export   {folders} and prepro.npy in {arguments.out_loc}", flush=True)
    print_warnings(_RETRAIN)
    return 0
