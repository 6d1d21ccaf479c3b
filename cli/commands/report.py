"""Write one self-contained HTML page about a dataset, with the most suspicious cases first."""

import argparse


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("out", metavar="OUT", help="the dataset's folder")
    parser.add_argument("--to", metavar="FILE", help="local or gs:// (default: OUT/report.html)")


def run(arguments: argparse.Namespace) -> int:
    from voxelbeam.cli.report.page import write_report

    print(write_report(arguments.out, arguments.to))
    return 0
