"""Each channel's statistics, and the scaling that follows from them."""

from voxelbeam.errors import BadFile
from voxelbeam.manifest import Channel, Scaling, Statistics
from voxelbeam.transforms.job import Job
from voxelbeam.transforms.scan.plan import with_zeros, z_score
from voxelbeam.transforms.statistics.histogram import Histogram
from voxelbeam.transforms.statistics.moments import Moments
from voxelbeam.transforms.statistics.totals import Totals

_CT_PERCENTILES = (0.5, 99.5)


def fit_channels(job: Job, totals: Totals, stored: int, scanned: int) -> tuple[Channel, ...]:
    """`stored` counts the voxels in the train cases' boxes, and `scanned` those of them that are no padding."""
    if job.settings.inherited.channels:
        return job.settings.inherited.channels
    has_train = bool(totals.moments)
    if (
        not has_train
        and not job.recipe.mean
        and any(spec.method in ("global", "ct") for spec in job.settings.channels)
    ):
        cause = "The train split is empty, so there are no statistics to normalise by."
        raise BadFile(
            job.out, cause, "Lower --validation, or use --fit-from, --mean and --std, or --normalize case."
        )
    channels = []
    for index, spec in enumerate(job.settings.channels):
        moments = with_zeros(
            totals.moments[index] if has_train else Moments(), spec, stored, scanned, job.settings
        )
        statistics = moments.statistics()
        scaling = _scaling(job, index, statistics, totals.histograms[index] if has_train else Histogram())
        channels.append(
            Channel(name=spec.name, normalize=spec.method, ct=spec.ct, scaling=scaling, **dict(statistics))
        )
    return tuple(channels)


def _scaling(job: Job, index: int, statistics: Statistics, histogram: Histogram) -> Scaling:
    spec, recipe = job.settings.channels[index], job.recipe
    if recipe.mean and recipe.std:
        return Scaling(shift=recipe.mean[index], scale=recipe.std[index], clip=job.settings.clip)
    if spec.method == "rgb":
        return Scaling(scale=255.0, clip=job.settings.clip)
    if spec.method in ("none", "case", "range"):
        return Scaling(clip=job.settings.clip)
    if not statistics.count and spec.mask == "label":
        cause = (
            f"Channel {spec.name} is normalised by the labelled voxels of the train split, which has none."
        )
        remedy = "Add labelled train cases, or use --normalize global with --mask nonzero."
        if job.settings.asked.classes:
            remedy = f"Check that --classes matches the names of their structures. If it does: {remedy}"
        raise BadFile(job.out, cause, remedy)
    if spec.method == "ct":
        low, high = map(histogram.percentile, _CT_PERCENTILES)
        return z_score(statistics, (low, high))
    return z_score(statistics, job.settings.clip)
