"""Each channel's statistics, and the scaling that follows from them."""

from voxelbeam.errors import BadFile
from voxelbeam.geometry import Box
from voxelbeam.manifest import Channel, Scaling, Statistics
from voxelbeam.transforms.model.job import ChannelSpec, Job
from voxelbeam.transforms.model.summary import ChannelSummary, Summary
from voxelbeam.transforms.statistics.histogram import Histogram
from voxelbeam.transforms.statistics.moments import Moments
from voxelbeam.transforms.statistics.totals import Totals

_CT_PERCENTILES = (0.5, 99.5)


def fit_channels(job: Job, totals: Totals, stored: int, scanned: int) -> tuple[Channel, ...]:
    """`stored` counts the voxels in the train cases' boxes, and `scanned` those of them that are no padding."""
    if job.inherited.channels:
        return job.inherited.channels
    has_train = bool(totals.moments)
    if (
        not has_train
        and not job.recipe.mean
        and any(spec.method in ("global", "ct") for spec in job.channels)
    ):
        cause = "The train split is empty, so there are no statistics to normalise by."
        raise BadFile(
            job.out, cause, "Lower --validation, or use --fit-from, --mean and --std, or --normalize case."
        )
    channels = []
    for index, spec in enumerate(job.channels):
        moments = _with_zeros(totals.moments[index] if has_train else Moments(), spec, stored, scanned, job)
        statistics = moments.statistics()
        scaling = _scaling(job, index, statistics, totals.histograms[index] if has_train else Histogram())
        channels.append(
            Channel(name=spec.name, normalize=spec.method, ct=spec.ct, scaling=scaling, **dict(statistics))
        )
    return tuple(channels)


def case_statistics(job: Job, summary: Summary, box: Box) -> tuple[Statistics, ...]:
    scanned = (box & Box.whole(summary.grid.shape)).voxels
    return tuple(
        _with_zeros(channel.moments, spec, box.voxels, scanned, job).statistics()
        for spec, channel in zip(job.channels, summary.channels, strict=True)
    )


def case_scaling(channel: Channel, own: Statistics, found: ChannelSummary) -> Scaling:
    clip = channel.scaling.clip
    if channel.normalize == "range":
        low, high = (min(max(end, clip[0]), clip[1]) if clip else end for end in (found.low, found.high))
        return Scaling(shift=low, scale=high - low or 1.0, clip=clip)
    return _z_score(own, clip) if channel.normalize == "case" else channel.scaling


def _with_zeros(moments: Moments, spec: ChannelSpec, stored: int, scanned: int, job: Job) -> Moments:
    """Add the zero and padding voxels that the mask counts. The survey cannot, as they depend on the box."""
    if spec.mask == "label" or (spec.mask == "nonzero" and not spec.ct):
        return moments
    zeros = Moments.repeated(_clipped(0.0, job), scanned - moments.count)
    padding = Moments.repeated(_clipped(spec.fill, job), stored - scanned if spec.mask == "none" else 0)
    return moments + zeros + padding


def _clipped(value: float, job: Job) -> float:
    return min(max(value, job.clip[0]), job.clip[1]) if job.clip else value


def _scaling(job: Job, index: int, statistics: Statistics, histogram: Histogram) -> Scaling:
    spec, recipe = job.channels[index], job.recipe
    if recipe.mean and recipe.std:
        return Scaling(shift=recipe.mean[index], scale=recipe.std[index], clip=job.clip)
    if spec.method == "rgb":
        return Scaling(scale=255.0, clip=job.clip)
    if spec.method in ("none", "case", "range"):
        return Scaling(clip=job.clip)
    if not statistics.count and spec.mask == "label":
        cause = (
            f"Channel {spec.name} is normalised by the labelled voxels of the train split, which has none."
        )
        remedy = "Add labelled train cases, or use --normalize global with --mask nonzero."
        if job.asked.classes:
            remedy = f"Check that --classes matches the names of their structures. If it does: {remedy}"
        raise BadFile(job.out, cause, remedy)
    if spec.method == "ct":
        low, high = map(histogram.percentile, _CT_PERCENTILES)
        return _z_score(statistics, (low, high))
    return _z_score(statistics, job.clip)


def _z_score(statistics: Statistics, clip: tuple[float, float] | None) -> Scaling:
    return Scaling(shift=statistics.mean, scale=statistics.std or 1.0, clip=clip)
