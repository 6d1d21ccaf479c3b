"""Write the stored cases, with their sources' values, as nnU-Net's raw folder. Run it again to finish that."""

import argparse
import re

from voxelbeam.errors import plural


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("out", metavar="OUT", help="the dataset's folder")
    parser.add_argument(
        "--to", required=True, metavar="DIR", help="local or gs://, such as nnUNet_raw/Dataset501_Organs"
    )


def run(arguments: argparse.Namespace) -> int:
    from voxelbeam.cli.progress import progress_bars
    from voxelbeam.cli.summary import print_warnings
    from voxelbeam.transforms.export.exporter import export

    with progress_bars() as watcher:

        def advance(done: int, total: int) -> None:
            watcher.counting("Exporting", total)
            watcher.advanced(done, 0, 0)

        result = export(arguments.out, arguments.to, advance)
    cases = f"{result.training:,} training and {plural(result.test, 'test case')}"
    print(f"{arguments.to} holds {cases}, of which this run wrote {result.written:,}.", flush=True)
    if result.removed:
        print(
            f"Deleted {plural(result.removed, 'file')} of an earlier export, which the dataset no longer has."
        )
    if result.training and not re.search(r"Dataset\d{3}_[^/]+/*$", arguments.to):
        print("nnU-Net finds it only in nnUNet_raw, under a name such as Dataset501_Organs.")
    print_warnings(*result.warnings)
    return 0
