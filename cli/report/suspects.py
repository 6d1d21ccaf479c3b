"""Which cases deserve a look, and why."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import inf

import numpy as np

from voxelbeam.cli.report.census import CaseFacts, Census, Measure, Topic
from voxelbeam.cli.report.charts import number_text
from voxelbeam.errors import plural
from voxelbeam.manifest import Manifest
from voxelbeam.transforms.voxels.arrays import Array

OUTLIER_FROM = 4.0
"""Robust standard deviations from the median."""
_STD_PER_MAD = 1.4826
_FEWEST_CASES = 4
# The least spread that is assumed, as a ratio's logarithm. Where most cases are alike the MAD is 0, and any
# difference at all would be infinitely strange.
_LEAST_SPREAD = {
    Topic.MEAN: 0.15,
    Topic.STD: 0.15,
    Topic.CONTRAST: 0.1,
    Topic.COUNTED: 0.1,
    Topic.LABEL: 0.2,
    Topic.SHAPE: 0.1,
    Topic.SPACING: 0.1,
}
_INTENSITY = (Topic.MEAN, Topic.STD, Topic.CONTRAST)
_POPULATION_CASES, _POPULATION_SHARE, _POPULATION_REACH = 5, 0.02, 2.0
_USUAL_CLASS_SHARE = 0.9
_MISSING_CLASS_SCORE = 6.0
_MOST_OF_A_KIND_IN_A_ROW = 6

# The warnings that have a score and words of their own, on the outliers' scale. Any other gets `_WARNING_SCORE`.
_WARNINGS = {
    "duplicate_across_splits": (inf, "Duplicate across splits: {}"),
    "empty_label": (8.0, "The label has {}"),
    "label_cut": (6.0, "The crop cuts the label: {}"),
    "duplicate": (5.0, "Duplicate: {}"),
    "own_box": (3.0, "Has a box of its own: {}"),
    "forms_disagree": (3.0, "Its {}"),
    "no_affine": (2.0, "Orientation guessed: {}"),
    "overlap": (1.0, "Masks overlap: {}"),
    "flattened": (1.0, "Flattened by normalising: {}"),
}
_WARNING_SCORE = 3.0
_MEASURED_INSTEAD = ("other_shape", "other_spacing")


@dataclass(frozen=True, slots=True)
class Finding:
    kind: str
    score: float
    text: str
    is_outlier: bool = False
    channel: int = 0
    """The channel to draw."""

    @property
    def is_leak(self) -> bool:
        return self.score == inf


@dataclass(frozen=True, slots=True)
class Suspect:
    case: CaseFacts
    findings: Sequence[Finding]
    """The gravest first."""


def rank(manifest: Manifest, census: Census) -> list[Suspect]:
    """The cases with a finding, the most suspicious first."""
    found = defaultdict(list)
    for source in (_warnings(census), _outliers(manifest, census), _missing_classes(manifest, census)):
        for number, finding in source:
            found[number].append(finding)
    suspects = [
        Suspect(census.cases[number], sorted(findings, key=lambda finding: -finding.score))
        for number, findings in found.items()
    ]
    return sorted(suspects, key=_by_score)


def interleaved(suspects: Sequence[Suspect]) -> list[Suspect]:
    """In the same order, but after a few of one kind the others get a turn, so that no kind hides the rest."""
    seen: Counter[str] = Counter()
    turns = []
    for suspect in suspects:
        kind = suspect.findings[0].kind
        turns.append(seen[kind] // _MOST_OF_A_KIND_IN_A_ROW)
        seen[kind] += 1
    return [suspect for _, suspect in sorted(zip(turns, suspects, strict=True), key=lambda pair: pair[0])]


def warning_title(kind: str) -> str:
    return kind.replace("_", " ").capitalize()


def _by_score(suspect: Suspect) -> tuple[float, str]:
    return -suspect.findings[0].score, suspect.case.case_id


def _warnings(census: Census) -> Iterator[tuple[int, Finding]]:
    for number, case in enumerate(census.cases):
        for kind, detail in case.warnings.items():
            if kind in _MEASURED_INSTEAD:
                continue
            if kind not in _WARNINGS:
                yield number, Finding(kind, _WARNING_SCORE, f"{warning_title(kind)}: {detail}")
                continue
            score, text = _WARNINGS[kind]
            if kind == "label_cut":  # Up to twice the score, by the share that is lost.
                score *= 1 + case.label_voxels_cut / (case.label_voxels_kept + case.label_voxels_cut)
            yield number, Finding(kind, score, text.format(detail))


def _outliers(manifest: Manifest, census: Census) -> Iterator[tuple[int, Finding]]:
    for measure, by_case in census.measures.items():
        if measure.topic not in _LEAST_SPREAD or len(by_case) < _FEWEST_CASES:
            continue
        numbers, values = list(by_case), np.array(list(by_case.values()), float)
        median, least = float(np.median(values)), _LEAST_SPREAD[measure.topic]
        if measure.topic is Topic.MEAN and (values.min() <= 0 or manifest.channels[measure.position].ct):
            # Where 0 is no natural origin, ratios mean nothing, and the channel's own std is the yardstick.
            compared, is_ratio = values, False
            least *= _usual_std(census, measure) or 1.0
        else:
            compared, is_ratio = np.log(values.clip((median or 1.0) * 1e-6)), median > 0
        offsets = compared - np.median(compared)
        scores = offsets / max(_STD_PER_MAD * float(np.median(np.abs(offsets))), least)
        far = np.abs(scores) >= OUTLIER_FROM
        channel = measure.position if measure.topic in (*_INTENSITY, Topic.COUNTED) else 0
        # A second scanner's cases are no outliers, unless their own scale reaches the model.
        if measure.topic not in (Topic.MEAN, Topic.STD) or manifest.channels[channel].normalize == "case":
            far &= ~_in_second_population(scores)
        kind = "intensity" if measure.topic in _INTENSITY else measure.topic.value
        for place in np.flatnonzero(far):
            text = _describe(measure, values[place], median, is_ratio)
            yield numbers[place], Finding(kind, abs(float(scores[place])), text, True, channel)


def _in_second_population(scores: Array) -> Array:
    """Whether many of the other far cases lie close by."""
    far = np.sort(scores[np.abs(scores) >= OUTLIER_FROM - _POPULATION_REACH / 2])
    near = far.searchsorted(scores + _POPULATION_REACH) - far.searchsorted(scores - _POPULATION_REACH)
    return near > max(_POPULATION_CASES, _POPULATION_SHARE * len(scores))


def _usual_std(census: Census, mean: Measure) -> float:
    (stds,) = (
        by_case
        for measure, by_case in census.measures.items()
        if (measure.topic, measure.position) == (Topic.STD, mean.position)
    )
    return float(np.median(list(stds.values())))


def _describe(measure: Measure, value: float, median: float, is_ratio: bool) -> str:
    own = f"{measure.name} {number_text(value)} {measure.unit}".rstrip()
    if not (is_ratio and value):
        return f"{own}; the median is {number_text(median)}"
    if value <= median / 10:
        return f"{own}, 1/{median / value:,.0f} of the median"
    return f"{own}, {value / median:{',.0f' if value >= 10 * median else '.2g'}}× the median"


def _missing_classes(manifest: Manifest, census: Census) -> Iterator[tuple[int, Finding]]:
    """An empty label has a warning of its own."""
    marked = {number for number, case in enumerate(census.cases) if case.label_voxels_kept}
    having: dict[int, set[int]] = defaultdict(set)
    for measure, by_case in census.measures.items():
        if measure.topic is Topic.LABEL:
            having[measure.position].update(by_case)
    for index, numbers in having.items():
        if len(numbers) >= _USUAL_CLASS_SHARE * len(marked):
            text = f"No {manifest.labels[index].name}, which {plural(len(numbers), 'case')} have"
            for number in marked - numbers:
                yield number, Finding("missing class", _MISSING_CLASS_SCORE, text, True)
