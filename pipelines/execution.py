"""Running a build's graph on the runner that was asked for."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from voxelbeam import storage
from voxelbeam.errors import Fault, FaultyCases, plural
from voxelbeam.json_lines import read_lines, write_lines
from voxelbeam.pipelines.graph import expand, expand_repair
from voxelbeam.pipelines.preparation import Prepared
from voxelbeam.pipelines.run import Run, one_of_each_mount
from voxelbeam.pipelines.watcher import Watcher
from voxelbeam.transforms.case import Case
from voxelbeam.transforms.job import Job
from voxelbeam.transforms.scan.memory import memory_limit
from voxelbeam.transforms.steps.batches import write_batches
from voxelbeam.transforms.steps.processes import worker_processes
from voxelbeam.transforms.steps.repair import Repair

# Peak memory over the size of a case's files: they are compressed, and may be widened and resampled.
_MEMORY_PER_SOURCE_BYTE, _MOST_MEMORY_PER_SOURCE_BYTE = 16, 40
# A cluster deals batches out by their keys' hashes, which is even only if each slot gets several.
_CLUSTER_BATCHES = 256
_MOST_THREADS = 6
_FEWEST_FILES = 400  # With fewer, starting processes costs more than it gains.
_SMALL_FILE_BYTES = 1 << 20


def execute(prepared: Prepared, run: Run, watcher: Watcher, *, write: bool) -> bool:
    """Run the graph, and raise our own error for a job that stopped. Returns whether the job has ended."""
    job, cases = prepared.job, prepared.cases
    work_dir = job.work_dir
    # Plain voxels take longer to send to a bucket and back than to make again.
    if write and (job.kind == "tiles" or not storage.is_remote(job.out)):
        job = replace(job, kept_voxels=work_dir.kept_voxels)
    watcher.listed(job, count := len(cases))

    local_workers = run.workers_here()
    processes = local_workers if local_workers and needs_processes(cases, local_workers) else 0
    with worker_processes(job, processes):
        write_batches(work_dir, cases, local_workers or _CLUSTER_BATCHES)
        storage.delete(job.out, [work_dir.faults, work_dir.stopped])
        try:
            return _run_graph(functools.partial(expand, write=write), job, cases, run, watcher)
        except Exception:
            if storage.stat(work_dir.faults):
                faults = list(read_lines(work_dir.faults, Fault))
                has_others = job.append or len({fault.case_id for fault in faults} - {""}) < count
                raise FaultyCases(faults, can_skip=has_others and not job.skip_bad) from None
            raise


def execute_repairs(repairs: Sequence[Repair], job: Job, run: Run, watcher: Watcher) -> bool:
    """Write the lost shards of the dataset that `job` stands for. Returns whether the job has ended."""
    watcher.announce(f"Writing {plural(len(repairs), 'lost shard')} again.")
    write_lines(job.work_dir.repairs, Repair, repairs)
    return _run_graph(
        expand_repair, job, [task.case for repair in repairs for task in repair.cases], run, watcher
    )


def _run_graph(
    expand: Callable[[Any, Job], None], job: Job, cases: list[Case], run: Run, watcher: Watcher
) -> bool:
    """Empties `cases`: the graph reads them from its file, and a local one needs the memory that they take."""
    # Beam takes a second or two to import, which wrong calls and finished datasets need not wait for.
    from voxelbeam.pipelines import runners

    local_workers = run.workers_here()
    reads = () if local_workers else one_of_each_mount(file.path for case in cases for file in case.files)
    largest = max(case.size for case in cases)
    cases.clear()
    return runners.run_graph(
        lambda pipeline, channel: expand(pipeline, replace(job, progress=channel)),
        run.pipeline_options,
        folder=job.work_dir.folder,
        watcher=watcher,
        workers=local_workers,
        wait=run.wait,
        reads=reads,
        element_bytes=largest * _MEMORY_PER_SOURCE_BYTE,
    )


def needs_processes(cases: Sequence[Case], workers: int) -> bool:
    """Whether so many threads would mostly wait for Python's lock.

    Many small files are mostly Python's work. Large ones hold the lock for up to 10% of their time, which
    tells only on a large machine. Unlike threads, processes do not take turns when memory is short.
    """
    sizes, files = [case.size for case in cases], sum(len(s.files) for case in cases for s in case.sources)
    if workers > 1 and files >= _FEWEST_FILES and sum(sizes) < files * _SMALL_FILE_BYTES:
        return True
    fits = workers * max(sizes) * _MOST_MEMORY_PER_SOURCE_BYTE <= memory_limit()
    return _MOST_THREADS < workers <= len(cases) and fits
