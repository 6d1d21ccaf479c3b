"""The `voxelbeam` command. Each subcommand is a module with `configure(parser)` and `run(arguments)`.

A module imports what it works with inside `run`, so that `--help` and `info` start at once.
"""

import argparse
import functools
import os
import re
import sys
from collections.abc import Sequence
from importlib import import_module

from voxelbeam.errors import UsageError, VoxelbeamError, nearest
from voxelbeam.options import flags_of

_COMMANDS = {
    "demo": "make a few synthetic brains, build them, and read a batch back",
    "build": "turn scans or pictures into a dataset",
    "check": "list every fault and warning, and write nothing",
    "index": "list the volumes and labels of a DICOM tree in a table",
    "info": "summarise a dataset",
    "verify": "read every shard against the manifest",
    "report": "write an HTML page about a dataset",
    "restore": "put predictions back on their scans' grids",
    "export": "write the cases as a folder for nnU-Net",
    "preprocess": "stand in for the older BraTS script",
}
_INTERRUPTED = 130
# A line for each flag.
_FORMATTER = functools.partial(argparse.HelpFormatter, max_help_position=28, width=100)


def main(argv: Sequence[str] | None = None) -> int:
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    try:
        arguments = _parse(list(sys.argv[1:] if argv is None else argv))
        status: int = arguments.run(arguments)
        sys.stdout.flush()
        return status
    except VoxelbeamError as error:
        return print_error(error)
    except KeyboardInterrupt:
        print("voxelbeam: interrupted. The same command carries on from here.", file=sys.stderr)
        return _INTERRUPTED
    except BrokenPipeError:  # As when piped into head.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0


def print_error(error: VoxelbeamError) -> int:
    """Returns the exit status."""
    print(f"voxelbeam: {error}", file=sys.stderr)
    return 2 if isinstance(error, UsageError) else 1


def command_parsers() -> tuple[argparse.ArgumentParser, dict[str, argparse.ArgumentParser]]:
    parser = argparse.ArgumentParser(
        prog="voxelbeam",
        description="Turn medical volumes and image collections into normalised, sharded TFRecords.",
        epilog="Exit status: 0 done, 1 a fault in the data or the storage, 2 a wrong call.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, summary in _COMMANDS.items():
        module = import_module(f"voxelbeam.cli.commands.{name}")
        command = commands.add_parser(
            name, help=summary, description=module.__doc__, formatter_class=_FORMATTER, allow_abbrev=False
        )
        module.configure(command)
        command.set_defaults(run=module.run)
    return parser, commands.choices


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version

        print(f"voxelbeam {version('voxelbeam')}")
        parser.exit()


def _parse(words: list[str]) -> argparse.Namespace:
    parser, commands = command_parsers()
    if not words or words[0] not in commands:
        return parser.parse_args(words or ["--help"])
    command, words = commands[words[0]], _with_negatives_attached(words[1:])
    ours = list(flags_of(command))
    flags = [word.partition("=")[0] for word in words if word.startswith("--") and word != "--"]
    foreign = [flag for flag in flags if flag not in ours]
    beam_options = None
    if "--help" in words or "-h" in words:
        words = ["--help"]
    elif foreign and command.get_default("accepts_beam_flags"):
        from voxelbeam.cli.options import silence_logs

        silence_logs()
        from voxelbeam.pipelines.runners.flags import split_flags

        beam_options, words = split_flags(words, ours)
    elif foreign:
        raise UsageError(f"There is no flag {foreign[0]}.{nearest(foreign[0], ours)}")
    return command.parse_intermixed_args(words, argparse.Namespace(beam_options=beam_options))


def _with_negatives_attached(words: list[str]) -> list[str]:
    """argparse takes the value in `--clip -79,304` for a flag, unless it is joined on."""
    joined: list[str] = []
    for word in words:
        if joined and re.fullmatch(r"--[\w-]+", joined[-1]) and re.match(r"-\.?\d", word):
            joined[-1] += f"={word}"
        else:
            joined.append(word)
    return joined
