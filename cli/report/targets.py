"""How each target's values are spread over the splits."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from voxelbeam.cli.report.census import Census
from voxelbeam.cli.report.charts import Spread, number_text, spread
from voxelbeam.manifest import Manifest, Target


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
    rows: Sequence[NumberRow] | Sequence[WordRow]


def target_tables(manifest: Manifest, census: Census) -> Iterator[TargetTable]:
    for target in manifest.targets:
        by_split: dict[str, list[float | None]] = defaultdict(list)
        for case in census.cases:
            by_split[case.split].append(case.targets.get(target.name))
        values = {split: by_split[split] for split in manifest.splits}
        yield TargetTable(target, _words(target, values) if target.kind == "word" else _numbers(values))


def target_text(target: Target, value: float | None) -> str:
    if target.kind == "word":
        return _word(target, value) or "missing"
    return "missing" if value is None else number_text(value)


def _numbers(values: Mapping[str, Sequence[float | None]]) -> list[NumberRow]:
    known = {split: [value for value in own if value is not None] for split, own in values.items()}
    everyone = [value for own in known.values() for value in own]
    return [
        NumberRow(split, len(own), len(values[split]) - len(own), spread(own, everyone) if own else None)
        for split, own in known.items()
    ]


def _words(target: Target, values: Mapping[str, Sequence[float | None]]) -> list[WordRow]:
    """Empty cells first, if there are any, and then the commonest word, as a long list is cut off."""
    counts = [Counter(_word(target, value) for value in own) for own in values.values()]
    missing, *words = (WordRow(word, [count[word] for count in counts]) for word in (None, *target.words))
    words.sort(key=lambda row: -sum(row.cases))
    return [missing, *words] if any(missing.cases) else words


def _word(target: Target, index: float | None) -> str | None:
    return None if index is None or index < 0 else target.words[int(index)]
