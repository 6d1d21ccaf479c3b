"""WriteShards: the second pass. Each shard is streamed out case by case, and any write can be repeated."""

from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing, suppress

from voxelbeam import storage
from voxelbeam.dataset.layout import buffered
from voxelbeam.errors import BadFile, DataError, FaultyCases, StorageError
from voxelbeam.manifest import CaseRow
from voxelbeam.records import FOOTER_BYTES, gzipped, locate_example, read_records
from voxelbeam.storage import Buffer, Stored
from voxelbeam.tiles.head import locate_tiles
from voxelbeam.transforms.job import Job
from voxelbeam.transforms.kinds import CaseTask, kind_of
from voxelbeam.transforms.steps import wiring
from voxelbeam.transforms.steps.processes import call
from voxelbeam.transforms.steps.progress import Tick, tick
from voxelbeam.transforms.steps.sharding import ShardTask
from voxelbeam.transforms.steps.wiring import Group, Packed, PCollection, SideInput


@wiring.ptransform
def WriteShards(routed: PCollection, job: SideInput) -> PCollection:
    """From routed cases to each shard's path, size and checksum. A local runner takes the largest first."""
    return routed | "SpreadShards" >> wiring.grouped() | "WriteShard" >> wiring.flat_map(_write, job)


def _write(of_a_shard: Group, job: Job) -> Iterator[tuple[str, Stored]]:
    (shard,), cases = wiring.sorted_out(of_a_shard, ShardTask)
    stored = call(job, write_shard, shard, cases, job)
    wiring.count(cases_written=shard.cases, bytes_written=stored.size)
    yield shard.path, stored


def write_shard(shard: ShardTask, parts: Iterable[Packed[list[CaseTask]]], job: Job) -> Stored:
    """Write the shard, unless an earlier try has, and leave its cases' rows for the commit."""
    path = storage.join(job.out, shard.path)
    cases = sorted((case for part in parts for case in part.unpack()), key=lambda case: case.first_record)
    if len(cases) != shard.cases:
        raise DataError(f"The runner gave {path} {len(cases)} cases, and not {shard.cases}. Run it again.")
    if stored := _whole_shard(path, cases, job):
        for _ in cases:
            tick(job.progress, Tick.WRITTEN)
    else:
        with closing(_records(cases, job)) as chunks:  # A case that is being encoded holds its memory.
            stored = storage.create(path, gzipped(chunks) if job.recipe.compression == "gzip" else chunks)
    if rows := [case.row for case in cases if case.row]:
        lines = _with_tiles(rows, path) if job.kind == "tiles" else rows
        storage.write(job.work_dir.rows_of(shard.path), "".join(lines).encode())
    return stored


def _with_tiles(rows: Sequence[str], path: str) -> Iterator[str]:
    """The rows with their tiles' places. These are read from the shard, since an earlier try may have written it."""
    file, offset = storage.stat(path), 0
    if file is None:
        raise StorageError(f"{path} was deleted while the build ran. Run the same command again.")
    for row in rows:
        read = buffered(lambda start, size: storage.read_range(file, start, start + size))
        try:
            example = locate_example(read, offset)
            place = locate_tiles(read, example)
        except ValueError as error:
            raise StorageError(
                f"{path} is damaged: {error}. Delete it, and run the same command again."
            ) from None
        offset = example.stop + FOOTER_BYTES
        yield CaseRow.model_validate_json(row).model_copy(update={"tiles": place}).model_dump_json() + "\n"


def _records(cases: Sequence[CaseTask], job: Job) -> Generator[Buffer, None, None]:
    for case in cases:
        try:
            yield from kind_of(job).encode(case, job)
        except (BadFile, FaultyCases) as error:
            raise StorageError(f"A file that was sound in the first pass has changed: {error}") from error
        tick(job.progress, Tick.WRITTEN)


def _whole_shard(path: str, cases: Sequence[CaseTask], job: Job) -> Stored | None:
    """The shard as an earlier try left it, if it is whole."""
    stored = storage.checksum(path)
    if stored is None or storage.is_remote(path):
        return stored
    # A local shard is not synced before it is named, so a power cut can leave it short or hollow.
    with suppress(BadFile):
        if sum(1 for _ in read_records(path, job.recipe.compression)) == sum(case.records for case in cases):
            return stored
    storage.delete(job.out, [path])
    return None
