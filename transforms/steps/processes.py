"""Running a step in another process of this machine, for builds whose threads would wait for Python's lock.

Beam's own mode for that starts seconds later and listens on every interface. These processes talk through
pipes, import no Beam, and never import the caller's `__main__`.
"""

import gc
import signal
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor
from contextlib import contextmanager
from importlib import import_module
from typing import ParamSpec, TypeVar

from voxelbeam.errors import DataError
from voxelbeam.storage.access import Access, current_access, set_access
from voxelbeam.transforms.job import Job

P = ParamSpec("P")
T = TypeVar("T")
# After this a process ends, as it must if the build was killed. Another starts on demand.
_IDLE_SECONDS = 60
_BUILD_MODULES = tuple(f"voxelbeam.transforms.{name}" for name in ("kinds.volumes", "steps.write"))
_pools: dict[str, Executor] = {}


@contextmanager
def worker_processes(job: Job | str, count: int, modules: Sequence[str] = _BUILD_MODULES) -> Iterator[None]:
    """Within the block, `call` runs this job's steps in `count` processes, which import `modules` at once.

    With a `count` of 0 they stay in its threads. A `job` other than a build is known by its folder.
    """
    if not count:
        yield
        return
    from loky import ProcessPoolExecutor

    pool = ProcessPoolExecutor(
        count, timeout=_IDLE_SECONDS, initializer=_prepare, initargs=(current_access(), modules)
    )
    pool.submit(int)
    _pools[_key(job)] = pool
    try:
        yield
    finally:
        _pools.pop(_key(job), None)
        pool.shutdown(kill_workers=True)


def call(job: Job | str, step: Callable[P, T], *arguments: P.args, **named: P.kwargs) -> T:
    """`step(...)`, in one of the job's processes if it has any here, and else in this thread."""
    pool = _pools.get(_key(job))
    if pool is None:
        return step(*arguments, **named)
    try:
        return pool.submit(step, *arguments, **named).result()
    except BrokenExecutor:
        raise DataError(
            "A worker process was killed, most likely for lack of memory. Run again with fewer --workers."
        ) from None


def _key(job: Job | str) -> str:
    return job if isinstance(job, str) else job.work_dir.folder


def _prepare(access: Access, modules: Sequence[str]) -> None:
    set_access(access)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches them all, and the driver answers it.
    gc.set_threshold(200_000)
    for module in modules:  # While the driver imports Beam.
        import_module(module)
