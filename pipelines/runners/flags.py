"""Beam's own flags: telling them from ours, which runner they name, and what every cluster needs of them."""

import argparse
import difflib
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TypeAlias

from apache_beam.options.pipeline_options import DebugOptions, PipelineOptions, SetupOptions, StandardOptions

from voxelbeam.errors import UsageError, nearest
from voxelbeam.options import flags_of

GivenOptions: TypeAlias = PipelineOptions | Sequence[str] | None
_LOCAL = ("direct", "fnapi", "switchingdirect", "bundlebaseddirect")
_PORTABLE = ("flink", "spark", "prism", "portable")


def beam_parser() -> argparse.ArgumentParser:
    """A parser of every flag that Beam's Python side knows."""
    parsers: list[argparse.ArgumentParser] = []
    PipelineOptions([]).get_all_options(add_extra_args_fn=parsers.append)
    parsers[0].exit_on_error = False
    return parsers[0]


def split_flags(words: Sequence[str], ours: Sequence[str] = ()) -> tuple[PipelineOptions, list[str]]:
    """Beam's options among `words`, and the words that are left, whose flags are among `ours`.

    Any other flag is an error, unless the runner has a job server, which is asked about it later.
    """
    parser = beam_parser()
    try:
        given, rest = parser.parse_known_args(words)
    except argparse.ArgumentError as error:
        raise UsageError(f"{error}.") from None
    defaults = vars(parser.parse_args([]))
    changed = {name: value for name, value in vars(given).items() if value != defaults[name]}
    left = []
    while rest:
        word = rest.pop(0)
        flag, equals, value = word.partition("=")
        if not flag.startswith("--") or flag in ours:
            left.append(word)
        elif _short_name(given.runner) in _PORTABLE and _may_be_the_job_servers(flag, ours):
            if not equals:
                value = rest.pop(0) if rest and not rest[0].startswith("--") else "true"
            changed[flag.removeprefix("--")] = value
        else:
            raise UsageError(f"There is no flag {flag}.{nearest(flag, [*ours, *flags_of(parser)])}")
    return PipelineOptions([], **changed), left


def own_options(given: GivenOptions) -> PipelineOptions:
    """`given` as options that may be changed."""
    if isinstance(given, PipelineOptions):
        is_portable = _short_name(given.view_as(StandardOptions).runner) in _PORTABLE
        return PipelineOptions(
            [], **given.get_all_options(drop_default=True, retain_unknown_options=is_portable)
        )
    options, rest = split_flags(given) if given else (PipelineOptions([]), [])
    if rest:
        raise UsageError(f"pipeline_options has words that belong to no flag: {' '.join(rest)}.")
    return options


def runner_of(options: PipelineOptions) -> str:
    """`local`, `dataflow`, `flink`, `spark`, `prism` or `portable`, whichever `options` name."""
    name = options.view_as(StandardOptions).runner
    short = _short_name(name)
    if short in _LOCAL:
        return "local"
    if short in ("dataflow", *_PORTABLE):
        return short
    known = ["DirectRunner", "DataflowRunner", *(f"{runner.title()}Runner" for runner in _PORTABLE)]
    if short == "dask":
        raise UsageError(f"DaskRunner gets combined side inputs wrong. Use one of {', '.join(known)}.")
    raise UsageError(f"There is no runner {name} for voxelbeam.{nearest(str(name), known)}")


def leave_launcher_behind(options: PipelineOptions) -> None:
    """Beam would pickle the caller's `__main__`, whose imports no worker has, and run a pip that may be absent."""
    setup = options.view_as(SetupOptions)
    setup.save_main_session = bool(setup.save_main_session)
    options.view_as(DebugOptions).add_experiment("disable_logging_submission_environment")


@contextmanager
def refusing_wrong_options() -> Iterator[None]:
    """For making a pipeline, which is when Beam checks its options."""
    try:
        yield
    except ValueError as error:
        raise UsageError(" ".join(str(error).split())) from None


def _short_name(runner: object) -> str:
    return str(runner or "direct").rpartition(".")[2].lower().removesuffix("runner")


def _may_be_the_job_servers(flag: str, ours: Sequence[str]) -> bool:
    """A slip in one of our flags must not wait for the job server: a dataset that is up to date needs none."""
    return bool(re.fullmatch(r"--\w+", flag)) and not difflib.get_close_matches(flag, ours, cutoff=0.8)
