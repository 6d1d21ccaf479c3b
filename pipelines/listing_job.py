"""A job that runs before a build's graph, because files must be read before their cases are known."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING

from voxelbeam import storage
from voxelbeam.storage import Entry

if TYPE_CHECKING:
    from voxelbeam.pipelines.execution import Run
    from voxelbeam.pipelines.runners import Graph
    from voxelbeam.pipelines.watcher import Watcher


@contextmanager
def job_folder(parent: str) -> Iterator[str]:
    """A new folder in `parent` for a job's own files, which are deleted when the block ends."""
    folder = storage.join(parent, f".job-{os.urandom(6).hex()}")
    try:
        yield folder
    finally:
        storage.delete_folder(parent, folder)


def with_result(run: "Run") -> "Run":
    """`run`, or a local one in place of a template or a dry run, which would only write the job down."""
    if not run.pipeline_options:
        return run
    from voxelbeam.pipelines import runners

    flags = runners.own_options(run.pipeline_options).get_all_options()
    return replace(run, pipeline_options=None) if flags["template_location"] or flags["dry_run"] else run


def run_listing(graph: "Graph", folder: str, files: Sequence[Entry], run: "Run", watcher: "Watcher") -> None:
    """Run a graph that reads `files` and keeps its own in `folder`, and wait for it."""
    # Beam takes a second or two to import, which a finished dataset need not wait for.
    from voxelbeam.pipelines import runners
    from voxelbeam.pipelines.execution import one_of_each_mount

    reads = one_of_each_mount(file.path for file in files if file.version)
    runners.run_graph(
        graph, run.pipeline_options, folder=folder, watcher=watcher, workers=run.workers, reads=reads
    )
