"""Reading every shard of a dataset against its manifest, here or on a cluster."""

import os
from collections import Counter

from voxelbeam import storage
from voxelbeam.errors import DataError, StorageError
from voxelbeam.manifest import MANIFEST, Manifest, Shard, all_shards, read_cases
from voxelbeam.pipelines.execution import Run
from voxelbeam.pipelines.watcher import Watcher
from voxelbeam.threads import in_order, usable_cores
from voxelbeam.transforms.steps.verify import shard_problem
from voxelbeam.transforms.work_dir import WORK, read_lines, write_lines


def shard_problems(folder: str, shards: list[Shard]) -> list[str]:
    """A sentence for each of `shards`, of the dataset at `folder`, that is missing or damaged."""
    problems = in_order(lambda shard: shard_problem(folder, shard), shards, min(32, usable_cores() + 4))
    return [problem for problem in problems if problem]


def shard_problems_by_runner(folder: str, shards: list[Shard], run: Run, watcher: Watcher) -> list[str]:
    """As `shard_problems`, but the workers of `run`'s runner read the shards."""
    from voxelbeam.pipelines import runners
    from voxelbeam.transforms.beam.verification import CheckShards, Verdict

    options = runners.own_options(run.pipeline_options)
    root = storage.resolve(options.get_all_options(drop_default=True).get("temp_location") or folder)
    runners.check_call(options, [folder, root])
    scratch = storage.join(root, WORK, f"verify-{os.urandom(4).hex()}")
    listed, judged = storage.join(scratch, "shards.jsonl"), storage.join(scratch, "verdicts.jsonl")
    with storage.accessing(run.access([folder], scratch)):
        try:
            write_lines(listed, Shard, shards)
        except StorageError as error:
            raise StorageError(
                f"{error} The job needs a place for its notes: give --temp_location."
            ) from None
        watcher.counting("Verifying", len(shards))
        try:
            runners.run_graph(
                lambda pipeline, channel: pipeline | "Verify" >> CheckShards(folder, listed, judged, channel),
                options,
                folder=scratch,
                watcher=watcher,
                # Else a worker without this mount would call every shard missing.
                reads=[storage.join(folder, MANIFEST)],
            )
            verdicts = {verdict.shard: verdict.problem for verdict in read_lines(judged, Verdict)}
        finally:
            storage.delete_folder(root, scratch)
    problems = (
        verdicts.get(shard.path, f"{folder}/{shard.path} was not read by the job.") for shard in shards
    )
    return [problem for problem in problems if problem]


def rows_problem(folder: str, manifest: Manifest) -> str | None:
    """What is wrong with the dataset's table of cases, if anything."""
    records: Counter[str] = Counter()
    try:
        for row in read_cases(folder, manifest):
            records[row.shard] += row.records
    except DataError as error:
        return str(error)
    if records != {shard.path: shard.records for shard in all_shards(manifest)}:
        return f"{folder}/{manifest.cases} is damaged: its records are not the manifest's."
    return None
