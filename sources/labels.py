"""Which labels are wanted, and what becomes of a case without one."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import replace
from typing import NamedTuple

from voxelbeam.errors import Fault
from voxelbeam.manifest import Notice, Unlabelled, notice
from voxelbeam.recipe import Recipe
from voxelbeam.transforms.case import Case

_SKIPPED = "cases without a label, which --unlabelled skip leaves out"


class DroppedCase(NamedTuple):
    case: Case
    reason: str
    """As a plural phrase."""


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


def keeps_unlabelled(recipe: Recipe) -> bool:
    """Whether a case without a label is trained on."""
    return wants_labels(recipe) and recipe.unlabelled in ("background", "train")


def counts_structures(recipe: Recipe) -> bool:
    """Whether a case without any wanted structure is one without a label."""
    return keeps_unlabelled(recipe) or recipe.unlabelled == "skip"


def missing_label(place: str, cause: str, remedy: str = "Add it.") -> Fault:
    """The fault of a case at `place` that has no label, with the ways to do without one."""
    ways = (
        "For cases without labels, use --unlabelled test or --truth none. Or give --unlabelled background if they "
        "have no finding, train to train on them with weight 0, or skip."
    )
    return Fault(place, cause, f"{remedy} {ways}")


def split_if_unlabelled(case: Case, recipe: Recipe) -> str:
    """The split that the lack of a label puts a case in, if any."""
    return "test" if case.no_label and recipe.unlabelled == "test" else ""


def settle_unlabelled(
    cases: Sequence[Case], recipe: Recipe, held: Mapping[str, Unlabelled], holds_test_labels: bool
) -> tuple[list[Case], list[DroppedCase], list[Notice]]:
    """What `--unlabelled` makes of cases that have any split that they were given.

    `held` is what became of those that the dataset holds, and `holds_test_labels` whether its test cases have any.
    """
    mode = recipe.unlabelled if wants_labels(recipe) else "error"
    # As a challenge's are. Those cases have findings, which nobody has told.
    are_withheld = not holds_test_labels and not any(case.labels for case in cases if case.split == "test")
    kept, dropped, withheld, moved = [], [], [], []
    for case in cases:
        if not case.no_label:
            kept.append(case)
        elif case.case_id in held:
            kept.append(replace(case, unlabelled=held[case.case_id]))
        elif case.split == "test" and (are_withheld or mode == "train"):
            kept.append(case)
            withheld += [case.case_id] if mode in ("background", "skip") else []
        elif mode == "skip":
            dropped.append(DroppedCase(case, _SKIPPED))
        elif mode == "train":
            moved += [case.case_id] if case.split not in ("", "train") else []
            kept.append(replace(case, unlabelled=mode, split="train" if case.split == "train" else ""))
        else:
            kept.append(replace(case, unlabelled=mode) if mode == "background" else case)
    notices = []
    if withheld:
        message = f"No test case has a label, so theirs are taken as withheld, and --unlabelled {mode} leaves them be."
        notices.append(notice("labels_withheld", message, withheld))
    if moved:
        message = "Some cases that are given validation or a fold have no label. They follow their subject, or train."
        notices.append(notice("unlabelled_moved", message, moved))
    return kept, dropped, notices


def label_faults(case: Case, split: str) -> tuple[Fault, ...]:
    """Those of a case that has ended up in `split`."""
    return (
        (case.no_label,) if case.no_label and not (case.labels or case.unlabelled or split == "test") else ()
    )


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
