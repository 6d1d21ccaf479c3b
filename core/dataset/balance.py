"""`balance`: drawing each word of a target equally often."""

import warnings
from collections import defaultdict

import numpy as np
from numpy.typing import NDArray

from voxelbeam.dataset import checks
from voxelbeam.dataset.selection import CaseEntry, Selection
from voxelbeam.errors import plural, some
from voxelbeam.manifest import Target
from voxelbeam.targets import are_codes, values_in


def checked_balance(selection: Selection, balance: str | None) -> str | None:
    """The argument `balance`. Any warning points at the caller of the reader."""
    if balance is None:
        return None
    targets = {target.name: target for target in selection.manifest.targets}
    if not targets:
        raise checks.refusal("balance", balance, "this dataset has no targets. Build it with --targets.")
    target = targets[checks.one_of("balance", balance, targets)]
    if selection.validates or selection.splits == ("test",):
        demand = "it would change what these cases measure. Balance the training cases alone."
        raise checks.refusal("balance", balance, demand)
    found = {case.case_id: values_in(case.targets.get(balance)) for case in selection.chosen}
    known = [values for values in found.values() if values is not None]
    distinct = {value for values in known for value in values}
    if not known:
        raise checks.refusal("balance", balance, "none of these cases has a value for it.")
    if target.kind == "number" and not are_codes(distinct, len(known)):
        demand = "that target holds numbers. Give one of words, or of small whole numbers that recur."
        raise checks.refusal("balance", balance, demand)
    _warn_of_undrawn(target, distinct, [case_id for case_id, values in found.items() if values is None])
    return balance


def _warn_of_undrawn(target: Target, drawn: set[int | float], blank: list[str]) -> None:
    if blank:
        message = f"Balance never draws {plural(len(blank), 'case')} without a {target.name}: {some(blank)}."
        warnings.warn(message, stacklevel=4)
    if lacking := [word for index, word in enumerate(target.words) if index not in drawn]:
        warnings.warn(
            f"None of these cases has the {target.name} {some(lacking)}, so balance cannot draw it.",
            stacklevel=4,
        )


def groups_of(selection: Selection, balance: str | None) -> list[list[CaseEntry]]:
    """The chosen cases of each word. Those that list no word are one more group, and without `balance` all are one."""
    if balance is None:
        return [selection.chosen]
    groups = defaultdict(list)
    for case in selection.chosen:
        values = values_in(case.targets.get(balance))
        for value in () if values is None else values or (-1,):
            groups[value].append(case)
    return [groups[value] for value in sorted(groups)]


def draws_of_each(selection: Selection, balance: str | None, least: int, seed: int) -> NDArray[np.int64]:
    """How often each record of each of `selection.cases` is drawn, so that every group has the largest one's draws."""
    groups, random = groups_of(selection, balance), np.random.default_rng(seed)
    sizes = [sum(case.records for case in group) for group in groups]
    draws: dict[int, int] = defaultdict(int)
    for group, size in zip(groups, sizes, strict=True):
        each, rest = divmod(max(sizes) * least, size)
        for place in random.permutation(len(group)):
            case = group[place]
            has_one_more = 2 * rest >= case.records
            rest -= case.records * has_one_more
            draws[case.row] += each + has_one_more
    return np.array([draws[case.row] for case in selection.cases], np.int64)
