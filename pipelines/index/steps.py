"""What the index job's workers do. Headers travel as lines of JSON."""

from collections import defaultdict
from collections.abc import Iterable

from voxelbeam import storage
from voxelbeam.pipelines.index.store import HEADER, SERIES, Store, read_packed
from voxelbeam.pipelines.index.tasks import Task
from voxelbeam.transforms.formats.dicom.header import Header, read_header
from voxelbeam.transforms.formats.dicom.series import assemble
from voxelbeam.transforms.steps.progress import Tick, tick


def headers_by_series(task: Task, store: Store, channel: str | None) -> list[tuple[str, bytes]]:
    """The key of each series among a task's files, with their headers. Those that are read now are kept."""
    by_series = defaultdict(list)
    for header, line in _kept(task) if task.kept else _read(task, store, channel):
        by_series[header.series_key].append(line)
    return [(key, b"\n".join(lines)) for key, lines in by_series.items()]


def assembled(batches: Iterable[bytes]) -> bytes:
    """The `Series` that these `batches` of headers make up."""
    series = assemble(HEADER.validate_json(line) for batch in batches for line in batch.splitlines())
    return SERIES.dump_json(series, exclude_defaults=True)


def _read(task: Task, store: Store, channel: str | None) -> Iterable[tuple[Header, bytes]]:
    headers = []
    for header in storage.read_each(read_header, task.files):
        headers.append(header)
        tick(channel, Tick.SURVEYED)
    lines = [HEADER.dump_json(header, exclude_defaults=True) for header in headers]
    store.keep_batch(task.files, lines)
    return zip(headers, lines, strict=True)


def _kept(task: Task) -> Iterable[tuple[Header, bytes]]:
    lines = read_packed(task.kept)[1:]
    return ((HEADER.validate_json(lines[index]), lines[index]) for index in task.lines)
