"""Planning each case of a batch: its box, its scaling and its row. Any worker can, given the `Fit`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from voxelbeam.errors import BadFile, Fault
from voxelbeam.manifest import CaseRow, Channel, Statistics
from voxelbeam.records import numpy_dtype
from voxelbeam.transforms.kinds import kind_of
from voxelbeam.transforms.model.packed import Packed, pack
from voxelbeam.transforms.model.shard_task import CaseTask
from voxelbeam.transforms.model.summary import Surveyed
from voxelbeam.transforms.steps.plan.channels import case_scaling, case_statistics
from voxelbeam.transforms.steps.plan.classes import own_values
from voxelbeam.transforms.steps.plan.comparison import Outline
from voxelbeam.transforms.steps.plan.fit import Fit
from voxelbeam.transforms.steps.plan.tally import Tally
from voxelbeam.transforms.steps.survey import SurveyedBatch, Touched

_FLAT_STD = 0.1
_SCALE_RATIO = 10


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
    kind, box = kind_of(job), fit.cropping.box(summary, job)
    statistics = case_statistics(job, summary, box)
    scaling = tuple(map(case_scaling, fit.channels, statistics, summary.channels))
    stored = kind.storage_of(case, summary, box, scaling, job)

    size, label_voxels, ignored = stored.image_bytes, None, summary.ignored_within(box)
    if summary.label_voxels is not None and fit.label_dtype:
        background = box.voxels - sum(summary.label_voxels.values()) - ignored
        label_voxels = {0: background, **summary.label_voxels}
        size += box.voxels * numpy_dtype(fit.label_dtype).itemsize
    warnings = summary.warnings | stored.warnings
    if fit.cropping.needs_own_box(summary, job):
        warnings["own_box"] = str(box)
    if job.inherited.channels and (scales := _other_scales(fit.channels, statistics)):
        warnings["other_scale"] = scales
    elif flat := _flattened(fit.channels, statistics):
        warnings["flattened"] = flat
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
        statistics=statistics,
        scaling=scaling,
        label_voxels=label_voxels,
        label_voxels_cut=summary.label_voxels_cut,
        ignored_voxels=ignored,
        overlap_voxels=summary.overlap_voxels,
        label_values=own_values(item, fit.labels, fit.label_values, job),
        targets=case.targets,
        warnings=warnings,
    )
    task = CaseTask(case, summary.digest, box, scaling, fit.label_dtype, summary.duplicates, stored.records)
    return PlannedCase(row, task, size)


def _planned(batch: SurveyedBatch, fit: Fit) -> Iterator[tuple[Surveyed, PlannedCase | Fault]]:
    for item in () if fit.fault else batch.sound:
        try:
            yield item, plan_case(item, fit)
        except BadFile as error:
            yield item, replace(error.fault, case_id=item.case.case_id)


def _flattened(channels: Sequence[Channel], statistics: Sequence[Statistics]) -> str:
    return ", ".join(
        f"{channel.name} has std {own.std / channel.scaling.scale:.2g}"
        for channel, own in zip(channels, statistics, strict=True)
        if channel.normalize == "global" and channel.std and own.count
        if own.std < _FLAT_STD * channel.scaling.scale
    )


def _other_scales(channels: Sequence[Channel], statistics: Sequence[Statistics]) -> str:
    """Only `global` trusts the scale to be the same. A clip is watched by `contrast_lost`."""
    return ", ".join(
        f"{channel.name} has std {own.std:.4g} against {channel.std:.4g}"
        for channel, own in zip(channels, statistics, strict=True)
        if channel.normalize == "global" and channel.std and own.count
        if not 1 / _SCALE_RATIO <= own.std / channel.std <= _SCALE_RATIO
    )
