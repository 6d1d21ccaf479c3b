"""What the rows of `cases.jsonl` say of all cases, gathered in one pass as a few numbers each."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from voxelbeam.manifest import CaseRow, Manifest, TargetValue, Unlabelled
from voxelbeam.transforms.plausibility.outliers import Measures, measures_of


@dataclass(frozen=True, slots=True)
class CaseFacts:
    case_id: str
    split: str
    labelled: bool
    label_voxels_cut: int
    label_voxels_kept: int
    ignored_voxels: int
    warnings: dict[str, str]
    targets: dict[str, TargetValue]
    unlabelled: Unlabelled
    unknown_classes: tuple[int, ...]
    missing_channels: tuple[int, ...]


@dataclass
class Census:
    cases: list[CaseFacts] = field(default_factory=list)
    measures: Measures = field(default_factory=lambda: defaultdict(dict))
    """A case's number is its place in `cases`."""
    subjects: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    class_cases: dict[int, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    """How many cases of each split have a class."""
    duplicates: dict[str, list[CaseFacts]] = field(default_factory=lambda: defaultdict(list))
    """The cases that have the same voxels as another, by the digest of their image."""

    @classmethod
    def take(cls, manifest: Manifest, rows: Iterable[CaseRow]) -> "Census":
        census = cls()
        for number, row in enumerate(rows):
            voxels = row.label_voxels or {}
            kept = sum(count for index, count in voxels.items() if index)
            case = CaseFacts(
                case_id=row.case_id,
                split=row.split,
                labelled=bool(voxels),
                label_voxels_cut=row.label_voxels_cut,
                label_voxels_kept=kept,
                ignored_voxels=row.ignored_voxels,
                warnings=row.warnings,
                targets=row.targets,
                unlabelled=row.unlabelled,
                unknown_classes=row.unknown_classes,
                missing_channels=row.missing_channels,
            )
            census.cases.append(case)
            census.subjects[row.split].add(row.subject)
            for index, count in voxels.items():
                census.class_cases[index][row.split] += bool(count)
            if row.warnings.keys() & {"duplicate", "duplicate_across_splits"}:
                census.duplicates[row.digest.partition("-")[0]].append(case)
            for measure, value in measures_of(row, manifest):
                census.measures[measure][number] = value
        return census
