"""Plan: each case's box, scaling and row, on any worker. Screen tries the same, to leave out what it fails on."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

from voxelbeam.errors import BadFile, Fault, some
from voxelbeam.manifest import CaseRow
from voxelbeam.records import numpy_dtype
from voxelbeam.transforms.job import REVISION
from voxelbeam.transforms.kinds import CaseTask, kind_of
from voxelbeam.transforms.plausibility.cohort import Outline
from voxelbeam.transforms.scan.plan import plan_scan
from voxelbeam.transforms.scan.summary import Summary
from voxelbeam.transforms.steps import wiring
from voxelbeam.transforms.steps.draft import RowTotals
from voxelbeam.transforms.steps.fit import Fit, FitDataset
from voxelbeam.transforms.steps.processes import call
from voxelbeam.transforms.steps.survey import Surveyed, SurveyedBatch, Touched
from voxelbeam.transforms.steps.wiring import Packed, PCollection, SideInput, pack


@dataclass(frozen=True, slots=True)
class PlannedCase:
    row: CaseRow
    """Without its shard yet."""
    task: CaseTask
    size: int


@dataclass
class BatchReport:
    """The little of a planned batch that is gathered in one place."""

    number: int
    faults: list[Fault]
    touched: dict[str, Touched]
    rejected: list[Fault] = field(default_factory=list)
    """The cases that were read well, and that records cannot hold in the dataset's spacing, box and scaling."""
    outlines: list[Outline] = field(default_factory=list)
    totals: RowTotals = field(default_factory=RowTotals)

    def add(self, case: PlannedCase, summary: Summary) -> None:
        self.outlines.append(Outline.of(case.row, case.size, summary.tile_bytes))
        self.totals.add_row(case.row)


@wiring.ptransform
def Plan(surveyed: PCollection, fit: SideInput) -> PCollection:
    """From surveyed batches to their planned cases, by the batch's number, and to their `reports`, under one key."""
    return surveyed | "PlanCases" >> wiring.flat_map(_plan, fit, tags=["reports"])


def _plan(batch: Packed[SurveyedBatch], fit: Fit) -> Iterator[object]:
    number, planned, report = call(fit.job, plan_batch, batch, fit)
    yield number, planned
    yield wiring.tagged("reports", (0, report))


@wiring.ptransform
def Screen(surveyed: PCollection, job: SideInput) -> PCollection:
    """Makes a fault of each case that a first fit cannot store, so that it counts in no box or statistic."""
    first_fit = wiring.only_value(surveyed | FitDataset(job))
    return surveyed | "Reject" >> wiring.flat_map(_screen, first_fit)


def _screen(batch: Packed[SurveyedBatch], fit: Fit) -> Iterator[Packed[SurveyedBatch]]:
    yield call(fit.job, screen_batch, batch, fit)


def plan_batch(
    packed: Packed[SurveyedBatch], fit: Fit
) -> tuple[int, Packed[list[PlannedCase]], Packed[BatchReport]]:
    """The batch's number, its planned cases, and its report."""
    batch = packed.unpack()
    report, planned = BatchReport(batch.number, batch.faults, batch.touched, batch.rejected), []
    for item, result in _planned(batch, fit):
        if isinstance(result, Fault):
            report.rejected.append(result)
        else:
            planned.append(result)
            report.add(result, item.summary)
    return batch.number, pack(planned), pack(report)


def screen_batch(packed: Packed[SurveyedBatch], fit: Fit) -> Packed[SurveyedBatch]:
    """The batch with each case that cannot be planned as a fault, so that a second fit leaves it out."""
    batch = packed.unpack()
    rejected = {
        item.case.case_id: result for item, result in _planned(batch, fit) if isinstance(result, Fault)
    }
    if not rejected:
        return packed
    sound = [item for item in batch.sound if item.case.case_id not in rejected]
    return pack(replace(batch, sound=sound, faults=[*batch.faults, *rejected.values()]))


