"""Where a graph runs: in this process, on a cluster behind Beam's job server, or on Dataflow."""

import tempfile
from collections.abc import Callable, Sequence
from contextlib import nullcontext

import apache_beam as beam

from voxelbeam import storage
from voxelbeam.errors import DataError
from voxelbeam.pipelines.runners.flags import GivenOptions, own_options, runner_of
from voxelbeam.pipelines.runners.local import default_workers, run_locally
from voxelbeam.pipelines.runners.worker_setup import WorkerSetup, missing_package
from voxelbeam.pipelines.watcher import Watcher, progress_channel
from voxelbeam.transforms.steps.wiring import marked_message
from voxelbeam.transforms.work_dir import RUNNER

__all__ = ["check_call", "default_workers", "own_options", "run_graph", "runner_of"]

Graph = Callable[[beam.Pipeline, str | None], object]
"""Adds its steps to a pipeline. Its second argument is the channel that the steps may `tick` in."""


def check_call(given: GivenOptions, paths: Sequence[str], *, wait: bool = True) -> None:
    """Refuse what the runner that `given` names cannot do with `paths`, before anything is listed."""
    options = own_options(given)
    runner = runner_of(options)
    if runner == "dataflow":
        from voxelbeam.pipelines.runners.dataflow import check_dataflow_call

        check_dataflow_call(options, paths)
    elif runner != "local":
        from voxelbeam.pipelines.runners.portable import check_portable_call

        check_portable_call(options, paths, wait=wait)


def run_graph(
    graph: Graph,
    given: GivenOptions,
    *,
    folder: str,
    watcher: Watcher,
    workers: int | None = None,
    wait: bool = True,
    reads: Sequence[str] = (),
    element_bytes: int = 0,
) -> bool:
    """Run a graph on the runner that Beam's options name. Workers reach buckets as this process does.

    Args:
        graph: Adds the steps. An error that a step raises within `marked_errors` is raised here as a
            `DataError` of the same text.
        given: Beam's options or flags. Without any, the graph runs in this process.
        folder: The job's own folder, `OUT/.work/NAME`, which workers can reach. A runner elsewhere keeps
            files below it, which the caller deletes once the job has ended.
        watcher: Hears of the ticks, and of what the user should know.
        workers: The threads of a local run. By default, one for each usable core.
        wait: Whether to wait for a job that runs elsewhere.
        reads: A few of the files that the steps read. A worker that cannot see them says so at once.
        element_bytes: The most memory that one step needs at a time, by which Dataflow's machines are sized.

    Returns:
        Whether the job has ended.
    """
    options = own_options(given)
    runner = runner_of(options)
    try:
        if runner == "local":
            with tempfile.TemporaryDirectory(prefix="voxelbeam-", ignore_cleanup_errors=True) as scratch:
                with progress_channel(watcher, scratch) as local_channel:
                    threads = workers or default_workers(options)
                    run_locally(lambda pipeline: graph(pipeline, local_channel), options, threads)
                return True
        check_call(options, [*reads, folder], wait=wait)
        runner_folder = storage.join(folder, RUNNER)
        with progress_channel(watcher, runner_folder) if wait else nullcontext() as channel:
            setup = WorkerSetup.for_cluster(runner_folder, reads)

            def steps(pipeline: beam.Pipeline) -> None:
                graph(pipeline, channel)
                setup.attach_to(pipeline)

            if runner == "dataflow":
                from voxelbeam.pipelines.runners.dataflow import run_on_dataflow

                has_ended = run_on_dataflow(
                    steps,
                    options,
                    work_dir=folder,
                    fingerprint=folder.rpartition("/")[2],
                    case_bytes=element_bytes,
                    wait=wait,
                    announce=watcher.announce,
                )
            else:
                from voxelbeam.pipelines.runners.portable import run_portably

                has_ended = run_portably(steps, options, setup, wait=wait, announce=watcher.announce)
    except Exception as error:
        if message := marked_message(error) or (runner != "local" and missing_package(error)):
            raise DataError(message) from None
        if _was_interrupted(error):
            raise KeyboardInterrupt from None
        raise
    if has_ended:
        watcher.finished()
    return has_ended


def _was_interrupted(error: BaseException | None) -> bool:
    """Beam turns a Ctrl-C into a RuntimeError."""
    while error and not isinstance(error, KeyboardInterrupt):
        error = error.__cause__ or error.__context__
    return error is not None
