"""Which labels are wanted, and what becomes of a case without one. `--unlabelled` is read here alone."""

from collections.abc import Sequence, Set
from dataclasses import replace

from voxelbeam.errors import Fault
from voxelbeam.manifest import Notice, notice
from voxelbeam.recipe import Recipe
from voxelbeam.transforms.case import Case


def wants_labels(recipe: Recipe) -> bool:
    """Whether `recipe` lacks `--truth none`."""
    return (recipe.truth or "").strip().lower() != "none"


def named_truth(recipe: Recipe) -> str:
    """The file, folder or column that `--truth` names, or nothing."""
    return (recipe.truth or "") if wants_labels(recipe) else ""


def idle_truth(recipe: Recipe, source_of_labels: str) -> tuple[Notice, ...]:
    """A warning, where `--truth` names something and the labels are `source_of_labels` all the same."""
    if not named_truth(recipe) or recipe.fit_from:
        return ()
    message = f"--truth {recipe.truth} names nothing in this source. The labels are {source_of_labels}."
    return (notice("truth_unused", message),)


def needs_label(recipe: Recipe, split: str) -> bool:
    """Whether a case that its source puts in `split` is faulty without a label."""
    return wants_labels(recipe) and split != "test" and recipe.unlabelled == "error"


def missing_label(place: str, cause: str, remedy: str = "Add it.") -> Fault:
    """The fault of a case at `place` that has no label, with the ways to do without one."""
    return Fault(place, cause, f"{remedy} For cases without labels, use --unlabelled test or --truth none.")


def split_if_unlabelled(case: Case, recipe: Recipe) -> str:
    """The split that the lack of a label puts a case in, if any."""
    return "test" if case.no_label and recipe.unlabelled == "test" else ""


def label_faults(case: Case, split: str) -> tuple[Fault, ...]:
    """Those of a case that has ended up in `split`."""
    return (case.no_label,) if case.no_label and split != "test" else ()


def with_labels_agreed(cases: Sequence[Case], held_splits: Set[str], inherits_classes: bool) -> list[Case]:
    """A loader gives a label for every record or for none, so only test cases may differ from the rest.

    `held_splits` are those of the dataset that is appended to.
    """
    if held_splits - {"test"} and not inherits_classes:
        return [_refused_label(case) if case.labels else case for case in cases]
    if not inherits_classes and not any(case.labels for case in cases):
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
