"""Whether the cases' labels, and the options for them, make one dataset."""

import glob
from collections.abc import Sequence
from dataclasses import replace

from voxelbeam.errors import Fault, UsageError
from voxelbeam.pipelines.inheritance import PLACEHOLDER, Inheritance
from voxelbeam.recipe import Recipe
from voxelbeam.sources.collection import missing_label
from voxelbeam.transforms.case import Case
from voxelbeam.transforms.formats import names_structures


def has_structures(cases: Sequence[Case]) -> bool:
    return any(names_structures(label) for case in cases for label in case.labels)


def with_label_options(cases: Sequence[Case], asked: Recipe, inheritance: Inheritance) -> Recipe:
    """The recipe with only that of `--classes` and `--label-map` which suits these labels."""
    recipe, theirs = inheritance.recipe, inheritance.inherited.labels[1:]
    if has_structures(cases):
        if asked.label_map:
            raise UsageError("These labels are named structures, which have no values to map. Use --classes.")
        if not recipe.classes and any(PLACEHOLDER.fullmatch(label.name) for label in theirs):
            raise UsageError(
                "These labels are named structures, and the earlier dataset's classes have no names to match. "
                "Say which structure is which class with --classes."
            )
        by_name = {label.name: (glob.escape(label.name),) for label in theirs}
        return recipe.model_copy(update={"label_map": None, "classes": recipe.classes or by_name or None})
    if not any(case.labels for case in cases):
        return recipe
    if asked.classes:
        raise UsageError(
            "These labels hold values, and name no structures for --classes to pick. Use --label-map."
        )
    return recipe.model_copy(update={"classes": None})


def with_labels_agreed(cases: Sequence[Case], inheritance: Inheritance) -> list[Case]:
    """A loader gives a label for every record or for none, so only test cases may differ from the rest."""
    held_splits = {split for _, split in inheritance.splits.cases.values()} if inheritance.splits else set()
    if held_splits - {"test"} and not inheritance.inherited.labels:
        return [_refused_label(case) if case.labels else case for case in cases]
    if not inheritance.inherited.labels and not any(case.labels for case in cases):
        return list(cases)
    cause = "It has no label, and the dataset's other cases have."
    return [
        case
        if case.labels or case.no_label or case.faults
        else replace(case, no_label=missing_label(case.place, cause))
        for case in cases
    ]


def _refused_label(case: Case) -> Case:
    remedy = "Append it with --truth none, or build all cases again with --overwrite."
    fault = Fault(case.labels[0].file.path, "It has a label, and the dataset's cases have none.", remedy)
    return replace(case, faults=(*case.faults, fault))
