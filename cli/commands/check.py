"""Read every case, and list every fault and warning and what a build would make. Writes nothing."""

import argparse
import sys

from voxelbeam.cli.options import add_access_flags, add_source_flags, recipe_of, run_of
from voxelbeam.errors import FaultyCases, plural


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s SOURCE... [options]"
    add_source_flags(parser)
    parser.add_argument("--skip-bad", action="store_true", help="pass if a build with that flag would")
    add_access_flags(parser)


def run(arguments: argparse.Namespace) -> int:
    from voxelbeam.cli.progress import progress_bars
    from voxelbeam.cli.summary import describe, print_warnings
    from voxelbeam.pipelines.driver import run_check

    recipe = recipe_of(arguments)
    options = run_of(arguments, workers=arguments.workers)
    with progress_bars() as watcher:
        checked = run_check(arguments.sources, recipe, options, watcher)
    for files in checked.left_out:
        print(f"Left out {plural(files.count, 'file')}: {files.reason}", *files.paths, sep="\n    ")
    if checked.draft:
        print(describe(checked.draft, estimated=True))
    sys.stdout.flush()
    print_warnings(*checked.warnings)
    if not checked.faults:
        print("No faults.")
    elif checked.draft and arguments.skip_bad:
        print(*(f"Skipped {fault}" for fault in checked.faults), sep="\n")
    else:
        print(FaultyCases(checked.faults, can_skip=bool(checked.draft)))
        return 1
    return 0
