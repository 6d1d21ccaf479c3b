"""The shards that a finished dataset has lost. Its rows say all that is needed to write them again."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

from voxelbeam import storage
from voxelbeam.errors import DataError, some
from voxelbeam.geometry import Box
from voxelbeam.manifest import CaseRow, Manifest, all_shards
from voxelbeam.transforms.case import Case
from voxelbeam.transforms.kinds import CaseTask
from voxelbeam.transforms.steps.packed import Packed, pack
from voxelbeam.transforms.steps.plan.deal import ShardTask
from voxelbeam.transforms.work_dir import WorkDir, read_lines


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
            tasks[row.shard].append(
                CaseTask(
                    case,
                    row.digest,
                    box,
                    row.scaling,
                    label_dtype,
                    row.duplicates,
                    row.records,
                    row.first_record,
                )
            )
    if lacking:
        raise DataError(
            f"The dataset has lost {some(dict.fromkeys(lacking.values()))}, and these sources lack what was in it: "
            f"{some(lacking)}. Copy the shards again, or run --append with the sources that hold those cases too."
        )
    return [Repair(shard, shard_tasks) for shard, shard_tasks in tasks.items()]


def read_repairs(work_dir: WorkDir) -> Iterator[tuple[ShardTask, Packed[list[CaseTask]]]]:
    for repair in read_lines(work_dir.repairs, Repair):
        yield ShardTask(repair.shard, len(repair.cases)), pack(repair.cases)
