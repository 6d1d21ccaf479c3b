"""The rows of the page's tables."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from voxelbeam.cli.report.census import CaseFacts, Census
from voxelbeam.cli.report.charts import Spread, spread
from voxelbeam.cli.report.suspects import warning_title
from voxelbeam.manifest import Label, Manifest, Notice, notice
from voxelbeam.options import flag, option_text
from voxelbeam.recipe import OPTIONS
from voxelbeam.transforms.plausibility.outliers import Measure, Topic

_SPREAD_TOPICS = (Topic.SHAPE, Topic.SPACING, Topic.STORED)


@dataclass(frozen=True)
class OptionRow:
    flag: str
    value: str
    asked: str
    """What was asked for, where the build chose the value."""


@dataclass(frozen=True)
class ClassRow:
    label: Label
    share: float
    """Of all labelled voxels."""
    cases: int
    absent_from: Sequence[str]


@dataclass(frozen=True)
class CoverageRow:
    """The cases that have the same classes annotated, and the same channels."""

    annotated: Sequence[Label]
    unknown: Sequence[Label]
    missing: Sequence[str]
    unlabelled: str
    cases: Sequence[CaseFacts]
    by_split: Counter[str]


def warnings(manifest: Manifest, census: Census) -> Iterator[tuple[Notice, Sequence[tuple[CaseFacts, str]]]]:
    """The manifest's warnings, and then each kind that only rows have. With each, what every row says of it."""
    details = defaultdict(list)
    for case in sorted(census.cases, key=lambda case: case.case_id):
        for kind, detail in case.warnings.items():
            details[kind].append((case, detail))
    for warning in manifest.warnings:
        yield warning, details.pop(warning.kind, ())
    for kind, cases in details.items():
        yield notice(kind, f"{warning_title(kind)}.", [case.case_id for case, _ in cases]), cases


def options(manifest: Manifest) -> Iterator[OptionRow]:
    """Those that are set and apply to this kind of dataset, and any of a later release."""
    kind = "images" if manifest.kind == "images" else "volumes"
    for name, value in manifest.recipe.resolved.items():
        applies = name not in OPTIONS or kind in OPTIONS[name].kinds
        if applies and value is not None and value is not False:
            asked = option_text(manifest.recipe.asked.get(name))
            yield OptionRow(flag(name), option_text(value), asked if asked in ("auto", "median") else "")


def classes(manifest: Manifest, census: Census) -> Iterator[ClassRow]:
    """All but the background. Those that no voxel has come last, as a wide gap in the values makes many."""
    labelled = sum(label.voxels for label in manifest.labels[1:]) or 1
    with_labels = {case.split for case in census.cases if case.labelled}
    for label in sorted(manifest.labels[1:], key=lambda label: not label.voxels):
        cases = census.class_cases[label.index]
        absent = [split for split in manifest.splits if split in with_labels and not cases[split]]
        yield ClassRow(label, label.voxels / labelled, cases.total(), absent)


def coverage(manifest: Manifest, census: Census) -> list[CoverageRow]:
    """The commonest first. There are none unless the dataset was built for cases that lack something."""
    if not (manifest.annotated or manifest.present or any(case.unlabelled for case in census.cases)):
        return []
    alike = defaultdict(list)
    for case in sorted(census.cases, key=lambda case: case.case_id):
        alike[
            case.unlabelled if case.labelled else "none", case.unknown_classes, case.missing_channels
        ].append(case)
    rows = []
    for (unlabelled, unknown, missing), cases in sorted(alike.items(), key=lambda pair: -len(pair[1])):
        classes = () if unlabelled else manifest.labels[1:]
        rows.append(
            CoverageRow(
                [label for label in classes if label.index not in unknown],
                [label for label in classes if label.index in unknown],
                [manifest.channels[index].name for index in missing],
                unlabelled,
                cases,
                Counter(case.split for case in cases),
            )
        )
    return rows


def spreads(census: Census) -> list[tuple[Measure, Spread]]:
    measures = [measure for topic in _SPREAD_TOPICS for measure in census.measures if measure.topic is topic]
    return [(measure, spread(census.measures[measure].values())) for measure in measures]


def duplicates(census: Census) -> list[list[CaseFacts]]:
    """The groups that span splits first."""
    groups = [sorted(group, key=lambda case: case.case_id) for group in census.duplicates.values()]
    return sorted(groups, key=lambda group: (len({case.split for case in group}) == 1, group[0].case_id))


def cut_labels(census: Census) -> list[CaseFacts]:
    cut = (case for case in census.cases if case.label_voxels_cut)
    return sorted(cut, key=lambda case: (-case.label_voxels_cut, case.case_id))
