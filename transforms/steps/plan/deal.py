"""The one step that sees every case: it deals them out to shards, and drafts the manifest."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from voxelbeam.errors import Fault
from voxelbeam.manifest import CaseRow, Manifest, Shard, Split
from voxelbeam.transforms.job import Job, is_training, split_order
from voxelbeam.transforms.kinds import CaseTask
from voxelbeam.transforms.steps.packed import Packed, pack
from voxelbeam.transforms.steps.plan.cases import BatchReport, PlannedCase
from voxelbeam.transforms.steps.plan.comparison import COMPARED_KINDS, Outline, compare_cases, other_axes
from voxelbeam.transforms.steps.plan.draft import draft_manifest
from voxelbeam.transforms.steps.plan.fit import Fit
from voxelbeam.transforms.steps.plan.shards import balance, shard_count
from voxelbeam.transforms.steps.plan.tally import Tally
from voxelbeam.transforms.steps.survey import Touched


@dataclass(frozen=True, slots=True)
class ShardTask:
    """A shard to write. Its cases reach the writer apart from this, from the workers that planned them."""

    path: str
    cases: int


class Seat(NamedTuple):
    """Where a case goes, and the warnings that it has from being compared with the others."""

    shard_number: int
    shard: str
    first_record: int
    warnings: dict[str, str] | None


@dataclass(frozen=True)
class Seats:
    """Those of one batch, in the order of its planned cases."""

    packed: Packed[list[Seat]]


@dataclass(frozen=True)
class StoredDataset:
    """The dataset that is appended to. Its rows are read as a stream, each time that they are needed."""

    manifest: Manifest
    rows: Callable[[], Iterable[CaseRow]]


@dataclass
class Deal:
    faults: list[Fault]
    """Those that stop the build."""
    manifest: Manifest | None = None
    """With estimates for the new shards' sizes. None if no dataset can be made, even by skipping cases."""
    shards: list[ShardTask] = field(default_factory=list)
    """The largest first. A shard's number is its place here."""
    seats: dict[int, Seats] = field(default_factory=dict)
    """By batch."""
    earlier_rows: Iterable[CaseRow] = ()
    contents: int = 0


def deal_cases(reports: Iterable[BatchReport], fit: Fit, stored: StoredDataset | None = None) -> Deal:
    job, tally = fit.job, Tally()
    batches: dict[int, list[Outline]] = {}
    faults: list[Fault] = []
    rejected: list[Fault] = []
    touched: dict[str, Touched] = {}
    for report in reports:
        batches[report.number] = report.outlines
        faults += report.faults
        rejected += report.rejected
        touched |= report.touched
        tally.add(report.tally)
    faults = _ordered(faults + rejected)
    new = sorted(case for outlines in batches.values() for case in outlines)
    if fit.fault:  # With faulty cases, this is most likely their consequence.
        return Deal(faults if faults and not job.skip_bad else [*faults, fit.fault])
    if not new and not stored:
        return Deal(faults)

    held = []
    for row in stored.rows() if stored else ():
        held.append(Outline.of(row))
        tally.add_row(_renewed(row, touched, {}))
    splits = dict(stored.manifest.splits) if stored else {}
    groups = _fill_shards(job, new, splits)
    everyone = [*held, *(case for _, members in groups for case in members)]
    compared = compare_cases(everyone, resampled=bool(job.recipe.spacing))
    if job.recipe.orientation == "keep":
        for case_id, detail in other_axes(everyone, job.settings.inherited.axis_code).items():
            compared.setdefault(case_id, {})["other_axes"] = detail
    for case_id, warnings in compared.items():
        for kind, detail in warnings.items():
            tally.warn(kind, case_id, detail)
    skipped, changed = _skipped(faults, held, new, stored)
    for case_id, cause in changed.items():
        tally.warn("changed_case", case_id, cause)

    groups.sort(key=lambda group: -group[0].bytes)
    seats = dict(_seats(groups, compared))
    return Deal(
        # With --skip-bad, the fit has left out all that was rejected at first. What is rejected now is in it.
        faults=_ordered(list(map(_unskippable, rejected))) if job.skip_bad else faults,
        manifest=draft_manifest(fit, tally, splits, everyone, skipped, stored.manifest if stored else None),
        shards=[ShardTask(shard.path, len(members)) for shard, members in groups],
        seats={
            number: Seats(pack([seats[case.case_id] for case in cases])) for number, cases in batches.items()
        },
        earlier_rows=_earlier_rows(stored, touched, compared),
        contents=tally.contents,
    )


def seat_cases(planned: Packed[list[PlannedCase]], seats: Seats) -> list[tuple[int, Packed[list[CaseTask]]]]:
    """One batch's cases with their finished rows, by the number of their shard."""
    by_shard = defaultdict(list)
    for case, seat in zip(planned.unpack(), seats.packed.unpack(), strict=True):
        warnings = case.row.warnings | (seat.warnings or {})
        row = case.row.model_copy(
            update={"shard": seat.shard, "first_record": seat.first_record, "warnings": warnings}
        )
        task = replace(case.task, first_record=seat.first_record, row=row.model_dump_json() + "\n")
        by_shard[seat.shard_number].append(task)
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
        count = shard_count(sizes, job.recipe.shards if is_training(split) else None)
        before = splits.get(split, Split(cases=0, records=0, shards=()))
        shards = list(before.shards)
        for number, indices in enumerate(balance(sizes, count)):
            members = [by_split[split][index] for index in indices]
            shard = Shard(
                path=f"{job.data_folder}/{split}-{number:05}-of-{count:05}.tfrecord",
                records=sum(case.records for case in members),
                bytes=sum(case.size for case in members),
                crc32c=0,
                draws=sum(case.draws for case in members) or None,
            )
            shards.append(shard)
            groups.append((shard, members))
        records = sum(shard.records for shard in shards)
        splits[split] = Split(cases=before.cases + len(sizes), records=records, shards=tuple(shards))
    return groups


def _seats(
    groups: Sequence[tuple[Shard, list[Outline]]], compared: dict[str, dict[str, str]]
) -> Iterator[tuple[str, Seat]]:
    for number, (shard, members) in enumerate(groups):
        first_record = 0
        for case in members:
            yield case.case_id, Seat(number, shard.path, first_record, compared.get(case.case_id))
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
    own = {kind: detail for kind, detail in row.warnings.items() if kind not in COMPARED_KINDS}
    own |= {"unmatched_structures": unmatched} if unmatched else {}
    return row.model_copy(update={"identity": identity, "warnings": own | compared})


def _unskippable(fault: Fault) -> Fault:
    cause = f"{fault.cause} This shows only once other cases are skipped, so --skip-bad cannot skip it too."
    return replace(fault, cause=cause)


def _ordered(faults: list[Fault]) -> list[Fault]:
    return sorted(faults, key=lambda fault: (fault.case_id, fault.file, fault.cause))
