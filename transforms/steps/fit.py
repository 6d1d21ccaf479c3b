"""FitDataset: what all cases share, which is the box, each channel's scaling, and the classes."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import zip_longest

from voxelbeam.errors import BadFile, Fault
from voxelbeam.geometry import EMPTY_BOX, Box, Shape
from voxelbeam.manifest import Channel, Label, Scaling, Statistics
from voxelbeam.transforms.case import is_training
from voxelbeam.transforms.job import Job
from voxelbeam.transforms.scan.plan import Cropping, own_box, with_zeros, z_score
from voxelbeam.transforms.scan.settings import ScanSettings
from voxelbeam.transforms.statistics.histogram import Histogram
from voxelbeam.transforms.statistics.moments import Moments
from voxelbeam.transforms.steps import wiring
from voxelbeam.transforms.steps.processes import call
from voxelbeam.transforms.steps.survey import Surveyed, SurveyedBatch
from voxelbeam.transforms.steps.wiring import Packed, PCollection, SideInput
from voxelbeam.transforms.voxels.labels import label_type

_CT_PERCENTILES = (0.5, 99.5)
LabelMap = tuple[tuple[int, int], ...]
"""A layout's map from source value to class. Cases that share one share their source's numbering."""


@dataclass
class CohortSums:
    """What must be known of all cases together before one can be planned. It adds up exactly, in any order."""

    box: Box = EMPTY_BOX
    """Around all cases' own."""
    shapes: set[Shape] = field(default_factory=set)
    moments: tuple[Moments, ...] = ()
    """Each channel's, over the train cases. Empty if there are none."""
    histograms: tuple[Histogram, ...] = ()
    train_shapes: Counter[tuple[int, Shape]] = field(default_factory=Counter)
    """This and the next two are by channel, over the train cases that have it."""
    train_stored: Counter[int] = field(default_factory=Counter)
    """The voxels in their own boxes."""
    train_scanned: Counter[int] = field(default_factory=Counter)
    """Those of them that are no padding."""
    label_values: dict[LabelMap, set[tuple[int, int]]] = field(default_factory=dict)
    """Each source value that occurs, with its class. Empty if no case has a label."""
    masks: int = 0
    ct_lead: Counter[int] = field(default_factory=Counter)
    """For each channel, how many more cases look like a CT than do not."""

    @classmethod
    def of(cls, item: Surveyed, settings: ScanSettings) -> "CohortSums":
        summary, shape = item.summary, item.summary.grid.shape
        sums = cls(summary.box, {shape})
        present = {index: channel for index, channel in enumerate(summary.channels) if not channel.is_missing}
        for index, channel in present.items():
            sums.ct_lead[index] = 1 if channel.profile.looks_like_ct else -1
        if is_training(item.case.split):
            box = own_box(summary, settings)
            sums.moments = tuple(channel.moments for channel in summary.channels)
            sums.histograms = summary.histograms
            for index in present:
                sums.train_shapes[index, shape] = 1
                sums.train_stored[index] = box.voxels
                sums.train_scanned[index] = (box & Box.whole(shape)).voxels
        if summary.label_voxels is not None:
            sums.label_values[tuple(sorted(item.case.label_map.items()))] = set(summary.label_values.items())
            sums.masks = summary.masks
        return sums

    def add(self, other: "CohortSums") -> None:
        self.box |= other.box
        self.shapes |= other.shapes
        self.moments = tuple(a + b for a, b in zip_longest(self.moments, other.moments, fillvalue=Moments()))
        histograms = zip_longest(self.histograms, other.histograms, fillvalue=Histogram())
        self.histograms = tuple(a + b for a, b in histograms)
        self.train_shapes.update(other.train_shapes)
        self.train_stored.update(other.train_stored)
        self.train_scanned.update(other.train_scanned)
        for label_map, pairs in other.label_values.items():
            self.label_values.setdefault(label_map, set()).update(pairs)
        self.masks = max(self.masks, other.masks)
        self.ct_lead.update(other.ct_lead)


@dataclass(frozen=True)
class Fit:
    job: Job
    cropping: Cropping
    channels: tuple[Channel, ...]
    labels: tuple[Label, ...]
    """With no voxels counted yet."""
    label_values: dict[LabelMap, set[tuple[int, int]]]
    fault: Fault | None = None
    """Why no dataset can be made, even by skipping cases."""

    @property
    def ignores(self) -> bool:
        return bool(self.labels) and self.job.settings.ignores

    @property
    def label_dtype(self) -> str | None:
        return label_type(len(self.labels) - 1, self.ignores).name if self.labels else None


@wiring.ptransform
def FitDataset(surveyed: PCollection, job: SideInput) -> PCollection:
    """From surveyed batches to the one `Fit`."""
    return (
        surveyed
        | "SumBatch" >> wiring.flat_map(_sum, job)
        | "SumCohort" >> wiring.summed(CohortSums)
        | "Fit" >> wiring.flat_map(_fit, job)
    )


