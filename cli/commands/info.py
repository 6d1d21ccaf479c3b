"""Summarise a dataset."""

import argparse


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("out", metavar="OUT", help="the dataset's folder")
    parser.add_argument("--json", action="store_true", help="print the manifest")


def run(arguments: argparse.Namespace) -> int:
    from voxelbeam import storage
    from voxelbeam.cli.summary import describe, loading_line, print_warnings
    from voxelbeam.manifest import MANIFEST, Manifest, dataset_folder

    manifest = Manifest.load(arguments.out)
    if arguments.json:  # The file itself, with any keys of a later release.
        print(storage.read(storage.join(dataset_folder(arguments.out), MANIFEST)).decode(), end="")
    else:
        print(describe(manifest), loading_line(manifest, arguments.out), sep="\n", flush=True)
        print_warnings(*manifest.warnings)
    return 0
