"""Warnings: what builds, but should be looked at. Each kind is said once."""

from collections.abc import Iterator, Sequence

from voxelbeam.errors import some
from voxelbeam.manifest import Label, Notice, notice
from voxelbeam.transforms.scan.warning_kinds import WARNING_KINDS
from voxelbeam.transforms.steps.plan.fit import Fit
from voxelbeam.transforms.steps.plan.tally import Tally


def list_notices(fit: Fit, tally: Tally, labels: Sequence[Label]) -> Iterator[Notice]:
    """`labels` have their voxels counted."""
    job, channels = fit.job, fit.channels
    yield from _of_cases(fit, tally)
    yield from job.notices
    if constant := [c.name for c in channels if c.count and not c.std and c.normalize in ("global", "ct")]:
        yield notice(
            "constant", f"Constant over the train split, so its std is taken as 1: {some(constant)}."
        )
    if gaps := _class_gaps(fit, labels):
        message = f"The classes go up to {labels[-1].index}, but no voxel has {some(gaps)}."
        yield notice("class_gaps", f"{message} Close the gaps with --label-map.")
    if job.recipe.folds and not job.recipe.mean and any(c.normalize in ("global", "ct") for c in channels):
        yield notice(
            "fold_statistics", "The statistics span all folds, so each fold's validation cases count too."
        )


def _of_cases(fit: Fit, tally: Tally) -> Iterator[Notice]:
    crop = str(fit.cropping.crop)
    if fit.job.settings.crop.mode == "auto":
        crop += " (chosen by --crop auto)"
    for kind in sorted(tally.warned, key=list(WARNING_KINDS).index):
        warning = WARNING_KINDS[kind]
        cases, details = zip(*tally.first_warned[kind], strict=True)
        yield Notice(
            kind=kind,
            message=warning.message.format(crop=crop, cut=tally.cut_voxels, overlap=tally.overlap_voxels),
            count=tally.warned[kind],
            cases=cases,
            details=details if warning.with_details else (),
        )


def _class_gaps(fit: Fit, labels: Sequence[Label]) -> list[int]:
    """The classes that exist only because a higher one does."""
    job = fit.job
    if job.settings.inherited.labels or job.recipe.classes:
        return []
    declared = {} if job.recipe.label_map else job.settings.classes.names
    return [label.index for label in labels[1:-1] if not label.voxels and label.index not in declared]
