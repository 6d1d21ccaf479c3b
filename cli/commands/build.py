"""Turn scans or pictures into normalised, sharded TFRecords. Beam's own flags, such as --runner, pass through."""

import argparse
import time

from voxelbeam.cli.options import accept_beam_flags, add_access_flags, add_source_flags, recipe_of, run_of


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s SOURCE... --out OUT [options]"
    parser.add_argument("--out", required=True, help="the dataset's folder, local or gs://")
    add_source_flags(parser)
    group = parser.add_argument_group("the run")
    group.add_argument("--skip-bad", action="store_true", help="leave faulty cases out")
    group.add_argument("--overwrite", action="store_true", help="replace the dataset at OUT, if it differs")
    group.add_argument("--append", action="store_true", help="add new cases to the dataset at OUT")
    group.add_argument("--no-wait", action="store_true", help="return once the job is submitted")
    add_access_flags(parser)
    accept_beam_flags(parser)


def run(arguments: argparse.Namespace) -> int:
    started = time.monotonic()
    from voxelbeam.cli.progress import progress_bars
    from voxelbeam.cli.summary import print_built
    from voxelbeam.pipelines.driver import run_build

    recipe = recipe_of(arguments)
    options = run_of(
        arguments,
        skip_bad=arguments.skip_bad,
        overwrite=arguments.overwrite,
        append=arguments.append,
        workers=arguments.workers,
        wait=not arguments.no_wait,
    )
    with progress_bars() as watcher:
        manifest = run_build(arguments.sources, arguments.out, recipe, options, watcher)
    if manifest:
        print_built(manifest, arguments.out, time.monotonic() - started)
    return 0
