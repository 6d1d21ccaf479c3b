"""How the targets' values lie over the splits, counted over the cases' rows."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from voxelbeam.errors import some
from voxelbeam.manifest import CaseRow, Notice, Target, notice
from voxelbeam.targets import are_codes, value_text, values_in
from voxelbeam.transforms.case import split_order
from voxelbeam.transforms.job import Job

_ANY_FRACTION = 0.5  # Stands for them all, so that the counts do not grow with a measured target's cases.


@dataclass
class TargetCounts:
    """It adds up in any order."""

    missing: Counter[str] = field(default_factory=Counter)
    cases: Counter[tuple[str, str, int | float]] = field(default_factory=Counter)
    """By target, split and value."""

    def add_row(self, row: CaseRow) -> None:
        for name, cell in row.targets.items():
            values = values_in(cell)
            self.missing[name] += values is None
            self.cases.update(
                (name, row.split, _ANY_FRACTION if value % 1 else value) for value in values or ()
            )

    def add(self, other: "TargetCounts") -> None:
        self.missing.update(other.missing)
        self.cases.update(other.cases)

    def notices(self, job: Job) -> Iterator[Notice]:
        """A warning where a split lacks a word. Of strata that are too small, the driver has warned already."""
        stratified = [name.lower() for name in job.recipe.stratify or ()]
        is_said = any(one.kind == "small_strata" for one in job.notices)
        lacks = {
            target.name: text
            for target in job.targets
            if not (is_said and target.name.lower() in stratified) and (text := self._lacks(target, job))
        }
        if lacks:
            found = " ".join(f"Of {name}, {text}." for name, text in lacks.items())
            free = [name for name in lacks if name.lower() not in stratified]
            remedy = f" To give each its share, build with --stratify {shlex.quote(','.join([*stratified, *free]))}."
            is_a_choice = free and not job.recipe.splits
            yield notice(
                "split_lacks_word", f"Some splits lack a target's value. {found}{remedy * bool(is_a_choice)}"
            )

    def _lacks(self, target: Target, job: Job) -> str:
        by_split: dict[str, Counter[int | float]] = defaultdict(Counter)
        for (name, split, value), count in self.cases.items():
            trains_with_every_fold = job.recipe.folds and split == "train"
            if name == target.name and not trains_with_every_fold:
                by_split[split][value] = count
        every = sum(by_split.values(), Counter[int | float]())
        if target.kind == "number" and not are_codes(every, every.total()):
            return ""
        lacks = (
            f"{split} has no {some((value_text(target, value) for value in lacking), 3)}"
            for split in sorted(by_split, key=split_order)
            if (lacking := sorted(every.keys() - by_split[split].keys()))
        )
        return some(lacks, separator="; ")
