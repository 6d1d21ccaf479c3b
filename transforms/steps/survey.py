"""Survey: the first pass over the voxels. What it learns is cached, so that no case is surveyed twice."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from pydantic import ValidationError

from voxelbeam import storage
from voxelbeam.errors import BadFile, Fault, FaultyCases
from voxelbeam.json_lines import parse_line, write_lines
from voxelbeam.recipe import OPTIONS
from voxelbeam.transforms.case import Case
from voxelbeam.transforms.job import ARITHMETIC_VERSION, REVISION, Job
from voxelbeam.transforms.kinds import kind_of
from voxelbeam.transforms.scan.summary import Summary
from voxelbeam.transforms.steps import wiring
from voxelbeam.transforms.steps.batches import Batch
from voxelbeam.transforms.steps.processes import call
from voxelbeam.transforms.steps.progress import Tick, tick
from voxelbeam.transforms.steps.wiring import Group, Packed, PCollection, SideInput, pack
from voxelbeam.transforms.voxels.orientation import same_place

_LATER_OPTIONS = {name for name, option in OPTIONS.items() if not option.affects_survey}
_REBUILD = "Give it a new name, or build everything again with --overwrite."


@dataclass(frozen=True, slots=True)
class Surveyed:
    case: Case
    summary: Summary


@dataclass(frozen=True, slots=True)
class CachedSummary:
    """A summary from an earlier try, good for the same files under the same settings."""

    identity: str
    settings: str
    summary: Summary


class Touched(NamedTuple):
    """A stored case whose files have changed, and still give the same voxels."""

    identity: str
    unmatched_structures: str
    """Its labels may have gained one."""


@dataclass
class SurveyedBatch:
    number: int
    sound: list[Surveyed] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)
    touched: dict[str, Touched] = field(default_factory=dict)
    """By case, when appending."""
    rejected: list[Fault] = field(default_factory=list)
    """The faults that only a second survey has found. Those cases have counted in its settings."""


@wiring.ptransform
def Survey(batches: PCollection, job: SideInput) -> PCollection:
    """From batches to their summaries and faults."""
    return batches | "Summarise" >> wiring.flat_map(_survey, job)


def _survey(group: Group, job: Job) -> Iterator[Packed[SurveyedBatch]]:
    (batch,), cache = wiring.sorted_out(group, Batch)
    surveyed, counts = call(job, survey_batch, batch, cache, job)
    wiring.count(**counts)
    yield surveyed


def survey_batch(
    batch: Batch, cache: Iterable[Packed[bytes]], job: Job
) -> tuple[Packed[SurveyedBatch], Counter[str]]:
    """The surveyed batch, and what it adds to the job's counters."""
    settings = _settings(job)
    cached = {item.identity: item.summary for item in _parsed(cache) if item.settings == settings}
    surveyed, counts, fresh = SurveyedBatch(batch.number), Counter[str](), []
    for case in batch.cases():
        summary = None if case.faults else cached.get(case.identity)
        try:
            if summary is None:
                counts.update(cases_surveyed=1, bytes_surveyed=case.size)
                summary = kind_of(job).summarise(case, job)
                fresh.append(CachedSummary(case.identity, settings, summary))
            _check_as_stored(case, summary)
        except (BadFile, FaultyCases) as error:
            surveyed.faults += faults_of(case, error)
            counts.update(cases_faulty=1)
            tick(job.progress, Tick.FAULTY)
            continue
        if case.stored and case.stored.case_id == case.case_id:
            surveyed.touched[case.case_id] = Touched(
                case.identity, summary.warnings.get("unmatched_structures", "")
            )
        else:
            surveyed.sound.append(Surveyed(case, summary))
        tick(job.progress, Tick.SURVEYED)
    if fresh:
        name = _digest(settings, *sorted(item.identity for item in fresh))
        write_lines(storage.join(job.work_dir.surveys, f"{name}.jsonl"), CachedSummary, fresh)
    return pack(surveyed), counts


def faults_of(case: Case, error: BadFile | FaultyCases) -> list[Fault]:
    faults = [error.fault] if isinstance(error, BadFile) else error.faults
    return [replace(fault, case_id=case.case_id) for fault in faults]


def _parsed(cache: Iterable[Packed[bytes]]) -> Iterator[CachedSummary]:
    for line in cache:
        with suppress(ValidationError):
            yield parse_line(line.unpack(), CachedSummary)


def _check_as_stored(case: Case, summary: Summary) -> None:
    if case.stored is None:
        return
    if case.stored.case_id != case.case_id:
        if case.stored.digest == summary.digest:
            cause = f"The dataset already holds these files, as the case {case.stored.case_id}."
            raise BadFile(
                case.place, cause, "Append only the new files, or build everything again with --overwrite."
            )
        return  # A new scan has taken an old one's path.
    was, now = case.stored.grid, (summary.source.grid if summary.source else None)
    if was and now and not same_place(was, now):
        cause = f"The dataset already holds this case, on another grid: it had {was}, and now has {now}."
        raise BadFile(case.place, cause, _REBUILD)
    if case.stored.digest != summary.digest:
        if case.stored.digest.partition("-")[0] == summary.digest.partition("-")[0]:
            cause = "The dataset already holds this case, with other voxels in its label."
            raise BadFile(
                case.place, cause, "To take the new label in, build everything again with --overwrite."
            )
        raise BadFile(case.place, "The dataset already holds this case, with other voxels.", _REBUILD)


def _settings(job: Job) -> str:
    recipe = job.recipe.model_dump_json(exclude=_LATER_OPTIONS)
    return _digest(
        ARITHMETIC_VERSION,
        REVISION,
        recipe,
        job.settings.channels,
        job.settings.classes,
        job.settings.inherited,
    )


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]
