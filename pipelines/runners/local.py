"""Running a graph in this process."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import apache_beam as beam
from apache_beam.options.pipeline_options import DirectOptions, PipelineOptions, TypeOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

from voxelbeam.errors import UsageError
from voxelbeam.threads import usable_cores


class _OptionsThatKeepViews(PipelineOptions):  # type: ignore[misc]
    """Beam makes a new parser for each of a hundred views that a graph asks for: a quarter of a small build."""

    def view_as(self, cls: type[PipelineOptions]) -> PipelineOptions:
        views = self.__dict__.setdefault("_views", {})
        if cls not in views:
            views[cls] = super().view_as(cls)
        return views[cls]


def default_workers(options: PipelineOptions) -> int:
    """`--direct_num_workers` if `options` have it, else the usable cores."""
    return int(options.get_all_options(drop_default=True).get("direct_num_workers") or usable_cores())


def run_locally(expand: Callable[[beam.Pipeline], object], options: PipelineOptions, workers: int) -> None:
    """Run on DirectRunner's own engine, chosen by name because DirectRunner first tries to download another.

    Its default mode, in_memory, runs the `workers` as threads and opens no port.
    """
    direct = options.view_as(DirectOptions)
    direct.direct_num_workers = workers
    if direct.direct_running_mode == "multi_processing" and " " in sys.executable:
        raise UsageError("Beam's multi_processing hangs when Python's path has a space. Leave that mode out.")
    options.view_as(TypeOptions).pipeline_type_check = False
    with quiet_beam():
        pipeline = beam.Pipeline(FnApiRunner(), options.view_as(_OptionsThatKeepViews))
        expand(pipeline)
        pipeline.run().wait_until_finish()


@contextmanager
def quiet_beam() -> Iterator[None]:
    """Beam logs a traceback for each error that it also raises, and warns that in_memory is not parallel."""
    logger = logging.getLogger("apache_beam")
    level = logger.level
    logger.setLevel(level or logging.CRITICAL)
    try:
        yield
    finally:
        logger.setLevel(level)
