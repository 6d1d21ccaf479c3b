"""AssignShards, the one step that sees every case, and Route, which takes each case to its shard's writer.

Cases are shared out by size alone, so that the result is the same on every runner.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from voxelbeam import storage
from voxelbeam.errors import DataError, Fault, plural
from voxelbeam.json_lines import write_lines
from voxelbeam.manifest import CaseRow, Manifest, Shard, Split, current_manifest, parse_manifest, read_cases
from voxelbeam.transforms.case import is_training, split_order
from voxelbeam.transforms.job import Job
from voxelbeam.transforms.kinds import CaseTask
from voxelbeam.transforms.leftovers import data_files
from voxelbeam.transforms.plausibility.checks import OF_A_COHORT, check_cohort
from voxelbeam.transforms.plausibility.cohort import Cohort, Outline
from voxelbeam.transforms.steps import wiring
from voxelbeam.transforms.steps.batches import balance
from voxelbeam.transforms.steps.commit import lost_race
from voxelbeam.transforms.steps.draft import RowTotals, draft_manifest
from voxelbeam.transforms.steps.fit import Fit
from voxelbeam.transforms.steps.plan import BatchReport, PlannedCase
from voxelbeam.transforms.steps.processes import call
from voxelbeam.transforms.steps.survey import Touched
from voxelbeam.transforms.steps.wiring import Group, Packed, PCollection, SideInput, pack
from voxelbeam.transforms.work_dir import WorkDir

_SHARD_BYTES = 256 << 20
_FEWEST_SHARDS = 32


@dataclass(frozen=True, slots=True)
class ShardTask:
    """A shard to write. Its cases reach the writer apart from this, from the workers that planned them."""

    path: str
    cases: int


class Position(NamedTuple):
    """Where a case goes, and the warnings that it has from being compared with the others."""

    shard_number: int
    shard: str
    first_record: int
    warnings: dict[str, str] | None


@dataclass(frozen=True)
class Positions:
    """Those of one batch, in the order of its planned cases."""

    packed: Packed[list[Position]]


@dataclass(frozen=True)
class StoredDataset:
    """The dataset that is appended to. Its rows are read as a stream, each time that they are needed."""

    manifest: Manifest
    rows: Callable[[], Iterable[CaseRow]]


@dataclass
class Sharding:
    faults: list[Fault]
    """Those that stop the build."""
    manifest: Manifest | None = None
    """With estimates for the new shards' sizes. None if no dataset can be made, even by skipping cases."""
    shards: list[ShardTask] = field(default_factory=list)
    """The largest first. A shard's number is its place here."""
    positions: dict[int, Positions] = field(default_factory=dict)
    """By batch."""
    earlier_rows: Iterable[CaseRow] = ()
    contents: int = 0


@wiring.ptransform
def AssignShards(reports: PCollection, fit: SideInput) -> PCollection:
    """From the batches' reports to the shards, by their numbers, and to each batch's `positions`."""
    return (
        reports | "Gather" >> wiring.grouped() | "Assign" >> wiring.flat_map(_assign, fit, tags=["positions"])
    )


def _assign(reports: Group, fit: Fit) -> Iterator[object]:
    sharding = assign_and_draft(reports[1], fit)
    yield from enumerate(sharding.shards)
    yield from (wiring.tagged("positions", numbered) for numbered in sharding.positions.items())


@wiring.ptransform
def Route(inputs: tuple[PCollection, PCollection, PCollection], job: SideInput) -> PCollection:
    """From the planned cases, their positions and the shards to each shard and its cases, by the shard's number."""
    planned, positions, shards = inputs
    cases = (
        (planned, positions)
        | "WithPositions" >> wiring.flattened()
        | "JoinByBatch" >> wiring.grouped()
        | "KeyByShard" >> wiring.flat_map(_route, job)
    )
    return (shards, cases) | "Together" >> wiring.flattened()


def _route(of_a_batch: Group, job: Job) -> Iterator[object]:
    all_positions, (planned,) = wiring.sorted_out(of_a_batch, Positions)
    for positions in all_positions:  # There are none if the dataset stays as it is.
        yield from call(job, route_cases, planned, positions)


