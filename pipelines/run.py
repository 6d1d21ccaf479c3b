"""The options that concern a run and no recipe, and where they make its jobs run."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from voxelbeam import storage
from voxelbeam.errors import UsageError
from voxelbeam.threads import usable_cores

if TYPE_CHECKING:
    from apache_beam.options.pipeline_options import PipelineOptions

_MOST_MOUNTS = 32


@dataclass(frozen=True)
class Run:
    """Beam takes seconds to import, so `runners` is asked only where there are `pipeline_options`."""

    pipeline_options: "PipelineOptions | Sequence[str] | None" = None
    skip_bad: bool = False
    overwrite: bool = False
    append: bool = False
    workers: int | None = None
    wait: bool = True
    anonymous: bool = False
    billing_project: str | None = None

    def __post_init__(self) -> None:
        if self.overwrite and self.append:
            raise UsageError("--overwrite replaces a dataset and --append adds to it: give one of them.")
        if self.workers is not None and self.workers < 1:
            raise UsageError(f"--workers {self.workers}: give at least 1.")

    def access(self, sources: Iterable[object], *own: object) -> storage.Access:
        """How to reach `sources`. The paths in `own`, such as OUT, take the user's credentials; None is skipped."""
        return storage.Access(
            self.anonymous,
            self.billing_project,
            sources=tuple(map(storage.resolve, sources)),
            own=tuple(storage.resolve(path) for path in own if path),
        )

    def check(self, *paths: object) -> None:
        """Refuse what the runner cannot do with `paths`, before anything is listed."""
        if self.pipeline_options:
            from voxelbeam.pipelines import runners

            runners.check_call(self.pipeline_options, list(map(storage.resolve, paths)), wait=self.wait)

    def beam_flag(self, name: str) -> Any:
        """Its value, or None if it was not given."""
        if not self.pipeline_options:
            return None
        from voxelbeam.pipelines import runners

        return runners.own_options(self.pipeline_options).get_all_options(drop_default=True).get(name)

    def workers_here(self) -> int | None:
        """How many work at once on this machine, or None if the job runs elsewhere."""
        if not self.pipeline_options:
            return self.workers or usable_cores()
        from voxelbeam.pipelines import runners

        options = runners.own_options(self.pipeline_options)
        return (
            self.workers or runners.default_workers(options)
            if runners.runner_of(options) == "local"
            else None
        )


def one_of_each_mount(paths: Iterable[str]) -> list[str]:
    """A few of `paths` that stand for all, as told by their first three folders."""
    return list({tuple(path.split("/")[:-1][:4]): path for path in paths}.values())[:_MOST_MOUNTS]
