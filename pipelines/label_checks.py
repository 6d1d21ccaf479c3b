"""Whether the cases' labels, and the options for them, make one dataset."""

import glob
from collections.abc import Sequence

from voxelbeam.errors import UsageError
from voxelbeam.pipelines.inheritance import PLACEHOLDER, Inheritance
from voxelbeam.recipe import Recipe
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
