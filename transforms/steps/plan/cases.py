"""Planning each case of a batch: its box, its scaling and its row. Any worker can, given the `Fit`."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from voxelbeam.errors import BadFile, Fault
from voxelbeam.manifest import CaseRow
from voxelbeam.records import numpy_dtype
from voxelbeam.transforms.kinds import CaseTask, kind_of
from voxelbeam.transforms.scan.plan import plan_scan
from voxelbeam.transforms.steps.packed import Packed, pack
from voxelbeam.transforms.steps.plan.classes import own_values
from voxelbeam.transforms.steps.plan.comparison import Outline
from voxelbeam.transforms.steps.plan.fit import Fit
from voxelbeam.transforms.steps.plan.tally import Tally
from voxelbeam.transforms.steps.survey import Surveyed, SurveyedBatch, Touched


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
    """The cases that were read well, and that records cannot hold in the dataset's box and scaling."""
    outlines: list[Outline] = field(default_factory=list)
    tally: Tally = field(default_factory=Tally)


def plan_batch(
    packed: Packed[SurveyedBatch], fit: Fit
) -> tuple[int, Packed[list[PlannedCase]], Packed[BatchReport]]:
    """The batch's number, its planned cases, and its report."""
    batch = packed.unpack()
    report, planned = BatchReport(batch.number, batch.faults, batch.touched), []
    for _, result in _planned(batch, fit):
        if isinstance(result, Fault):
            report.rejected.append(result)
        else:
            planned.append(result)
            report.outlines.append(Outline.of(result.row, result.size))
            report.tally.add_row(result.row)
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
    kind, plan = kind_of(job), plan_scan(case.place, summary, fit.cropping, fit.channels, job.settings)
    box, scaling = plan.box, plan.scaling
    stored = kind.size_of(case, summary, box, job)

    size, label_voxels, ignored = stored.image_bytes, None, summary.ignored_within(box)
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
        grid=summary.grid if kind.STORES_ARRAYS else None,
        box=box if kind.STORES_ARRAYS else None,
        statistics=plan.statistics,
        scaling=scaling,
        label_voxels=label_voxels,
        label_voxels_cut=summary.label_voxels_cut,
        ignored_voxels=ignored,
        overlap_voxels=summary.overlap_voxels,
        label_values=own_values(item, fit.labels, fit.label_values, job),
        targets=case.targets,
        warnings=plan.warnings,
    )
    task = CaseTask(case, summary.digest, box, scaling, fit.label_dtype, summary.duplicates, stored.records)
    return PlannedCase(row, task, size)


def _planned(batch: SurveyedBatch, fit: Fit) -> Iterator[tuple[Surveyed, PlannedCase | Fault]]:
    for item in () if fit.fault else batch.sound:
        try:
            yield item, plan_case(item, fit)
        except BadFile as error:
            yield item, replace(error.fault, case_id=item.case.case_id)
