"""The share of a build's work that holds Python's global interpreter lock, by py-spy."""

import shutil
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from benchmarks.measure import Command, run

_SAMPLES_A_SECOND = 250
_STEPS = ("survey_batch", "write_shard")


def gil_share(build: Command) -> tuple[float, int]:
    """The share within the two passes of a build with one worker, and the samples that it rests on.

    The build runs twice. Imports do not count, as they do not grow with the cases.
    """
    working = _samples(build)
    return _samples(build, "--gil") / working, working


def _samples(build: Command, *flags: str) -> int:
    py_spy = shutil.which("py-spy") or sys.exit("This table needs py-spy: pip install py-spy")
    with tempfile.NamedTemporaryFile("r") as stacks:
        words = [py_spy, "record", "--nonblocking", "--rate", _SAMPLES_A_SECOND, "--format", "raw", *flags]
        # py-spy can fail to reap a program that has ended well, so its status says nothing.
        run(
            replace(
                build,
                words=["sh", "-c", '"$@"; true', "-", *words, "--output", stacks.name, "--", *build.words],
                out=None,
            )
        )
        if not Path(build.out or "", "manifest.json").exists():
            sys.exit(f"{' '.join(map(str, build.words))} failed under py-spy.")
        shutil.rmtree(build.out or "")
        counted = (line.rpartition(" ") for line in stacks)
        return sum(
            int(count)
            for stack, _, count in counted
            if any(step in stack for step in _STEPS) and "_find_and_load" not in stack
        )
