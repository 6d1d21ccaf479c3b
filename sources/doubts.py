"""A case lacks a label or a channel only if no stray file may be that. Otherwise a slip in a name would be taught.

A layout marks as `Missing.is_in_doubt` what only it can see, such as a listed path that leads nowhere. This looks at
the files that are left once all cases are known, whatever the layout.
"""

import re
from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

from voxelbeam.errors import Fault
from voxelbeam.recipe import Recipe
from voxelbeam.sources.accounting import IN_A_DATASET
from voxelbeam.sources.collection import Collection
from voxelbeam.sources.labels import named_truth
from voxelbeam.sources.listing import ancestors
from voxelbeam.sources.names import folded
from voxelbeam.transforms.case import Case

_OF_A_LABEL = r"seg|mask|label|annot|(?<![a-z])(gt|roi)(?![a-z])"
_LABEL = -1
"""Its place among the channels' indices."""


class _Stray(NamedTuple):
    path: str
    rest: str | None
    """Its path without what tells its case, or None if its name says nothing."""


def with_doubts(
    cases: Sequence[Case], collection: Collection, recipe: Recipe, held: Container[str]
) -> list[Case]:
    """`cases`, with a fault for each that an option lets lack what a stray file may be. A table says so itself."""
    if recipe.layout == "table" or not any(case.unlabelled or case.missing_channels for case in cases):
        return list(cases)
    strays = _Strays([case for case in cases if case.images])
    for path in collection.damaged:
        strays.add(path, is_named=False)
    for path in _unused(collection, cases) if recipe.layout != "dicom" else ():
        strays.add(path)
    truth = re.escape(folded(named_truth(recipe)).strip())
    of_a_label = re.compile(f"{_OF_A_LABEL}|{truth}" if truth else _OF_A_LABEL)
    masks = {case.case_id: owner for case in cases if (owner := strays.scan_of_mask(case, of_a_label))}

    # What the cases that lack nothing have too, such as a mask of the brain, is something else.
    usual: dict[int, set[str | None]] = defaultdict(set)
    for case in cases:
        present = [index for index in range(len(collection.channels)) if index not in case.missing_channels]
        for role in (*present, *([] if case.no_label else [_LABEL])):
            usual[role].update(stray.rest for stray in strays.own(case))

    def faults(case: Case) -> Iterator[Fault]:
        if case.case_id in masks:
            cause = f"It has no label, and is named like one of {masks[case.case_id]}."
            yield Fault(case.place, cause, "Name it as the other labels are, or move it out of the source.")
            return
        lacks: dict[int, tuple[str, re.Pattern[str]]] = {}
        if case.unlabelled == "background":
            lacks[_LABEL] = "label", of_a_label
        for index in case.missing_channels:
            name = collection.channels[index]
            lacks[index] = name, re.compile(rf"(?<![^\W_]){re.escape(folded(name))}(?![^\W_])")
        for role, (name, pattern) in lacks.items():
            for path, rest in strays.near(case):
                if rest is None or (pattern.search(rest) and rest not in usual[role]):
                    remedy = "If it is, mend it or its name. If not, move it out of the source."
                    yield Fault(case.place, f"It has no {name}, but {path} may be that.", remedy)
                    break

    return [
        replace(case, faults=(*case.faults, *found))
        if case.case_id not in held and (found := [*faults(case)])
        else case
        for case in cases
    ]


def _unused(collection: Collection, cases: Sequence[Case]) -> Iterator[str]:
    yield from (path for files in collection.accounts if files.reason != IN_A_DATASET for path in files.paths)
    yield from (label.file.path for case in cases if not case.images for label in case.labels)


class _Strays:
    """Files that no case reads. Each is the case's that it is named after, or else any of the nearest cases'."""

    def __init__(self, cases: Sequence[Case]) -> None:
        self._names = {_name(case) for case in cases}
        self._under: dict[str, set[str]] = defaultdict(set)
        for case in cases:
            for folder in _folders(case):
                self._under[folder].add(_name(case))
        self._by_name: dict[str, list[_Stray]] = defaultdict(list)
        self._by_folder: dict[str, list[_Stray]] = defaultdict(list)

    def add(self, path: str, is_named: bool = True) -> None:
        folder = next((above for above in ancestors(path) if above in self._under), "")
        nearest, rest = self._under.get(folder, self._names), folded(path.removeprefix(folder))
        name = _named_in(rest, nearest) if is_named else ""
        stray = _Stray(path, (rest.replace(name, "*") if name else rest) if is_named else None)
        if name or len(nearest) == 1:
            self._by_name[name or min(nearest)].append(stray)
        else:
            self._by_folder[folder].append(stray)

    def scan_of_mask(self, case: Case, of_a_label: re.Pattern[str]) -> str:
        """The case whose label an unlabelled one is named like, if any. Its file is then a stray of that one."""
        own = _name(case)
        name = _named_in(own, self._names, but=own) if case.unlabelled and case.images else ""
        if not (name and of_a_label.search(rest := own.replace(name, "*"))):
            return ""
        self._by_name[name].append(_Stray(case.place, rest))
        return name

    def own(self, case: Case) -> list[_Stray]:
        return self._by_name.get(_name(case), [])

    def near(self, case: Case) -> Iterator[_Stray]:
        yield from self.own(case)
        for folder in (*_folders(case), ""):
            yield from self._by_folder.get(folder, ())


def _name(case: Case) -> str:
    return folded(case.scan_id)


def _folders(case: Case) -> list[str]:
    return list(dict.fromkeys(folder for image in case.images for folder in ancestors(image.file.path)))


def _named_in(text: str, names: Container[str], but: str = "") -> str:
    """The longest of `names` that stands in `text` as whole words."""
    words = list(re.finditer(r"[^\W_]+", text))
    runs = (
        text[words[first].start() : words[stop - 1].end()]
        for first, stop in combinations(range(len(words) + 1), 2)
    )
    return max((run for run in runs if run in names and run != but), key=len, default="")