def assign_and_draft(reports: Iterable[Packed[BatchReport]], fit: Fit) -> Sharding:
    """Leaves the draft for the commit. Faults go to a file, which the driver prints on any runner, and stop the job."""
    job, work_dir = fit.job, fit.job.work_dir
    old, token = current_manifest(job.out)
    if token != job.replaces and (job.append or job.only_if_changed):
        raise lost_race(job.out)
    stored = StoredDataset(old, lambda: read_cases(job.out, old)) if old and job.append else None
    sharding = assign_shards((report.unpack() for report in reports), fit, stored)
    if sharding.faults or not sharding.manifest:
        write_lines(work_dir.faults, Fault, sharding.faults)
        raise DataError(f"{work_dir.faults} lists {plural(len(sharding.faults), 'fault')}.")
    if old and job.only_if_changed and _is_unchanged(job, old, sharding):
        return Sharding([])
    contents = f"{sharding.contents:x}".encode()
    if not (old and old.fingerprint == job.fingerprint):
        _delete_stale_shards(work_dir, sharding.manifest, contents)
    storage.write(work_dir.contents, contents)
    storage.write(work_dir.draft, sharding.manifest.model_dump_json().encode())
    if stored:  # The same for every try, as the fingerprint covers the dataset that they come from.
        storage.create(
            work_dir.earlier_rows, (row.model_dump_json().encode() + b"\n" for row in sharding.earlier_rows)
        )
    return sharding


def assign_shards(reports: Iterable[BatchReport], fit: Fit, stored: StoredDataset | None = None) -> Sharding:
    job, totals = fit.job, RowTotals()
    batches: dict[int, list[Outline]] = {}
    faults: list[Fault] = []
    rejected: list[Fault] = []
    touched: dict[str, Touched] = {}
    for report in reports:
        batches[report.number] = report.outlines
        faults += report.faults
        rejected += report.rejected
        touched |= report.touched
        totals.add(report.totals)
    faults = ordered_faults(faults + rejected)
    new = sorted(case for outlines in batches.values() for case in outlines)
    if fit.fault:  # With faulty cases, this is most likely their consequence.
        return Sharding(faults if faults and not job.skip_bad else [*faults, fit.fault])
    if not new and not stored:
        return Sharding(faults)

    held = []
    for row in stored.rows() if stored else ():
        held.append(Outline.of(row))
        totals.add_row(_renewed(row, touched, {}))
    splits = dict(stored.manifest.splits) if stored else {}
    groups = _fill_shards(job, new, splits)
    everyone = [*held, *(case for _, members in groups for case in members)]
    compared = check_cohort(
        Cohort(
            everyone,
            is_resampled=bool(job.recipe.spacing) or len(job.settings.resize) == 1,
            is_resized=bool(job.recipe.resize),
            keeps_axes=job.recipe.orientation == "keep",
            earlier_axes=job.settings.inherited.axis_code,
            earlier_spacing=job.settings.inherited.scanned_spacing,
        )
    )
    for case_id, warnings in compared.items():
        for kind, detail in warnings.items():
            totals.warn(kind, case_id, detail)
    skipped, changed = _skipped(faults, held, new, stored)
    for case_id, cause in changed.items():
        totals.warn("changed_case", case_id, cause)

    groups.sort(key=lambda group: -group[0].bytes)
    positions = dict(_positions(groups, compared))
    return Sharding(
        # With --skip-bad, the fit has left out all that was rejected at first. What is rejected now is in it.
        faults=ordered_faults(list(map(_unskippable, rejected))) if job.skip_bad else faults,
        manifest=draft_manifest(fit, totals, splits, everyone, skipped, stored.manifest if stored else None),
        shards=[ShardTask(shard.path, len(members)) for shard, members in groups],
        positions={
            number: Positions(pack([positions[case.case_id] for case in cases]))
            for number, cases in batches.items()
        },
        earlier_rows=_earlier_rows(stored, touched, compared),
        contents=totals.contents,
    )


def route_cases(
    planned: Packed[list[PlannedCase]], positions: Positions
) -> list[tuple[int, Packed[list[CaseTask]]]]:
    """One batch's cases with their finished rows, by the number of their shard."""
    by_shard = defaultdict(list)
    for case, position in zip(planned.unpack(), positions.packed.unpack(), strict=True):
        warnings = case.row.warnings | (position.warnings or {})
        row = case.row.model_copy(
            update={"shard": position.shard, "first_record": position.first_record, "warnings": warnings}
        )
        task = replace(case.task, first_record=position.first_record, row=row.model_dump_json() + "\n")
        by_shard[position.shard_number].append(task)
    return [(number, pack(tasks)) for number, tasks in by_shard.items()]