def _sum(batch: Packed[SurveyedBatch], job: Job) -> Iterator[tuple[int, CohortSums]]:
    yield 0, call(job, sum_batch, batch, job.settings)


def _fit(total: tuple[int, CohortSums], job: Job) -> Iterator[Fit]:
    yield fit_dataset(total[1], job)


def sum_batch(batch: Packed[SurveyedBatch], settings: ScanSettings) -> CohortSums:
    sums = CohortSums()
    for item in batch.unpack().sound:
        sums.add(CohortSums.of(item, settings))
    return sums


def fit_dataset(sums: CohortSums, job: Job) -> Fit:
    cropping = Cropping.choose(job.settings, sums.shapes, sums.box)
    stored, scanned = sums.train_stored, sums.train_scanned
    if shared := cropping.shared:
        stored, scanned = Counter(), Counter()
        for (index, shape), cases in sums.train_shapes.items():
            stored[index] += shared.voxels * cases
            scanned[index] += (shared & Box.whole(shape)).voxels * cases
    try:
        channels = _fit_channels(job, sums, stored, scanned)
    except BadFile as error:
        return Fit(job, cropping, (), (), {}, error.fault)
    return Fit(job, cropping, channels, _name_classes(job, sums), sums.label_values)


def _fit_channels(
    job: Job, sums: CohortSums, stored: Counter[int], scanned: Counter[int]
) -> tuple[Channel, ...]:
    """`stored` counts the voxels in the train cases' boxes, and `scanned` those of them that are no padding."""
    if job.settings.inherited.channels:
        return job.settings.inherited.channels
    has_train = bool(sums.moments)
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
        if has_train and not stored[index]:
            cause = f"No case of the train split has the channel {spec.name}."
            raise BadFile(job.out, cause, "Check its name, or leave it out of --modalities.")
        moments = sums.moments[index] if has_train else Moments()
        moments = with_zeros(moments, spec, stored[index], scanned[index])
        statistics = moments.statistics()
        scaling = _scaling(job, index, statistics, sums.histograms[index] if has_train else Histogram())
        looks_like_ct = index in sums.ct_lead and sums.ct_lead[index] >= 0
        channels.append(
            Channel(
                name=spec.name,
                normalize=spec.method,
                ct=spec.ct,
                looks_like_ct=looks_like_ct,
                scaling=scaling,
                **dict(statistics),
            )
        )
    return tuple(channels)


def _scaling(job: Job, index: int, statistics: Statistics, histogram: Histogram) -> Scaling:
    spec, recipe = job.settings.channels[index], job.recipe
    if recipe.mean and recipe.std:
        return Scaling(shift=recipe.mean[index], scale=recipe.std[index], clip=spec.clip)
    if spec.method == "rgb":
        return Scaling(scale=255.0, clip=spec.clip)
    if spec.method in ("none", "case", "range"):
        return Scaling(clip=spec.clip)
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
    return z_score(statistics, spec.clip)


def _name_classes(job: Job, sums: CohortSums) -> tuple[Label, ...]:
    """With no voxels counted yet."""
    if job.settings.inherited.labels or not sums.label_values:
        return job.settings.inherited.labels
    if job.recipe.classes:
        named = enumerate(["background", *job.recipe.classes])
        return tuple(Label(index=index, name=name, voxels=0, value=index) for index, name in named)
    declared, at_least = _declared(job, sums.masks)

    seen, possible = defaultdict(set), defaultdict(set)
    for layout_map, pairs in sums.label_values.items():
        for value, index in pairs:
            seen[index].add(value)
        label_map = dict(layout_map) | (job.recipe.label_map or {})
        for value in declared.keys() | label_map.keys():
            possible[label_map.get(value, value)].add(value)

    labels = []
    for index in range(max(at_least, max(seen, default=0) + 1)):
        values = sorted(seen[index] or possible[index] or {index})
        name = " + ".join(dict.fromkeys(declared[value] for value in values if value in declared))
        if index == 0 and 0 in values:
            name, values = declared.get(0, "background"), [0]
        labels.append(Label(index=index, name=name or f"class {index}", voxels=0, value=values[0]))
    return tuple(labels)


def _declared(job: Job, masks: int) -> tuple[dict[int, str], int]:
    """The names by source value, and how many classes there are even if they never occur."""
    names, at_least = job.settings.classes.names, job.settings.classes.at_least
    if masks:
        mask_names = job.settings.classes.mask_names if len(job.settings.classes.mask_names) == masks else ()
        names, at_least = dict(enumerate(mask_names, start=1)), masks + 1
    if job.recipe.ignore_label in names:
        names = {value: name for value, name in names.items() if value != job.recipe.ignore_label}
        at_least = min(at_least, max(names, default=0) + 1)
    return names, max(job.recipe.label_map.values()) + 1 if job.recipe.label_map else at_least
