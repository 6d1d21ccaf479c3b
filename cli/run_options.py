"""The flags that concern a run and no recipe: how buckets are reached, and Beam's own."""

import argparse
import logging
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from voxelbeam.pipelines.execution import Run


def add_access_flags(parser: argparse.ArgumentParser) -> None:
    """Add `--anonymous` and `--billing-project`, which `Run` takes by the same names."""
    group = parser.add_argument_group("buckets")
    group.add_argument("--anonymous", action="store_true", help="read a public bucket without credentials")
    group.add_argument("--billing-project", metavar="P", help="pays for reading a Requester Pays bucket")


def accept_beam_flags(parser: argparse.ArgumentParser) -> None:
    """Let Beam's flags, such as `--runner`, pass. They arrive as `beam_options`, which is None without any."""
    parser.set_defaults(accepts_beam_flags=True)


def run_of(arguments: argparse.Namespace, **own: Any) -> "Run":
    """The `Run` with the flags that this module adds, and the command's `own` options."""
    from voxelbeam.pipelines.execution import Run

    return Run(
        arguments.beam_options,
        anonymous=arguments.anonymous,
        billing_project=arguments.billing_project,
        **own,
    )


def silence_logs() -> None:
    """Beam logs to the root logger, even as it is imported, and sets up a handler that prints if it finds none."""
    logging.getLogger().addHandler(logging.NullHandler())
    logging.captureWarnings(True)
