"""ListRepairs: the shards that a finished dataset has lost. Its rows say all that is needed to write them again."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

from voxelbeam import storage
from voxelbeam.errors import DataError, some
from voxelbeam.geometry import Box
from voxelbeam.json_lines import read_lines
from voxelbeam.manifest import CaseRow, Manifest, all_shards
from voxelbeam.transforms.case import Case
from voxelbeam.transforms.kinds import CaseTask
from voxelbeam.transforms.steps import wiring
from voxelbeam.transforms.steps.sharding import ShardTask
from voxelbeam.transforms.steps.wiring import PCollection, pack
from voxelbeam.transforms.work_dir import WorkDir


@dataclass(frozen=True)
class Repair:
    shard: str
    cases: list[CaseTask]


def lost_files(out: str, manifest: Manifest) -> set[str]:
    """The paths, as the manifest has them, of the files that are missing or have the wrong size."""
    shards = all_shards(manifest)
    folders = {path.partition("/")[0] for path in (manifest.cases, *(shard.path for shard in shards))}
    sizes = {
        entry.path: entry.size for folder in folders for entry in storage.walk(storage.join(out, folder))
    }
    lost = {shard.path for shard in shards if sizes.get(storage.join(out, shard.path)) != shard.bytes}
    return lost if storage.join(out, manifest.cases) in sizes else lost | {manifest.cases}


def plan_repairs(
    lost: Collection[str], rows: Iterable[CaseRow], cases: Mapping[str, Case], label_dtype: str | None
) -> list[Repair]:
    """Raises `DataError` if `cases` lack one that a lost shard held."""
    tasks: dict[str, list[CaseTask]] = defaultdict(list)
    lacking: dict[str, str] = {}
    for row in rows:
        case = cases.get(row.case_id)
        if row.shard in lost and (case is None or case.faults):
            lacking[row.case_id] = row.shard
        elif row.shard in lost and case:
            box = row.box or Box.whole(row.shape[:3])
            case = replace(case, targets=row.targets)
            task = CaseTask(case, row.digest, box, row.scaling, label_dtype, row.duplicates, row.records)
            tasks[row.shard].append(
                replace(task, unknown_classes=row.unknown_classes, first_record=row.first_record)
            )
    if lacking:
        raise DataError(
            f"The dataset has lost {some(dict.fromkeys(lacking.values()))}, and these sources lack what was in it: "
            f"{some(lacking)}. Copy the shards again, or run --append with the sources that hold those cases too."
        )
    return [Repair(shard, shard_tasks) for shard, shard_tasks in tasks.items()]


@wiring.ptransform
def ListRepairs(start: PCollection, work_dir: WorkDir) -> PCollection:
    """What `Route` gives, for the repairs that the driver has listed."""
    return start | "Read" >> wiring.flat_map(_read_repairs, work_dir)


def _read_repairs(_: object, work_dir: WorkDir) -> Iterator[tuple[int, object]]:
    for number, repair in enumerate(read_lines(work_dir.repairs, Repair)):
        yield number, ShardTask(repair.shard, len(repair.cases))
        yield number, pack(repair.cases)