def plan_case(item: Surveyed, fit: Fit) -> PlannedCase:
    """Raises `BadFile` if records cannot hold the case."""
    case, summary, job = item.case, item.summary, fit.job
    plan = plan_scan(case.place, summary, fit.cropping, fit.channels, job.settings)
    box, scaling = plan.box, plan.scaling
    stored = kind_of(job).size_of(case, summary, box, job)

    size, label_voxels, unknown = stored.image_bytes, None, _unknown_classes(item, fit)
    ignored = box.voxels if case.unlabelled == "train" else summary.ignored_within(box)
    warnings = dict(plan.warnings)
    if unknown and not case.unlabelled:
        warnings["class_unknown"] = some(fit.labels[index].name for index in unknown)
    if summary.label_voxels is not None and fit.label_dtype:
        background = box.voxels - sum(summary.label_voxels.values()) - ignored
        label_voxels = {0: background, **summary.label_voxels}
        size += box.voxels * numpy_dtype(fit.label_dtype).itemsize
    row = CaseRow(
        case_id=case.case_id,
        subject=case.subject,
        split=case.split,
        shape=stored.shape,
        shard="",
        first_record=0,
        records=stored.records,
        duplicates=summary.duplicates,
        files=case.recorded_paths,
        identity=case.identity,
        digest=summary.digest,
        source=summary.source,
        grid=summary.grid if job.stores_arrays else None,
        box=box if job.stores_arrays else None,
        statistics=plan.statistics,
        scaling=scaling,
        label_voxels=label_voxels,
        label_voxels_cut=summary.label_voxels_cut,
        ignored_voxels=ignored,
        overlap_voxels=summary.overlap_voxels,
        label_values=_own_values(item, fit),
        descriptions=summary.descriptions,
        structures=summary.structures,
        targets=case.targets,
        unlabelled=case.unlabelled,
        unknown_classes=unknown,
        missing_channels=case.missing_channels,
        stratum=case.stratum,
        warnings=warnings,
        revision=REVISION if job.append and job.settings.inherited.revision < REVISION else 0,
    )
    task = CaseTask(
        case, summary.digest, box, scaling, fit.label_dtype, summary.duplicates, stored.records, unknown
    )
    return PlannedCase(row, task, size)


def _unknown_classes(item: Surveyed, fit: Fit) -> tuple[int, ...]:
    """Of a case that has no finding, every class is known."""
    unlabelled, summary = item.case.unlabelled, item.summary
    may_be_unknown = fit.job.recipe.absent_class == "unknown" and unlabelled != "background"
    if summary.label_voxels is None or not may_be_unknown:
        return ()
    return tuple(label.index for label in fit.labels[1:] if label.index not in summary.annotated)


def _planned(batch: SurveyedBatch, fit: Fit) -> Iterator[tuple[Surveyed, PlannedCase | Fault]]:
    for item in () if fit.fault else batch.sound:
        try:
            yield item, plan_case(item, fit)
        except BadFile as error:
            yield item, replace(error.fault, case_id=item.case.case_id)


def _own_values(item: Surveyed, fit: Fit) -> dict[int, int]:
    """The classes that have another value in this case's source than the dataset's labels give, with that value."""
    case, asked = item.case, fit.job.recipe.label_map or {}
    label_map = case.label_map | asked
    # The best evidence first: its own label, those of its kind, its layout, and the map that it was given.
    evidence = [
        _lowest_values(item.summary.label_values.items()),
        _lowest_values(fit.label_values.get(tuple(sorted(case.label_map.items())), ())),
        _lowest_values((value, label_map.get(value, value)) for value in case.source_values.values()),
        _lowest_values(asked.items()),
    ]
    own = {}
    for label in fit.labels[1:]:
        if label.index in asked.values() and label_map.get(label.value, label.value) == label.index:
            continue  # What --label-map has merged comes back as one value in every case.
        value = next((values[label.index] for values in evidence if label.index in values), label.value)
        if value != label.value:
            own[label.index] = value
    return own


def _lowest_values(pairs: Iterable[tuple[int, int]]) -> dict[int, int]:
    """From pairs of a value and its class, each class's lowest value."""
    return {index: value for value, index in sorted(pairs, reverse=True)}
