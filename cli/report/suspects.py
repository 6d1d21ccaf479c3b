"""Which cases deserve a look, and why."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import inf

from voxelbeam.cli.report.census import CaseFacts, Census
from voxelbeam.cli.report.charts import number_text
from voxelbeam.errors import plural
from voxelbeam.manifest import Manifest
from voxelbeam.transforms.plausibility.checks import OF_A_CHANNEL, check_measures
from voxelbeam.transforms.plausibility.outliers import Outlier, Topic, lacking_a_usual_class
from voxelbeam.transforms.scan.warning_kinds import WARNING_KINDS, WarningKind

_INTENSITY = (Topic.MEAN, Topic.STD, Topic.CONTRAST)
_MISSING_CLASS_SCORE = 6.0
_MOST_OF_A_KIND_IN_A_ROW = 6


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
    for source in (
        _warnings(manifest, census),
        _outliers(manifest, census),
        _missing_classes(manifest, census),
    ):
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


def _warnings(manifest: Manifest, census: Census) -> Iterator[tuple[int, Finding]]:
    for number, case in enumerate(census.cases):
        for kind, detail in case.warnings.items():
            warning = WARNING_KINDS.get(kind, WarningKind(""))  # A later release may know more kinds.
            score = warning.score
            if kind == "label_cut":  # Up to twice the score, by the share that is lost.
                score *= 1 + case.label_voxels_cut / (case.label_voxels_kept + case.label_voxels_cut)
            text = f"{warning.lead_in or warning_title(kind) + ':'} {detail}"
            if score:
                channel = _first_named(manifest, detail) if kind in OF_A_CHANNEL else 0
                yield number, Finding(kind, score, text, channel=channel)


def _first_named(manifest: Manifest, detail: str) -> int:
    names = enumerate(channel.name for channel in manifest.channels)
    return next((index for index, name in names if f"{detail},".startswith((f"{name} ", f"{name},"))), 0)


def _outliers(manifest: Manifest, census: Census) -> Iterator[tuple[int, Finding]]:
    for outlier in check_measures(census.measures, manifest.channels):
        topic, position, *_ = outlier.measure
        channel = position if topic in (*_INTENSITY, Topic.COUNTED) else 0
        kind = "intensity" if topic in _INTENSITY else topic.value
        yield outlier.number, Finding(kind, outlier.score, _describe(outlier), True, channel)


def _describe(outlier: Outlier) -> str:
    _, measure, value, median, is_ratio, _ = outlier
    own = f"{measure.name} {number_text(value)} {measure.unit}".rstrip()
    if not (is_ratio and value):
        return f"{own}; the median is {number_text(median)}"
    if value <= median / 10:
        return f"{own}, 1/{median / value:,.0f} of the median"
    return f"{own}, {value / median:{',.0f' if value >= 10 * median else '.2g'}}× the median"


def _missing_classes(manifest: Manifest, census: Census) -> Iterator[tuple[int, Finding]]:
    for number, index, having in lacking_a_usual_class(census.measures):
        if index in census.cases[number].unknown_classes:
            continue
        text = f"No {manifest.labels[index].name}, which {plural(having, 'case')} have"
        yield number, Finding("missing class", _MISSING_CLASS_SCORE, text, True)
