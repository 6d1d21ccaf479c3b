"""`--stratify`: what each subject counts as, and each split's share of those that count alike."""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction

from voxelbeam.errors import UsageError, plural, some
from voxelbeam.manifest import Notice, notice
from voxelbeam.recipe import Recipe
from voxelbeam.sources.metadata import Column, Metadata, faults_in
from voxelbeam.sources.names import fold_names
from voxelbeam.sources.targets import read_target, word_notices
from voxelbeam.targets import CODES, are_codes, value_text, values_in
from voxelbeam.transforms.case import Case

Stratum = tuple[str, ...]
"""A value of each column. An empty one stands for none."""
Placed = Sequence[tuple[Stratum, str]]
"""The stratum and the split of each subject that has its place."""


def with_strata(
    cases: Sequence[Case],
    counts: Sequence[bool],
    metadata: Metadata,
    held: Mapping[str, Stratum],
    notices: list[Notice],
) -> list[Case]:
    """`cases` with their subjects' strata and the faults of their cells. Warnings are added to `notices`.

    Of the cases, only those count that `counts` marks. A subject with several combinations of values counts as the
    one that the fewest subjects have, since that is the hardest to share out. Those that are `held` keep theirs.
    """
    names = metadata.recipe.stratify or ()
    columns = [metadata.column(name, cases, "--stratify") for name in names]
    was_stratified = any(held.values())
    values = [_categories(column, metadata.recipe, was_stratified, notices) for column in columns]
    combinations: dict[str, set[Stratum]] = defaultdict(set)
    kinds: dict[str, set[tuple[tuple[str, ...], ...]]] = defaultdict(set)
    blank = []
    for index, case in enumerate(cases):
        if counts[index] and case.subject not in held:
            own = tuple(column.get(index) for column in values)
            blank += [case.case_id] if None in own else []
            kind = tuple(words or ("",) for words in own)
            kinds[case.subject].add(kind)
            combinations[case.subject].update(itertools.product(*kind))
    subjects = Counter(itertools.chain(held.values(), *combinations.values()))
    strata = {
        subject: min(own, key=lambda stratum: (stratum.count(""), subjects[stratum], stratum))
        for subject, own in combinations.items()
    }
    if blank:
        message = f"Some cases have no value to stratify by, under {some(names)}. That counts as a value of its own."
        notices.append(notice("strata_blank", message, blank))
    if several := [case.case_id for case in cases if len(kinds.get(case.subject, ())) > 1]:
        message = (
            f"Some subjects' cases differ in {some(names)}. Each subject counts as its rarest combination."
        )
        notices.append(notice("strata_mixed", message, several))
    strata, faults = strata | dict(held), faults_in(columns)
    return [
        replace(case, stratum=strata.get(case.subject, ()), faults=(*case.faults, *faults.get(index, ())))
        for index, case in enumerate(cases)
    ]


def _categories(
    column: Column, recipe: Recipe, was_stratified: bool, notices: list[Notice]
) -> dict[int, tuple[str, ...]]:
    """The words or the codes of each case that has a value."""
    target, cells = read_target(column)
    if column.name.lower() not in (name.lower() for name in recipe.targets or ()):  # Those have their own.
        notices += word_notices(target)
    found = {index: values for index, cell in cells.items() if (values := values_in(cell)) is not None}
    texts = {index: tuple(value_text(target, value) for value in own) for index, own in found.items()}
    if target.kind == "number" and found:
        numbers = {number for (number,) in found.values()}
        # A few new cases show no recurrence. The first build has told that the column holds categories.
        if not are_codes(numbers, 2 * len(CODES) if was_stratified else len(found)):
            raise UsageError(
                f"--stratify {column.name}: that column holds numbers, from {min(numbers):g} to {max(numbers):g}, and "
                f"strata need categories: words, or whole numbers up to {CODES[-1]} that recur. Add a column that "
                "groups them, such as 40-49 and 50-59, and name that."
            )
    return texts


def held_out(subjects: int, share: Fraction) -> int:
    """How many of them validate."""
    return max(math.floor(share * subjects), int(subjects > 1)) if share else 0


def share_folds(in_turn: Mapping[str, Stratum], placed: Placed, folds: int) -> dict[str, str]:
    """Each subject joins the fold that has the fewest of its stratum, and then the fewest in all."""
    names = fold_names(folds)
    counts, sizes = Counter(placed), Counter(split for _, split in placed)
    chosen = {}
    for subject, stratum in sorted(in_turn.items(), key=lambda pair: pair[1]):
        fold = chosen[subject] = min(names, key=lambda name: (counts[stratum, name], sizes[name]))
        counts[stratum, fold] += 1
        sizes[fold] += 1
    return chosen


def share_validation(in_turn: Mapping[str, Stratum], placed: Placed, share: Fraction) -> dict[str, str]:
    """Each stratum gives its share, rounded down. The rest come from those that have given none, or are most behind."""
    waiting = defaultdict(list)
    for subject, stratum in in_turn.items():
        waiting[stratum].append(subject)
    sizes = Counter(itertools.chain(in_turn.values(), (stratum for stratum, _ in placed)))
    given = Counter(stratum for stratum, split in placed if split == "validation")
    chosen = dict.fromkeys(in_turn, "train")

    def hold_out(stratum: Stratum, count: int) -> None:
        taken, waiting[stratum] = waiting[stratum][:count], waiting[stratum][count:]
        chosen.update(dict.fromkeys(taken, "validation"))
        given[stratum] += len(taken)

    def urgency(stratum: Stratum) -> tuple[bool, bool, Fraction, Stratum]:
        is_its_last = given[stratum] + 1 == sizes[stratum]  # Then none would train.
        return is_its_last, bool(given[stratum]), given[stratum] - share * sizes[stratum], stratum

    for stratum in waiting:
        hold_out(stratum, max(math.floor(share * sizes[stratum]) - given[stratum], 0))
    behind = [one for one, rest in waiting.items() if rest and given[one] < share * sizes[one]]
    for stratum in sorted(behind, key=urgency)[: max(held_out(sizes.total(), share) - given.total(), 0)]:
        hold_out(stratum, 1)
    return chosen


def small_strata(placed: Iterable[tuple[Stratum, str]], recipe: Recipe) -> Iterator[Notice]:
    """A warning on the strata that some split has none of."""
    splits = defaultdict(list)
    for stratum, split in placed:
        splits[stratum].append(split)
    wanted = set(fold_names(recipe.folds) or ("train", "validation"))
    small = sorted((len(own), stratum) for stratum, own in splits.items() if wanted - set(own))
    if not small:
        return
    names = (
        " with ".join(
            f"{name} {value or 'empty'}" for name, value in zip(recipe.stratify or (), stratum, strict=True)
        )
        + f" ({plural(count, 'subject')})"
        for count, stratum in small
    )
    places, remedy = ("all folds", "lower --folds") if recipe.folds else ("both splits", "raise --validation")
    yield notice(
        "small_strata",
        f"Some strata are too small to lie in {places}: {some(names, 8)}. Merge rare values, stratify by fewer "
        f"columns, or {remedy}.",
    )