def _fill_shards(
    job: Job, cases: Sequence[Outline], splits: dict[str, Split]
) -> list[tuple[Shard, list[Outline]]]:
    """The new shards with their cases. `splits` gains them too."""
    by_split = defaultdict(list)
    for case in cases:
        by_split[case.split].append(case)
    groups = []
    for split in sorted(by_split, key=split_order):
        sizes = [case.size for case in by_split[split]]
        asked = job.recipe.shards if is_training(split) else None
        count = min(len(sizes), asked or max(_FEWEST_SHARDS, math.ceil(sum(sizes) / _SHARD_BYTES)))
        before = splits.get(split, Split(cases=0, records=0, shards=()))
        shards = list(before.shards)
        for number, indices in enumerate(balance(sizes, count)):
            members = [by_split[split][index] for index in indices]
            shard = Shard(
                path=f"{job.work_dir.data_folder}/{split}-{number:05}-of-{count:05}.tfrecord",
                records=sum(case.records for case in members),
                bytes=sum(case.tile_bytes or case.size for case in members),
                crc32c=0,
                draws=sum(case.draws for case in members) or None,
            )
            shards.append(shard)
            groups.append((shard, members))
        records = sum(shard.records for shard in shards)
        splits[split] = Split(cases=before.cases + len(sizes), records=records, shards=tuple(shards))
    return groups


def _positions(
    groups: Sequence[tuple[Shard, list[Outline]]], compared: dict[str, dict[str, str]]
) -> Iterator[tuple[str, Position]]:
    for number, (shard, members) in enumerate(groups):
        first_record = 0
        for case in members:
            yield case.case_id, Position(number, shard.path, first_record, compared.get(case.case_id))
            first_record += case.records


def _skipped(
    faults: Sequence[Fault], held: Sequence[Outline], new: Sequence[Outline], stored: StoredDataset | None
) -> tuple[list[Fault], dict[str, str]]:
    """The faults of the cases that the dataset lacks, and a cause for each faulty one that it holds."""
    if stored is None:
        return list(faults), {}
    held_ids = {case.case_id for case in held}
    mentioned = held_ids | {case.case_id for case in new} | {fault.case_id for fault in faults}
    still_skipped = [fault for fault in stored.manifest.skipped if fault.case_id not in mentioned]
    changed = {fault.case_id: fault.cause.rstrip(".") for fault in faults if fault.case_id in held_ids}
    return still_skipped + [fault for fault in faults if fault.case_id not in held_ids], changed


def _earlier_rows(
    stored: StoredDataset | None, touched: dict[str, Touched], compared: dict[str, dict[str, str]]
) -> Iterator[CaseRow]:
    for row in stored.rows() if stored else ():
        yield _renewed(row, touched, compared.get(row.case_id, {}))


def _renewed(row: CaseRow, touched: dict[str, Touched], compared: dict[str, str]) -> CaseRow:
    """With its new identity, a case whose files were only touched or moved is not read by the next append."""
    identity, unmatched = touched.get(row.case_id, (row.identity, ""))
    own = {kind: detail for kind, detail in row.warnings.items() if kind not in OF_A_COHORT}
    own |= {"unmatched_structures": unmatched} if unmatched else {}
    return row.model_copy(update={"identity": identity, "warnings": own | compared})


def _unskippable(fault: Fault) -> Fault:
    cause = f"{fault.cause} This shows only once other cases are skipped, so --skip-bad cannot skip it too."
    return replace(fault, cause=cause)


def ordered_faults(faults: list[Fault]) -> list[Fault]:
    return sorted(faults, key=lambda fault: (fault.case_id, fault.file, fault.cause))


def _is_unchanged(job: Job, old: Manifest, sharding: Sharding) -> bool:
    totals = RowTotals()
    for row in read_cases(job.out, old):
        totals.add_row(row)
    return totals.contents == sharding.contents


def _delete_stale_shards(work_dir: WorkDir, draft: Manifest, contents: bytes) -> None:
    """An earlier try may have had an older release, less memory and --skip-bad, or files since edited in place."""
    found, seen = storage.snapshot(work_dir.draft), storage.snapshot(work_dir.contents)
    if found is None:
        return
    with suppress(DataError):
        earlier = parse_manifest(found.data, work_dir.draft)
        if (seen is None or seen.data == contents) and all(
            getattr(earlier, key) == getattr(draft, key)
            for key in ("revision", "box", "channels", "labels", "splits")
        ):
            return
    storage.delete(work_dir.out, [file.path for file in data_files(work_dir)])
