"""How each target's values are spread over the splits."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from voxelbeam.cli.report.census import Census
from voxelbeam.cli.report.charts import Spread, number_text, spread
from voxelbeam.manifest import Manifest, Target, TargetValue
from voxelbeam.targets import are_codes, value_text, values_in

_Values = tuple[int | float, ...] | None


@dataclass(frozen=True)
class NumberRow:
    split: str
    cases: int
    missing: int
    spread: Spread | None


@dataclass(frozen=True)
class WordRow:
    word: str | None
    """None stands for an empty cell."""
    cases: Sequence[int]
    """In each split, in the manifest's order."""


@dataclass(frozen=True)
class TargetTable:
    target: Target
    has_categories: bool
    rows: Sequence[NumberRow] | Sequence[WordRow]


def target_tables(manifest: Manifest, census: Census) -> Iterator[TargetTable]:
    for target in manifest.targets:
        values: dict[str, list[_Values]] = {split: [] for split in manifest.splits}
        for case in census.cases:
            values[case.split].append(values_in(case.targets.get(target.name)))
        everyone = [value for own in values.values() for found in own for value in found or ()]
        if target.kind != "number":
            yield TargetTable(target, True, _words(target, range(len(target.words)), values))
        elif are_codes(set(everyone), len(everyone)):
            yield TargetTable(target, True, _words(target, sorted(set(everyone)), values))
        else:
            yield TargetTable(target, False, _numbers(values, everyone))


def target_text(target: Target, value: TargetValue) -> str:
    if (values := values_in(value)) is None:
        return "missing"
    if target.kind == "number":
        return number_text(values[0])
    return ", ".join(value_text(target, one) for one in values) or "none"


def _numbers(values: Mapping[str, Sequence[_Values]], everyone: Sequence[float]) -> list[NumberRow]:
    known = {split: [found[0] for found in own if found] for split, own in values.items()}
    return [
        NumberRow(split, len(own), len(values[split]) - len(own), spread(own, everyone) if own else None)
        for split, own in known.items()
    ]


def _words(target: Target, every: Iterable[float], values: Mapping[str, Sequence[_Values]]) -> list[WordRow]:
    """Empty cells first, if there are any, and then the commonest word, as a long list is cut off."""
    counts = [Counter(value for found in own for value in found or ()) for own in values.values()]
    missing = WordRow(None, [own.count(None) for own in values.values()])
    words = [WordRow(value_text(target, value), [count[value] for count in counts]) for value in every]
    words.sort(key=lambda row: -sum(row.cases))
    return [missing, *words] if any(missing.cases) else words
