"""Read every shard against the manifest, and name each damaged or missing one. With --runner, a cluster reads them."""

import argparse

from voxelbeam.cli.options import accept_beam_flags, add_access_flags, run_of
from voxelbeam.errors import DataError, plural


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("out", metavar="OUT", help="the dataset's folder")
    add_access_flags(parser)
    accept_beam_flags(parser)


def run(arguments: argparse.Namespace) -> int:
    from voxelbeam import storage
    from voxelbeam.cli.progress import progress_bars
    from voxelbeam.manifest import Manifest, all_shards, dataset_folder
    from voxelbeam.pipelines import verification

    folder = dataset_folder(arguments.out)
    options = run_of(arguments)
    with storage.accessing(options.access([folder])):
        manifest = Manifest.load(arguments.out)
        shards = all_shards(manifest)
        with progress_bars() as watcher:
            problems = verification.shard_problems(folder, shards, options, watcher)
        if problem := verification.rows_problem(folder, manifest):
            problems.append(problem)

    if problems:
        print(*problems, sep="\n", flush=True)
        raise DataError(
            f"{plural(len(problems), 'file')} of {arguments.out} cannot be used. "
            "Copy them again, or delete them and run the build command again."
        )
    records = sum(shard.records for shard in shards)
    print(f"{arguments.out} is whole: {plural(len(shards), 'shard')}, {plural(records, 'record')}.")
    return 0
