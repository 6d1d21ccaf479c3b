"""The Flex Template's entry: `voxelbeam build` for a launcher that knows only `--name=value`.

The launcher passes the template's parameters and Beam's options together. It takes the job from
`--template_location` and submits it, so this never waits, and must leave a job there.
"""

import argparse
import os
import sys
from collections.abc import Sequence

import apache_beam

from voxelbeam import cli, storage
from voxelbeam.errors import UsageError, VoxelbeamError, nearest
from voxelbeam.options import arguments_of, flags_of
from voxelbeam.pipelines.runners.dataflow import run_on_dataflow
from voxelbeam.pipelines.runners.flags import beam_parser, own_options
from voxelbeam.transforms.work_dir import WorkDir

_NOT_PARAMETERS = {"help", "workers", "no_wait"}


def parameters() -> dict[str, argparse.Action]:
    """The arguments of `build` that the template offers, by the names that `deploy/metadata.json` has."""
    build = cli.command_parsers()[1]["build"]
    return {action.dest: action for action in arguments_of(build) if action.dest not in _NOT_PARAMETERS}


def translate(words: Sequence[str]) -> tuple[list[str], list[str]]:
    """The launcher's words as arguments of `build`: our own, and Beam's."""
    ours, beams = parameters(), flags_of(beam_parser())
    own, beam = ["--no-wait"], ["--runner=DataflowRunner"]
    if image := os.environ.get("VOXELBEAM_IMAGE"):
        beam.append(f"--sdk_container_image={image}")
    for word in words:
        flag, equals, value = word.partition("=")
        name = flag.removeprefix("--").replace("-", "_")
        if equals and not value:  # A field of the console's form that was left empty.
            continue
        if name == "sources":
            own += [source.strip() for source in value.split(",")]
        elif name in ours:
            own += _spelt(ours[name], value)
        elif flag in beams:
            beam += _spelt(beams[flag], value)
        elif suggestion := nearest(name, ours):
            raise UsageError(f"There is no parameter {name}.{suggestion}")
        else:  # The service adds options of its own, which this Beam may not know yet.
            print(f"voxelbeam: ignoring {flag}.", file=sys.stderr)
    return own, beam


def _spelt(action: argparse.Action, value: str) -> list[str]:
    flag = action.option_strings[0]
    if action.nargs != 0:
        return [f"{flag}={value}"] if value else [flag]
    if value.lower() in ("", "true"):
        return [flag]
    if value.lower() != "false":
        raise UsageError(f"{action.dest}={value}: give true or false.")
    if isinstance(action, argparse.BooleanOptionalAction):  # It may overrule a recipe file.
        return [action.option_strings[1]]
    return ["--no_use_public_ips"] if flag == "--use_public_ips" else []


def _leave_a_job(beam: Sequence[str], out: str) -> None:
    """A dataset that is up to date needs no job, but the launcher takes none for a failure."""
    options = own_options(beam)
    location = options.get_all_options()["template_location"]
    if location and not storage.stat(location):
        run_on_dataflow(
            lambda pipeline: pipeline | "UpToDate" >> apache_beam.Create([None]),
            options,
            work_dir=WorkDir(storage.resolve(out), "0" * 16).folder,
            fingerprint="",
            case_bytes=0,
            wait=False,
            announce=lambda message: print(message, file=sys.stderr),
        )


def main(words: Sequence[str]) -> int:
    try:
        own, beam = translate(words)
        status = cli.main(["build", *own, *beam])
        if status == 0:
            _leave_a_job(beam, next(word for word in own if word.startswith("--out=")).removeprefix("--out="))
        return status
    except VoxelbeamError as error:
        return cli.print_error(error)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
