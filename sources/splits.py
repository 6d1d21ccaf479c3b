"""Which split each case is in. It follows from names and a table's values alone, so a faulty case moves no other."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction

from voxelbeam.errors import DataError, Fault, UsageError, plural, some
from voxelbeam.manifest import CaseRow, Notice, Unlabelled, notice
from voxelbeam.recipe import Recipe
from voxelbeam.sources.labels import DroppedCase, label_faults, settle_unlabelled, split_if_unlabelled
from voxelbeam.sources.metadata import Metadata
from voxelbeam.sources.names import fold_names
from voxelbeam.sources.split_files import read_splits
from voxelbeam.sources.strata import (
    Stratum,
    held_out,
    share_folds,
    share_validation,
    small_strata,
    with_strata,
)
from voxelbeam.transforms.case import Case, split_order

Cutoffs = tuple[tuple[str, str], ...]
"""Pairs of a hash and a split, rising: a new subject joins the first whose hash is not below its own."""

_LAST_HASH = "f" * 64
_OF_VALIDATION_SUBJECTS = "unlabelled cases of validation subjects, which may neither train nor validate"


@dataclass
class EarlierSplits:
    """How a dataset that is appended to was split."""

    subjects: dict[str, str] = field(default_factory=dict)
    cutoffs: Cutoffs = ()
    cases: dict[str, tuple[str, str]] = field(default_factory=dict)
    """Each case's subject and split."""
    unlabelled: dict[str, Unlabelled] = field(default_factory=dict)
    """By case."""
    strata: dict[str, Stratum] = field(default_factory=dict)
    """Of each subject that could have been held out."""
    has_test_labels: bool = False

    def add(self, row: CaseRow) -> None:
        self.subjects[row.subject], self.cases[row.case_id] = row.split, (row.subject, row.split)
        self.unlabelled[row.case_id] = row.unlabelled
        if row.split == "test":
            self.has_test_labels |= row.label_voxels is not None
        elif row.unlabelled != "train":
            self.strata[row.subject] = row.stratum


@dataclass(frozen=True)
class Assignment:
    cases: list[Case]
    cutoffs: Cutoffs = ()
    notices: list[Notice] = field(default_factory=list)
    dropped: list[DroppedCase] = field(default_factory=list)

    @property
    def splits(self) -> tuple[str, ...]:
        return tuple(sorted({case.split for case in self.cases}))


def assign_splits(
    cases: Sequence[Case],
    recipe: Recipe,
    earlier: EarlierSplits | None,
    asked: Recipe,
    metadata: Metadata,
) -> Assignment:
    """`asked` is the recipe without its defaults: only a validation split that was asked for is missed."""
    notices: list[Notice] = []
    held = earlier or EarlierSplits()
    cases, listed = _with_subjects(cases, recipe, notices), {}
    if not recipe.fit_from:
        listed = _listed_splits(recipe, notices)
        cases = _with_held_splits(_with_given_splits(cases, listed, recipe, notices), held.cases, notices)
    cases, dropped, withheld = settle_unlabelled(cases, recipe, held.unlabelled, held.has_test_labels)
    notices += withheld
    if recipe.fit_from:
        tested = [replace(case, split="test") for case in cases]
        return Assignment(tested, ((_LAST_HASH, "test"),), notices, dropped)

    given = _given_to_subjects(cases, held)
    free = sorted(
        (subject for subject, splits in given.items() if not splits), key=lambda s: _hash(recipe, s)
    )
    if earlier:
        cutoffs = earlier.cutoffs
    else:
        has_validation = any("validation" in splits for splits in given.values())
        cutoffs = _cutoffs([_hash(recipe, subject) for subject in free], recipe, has_validation)
        if recipe.stratify and (has_validation or not free):
            raise UsageError(
                "The source gives the splits, which leaves --stratify no choice. Leave it out, or give --folds."
            )
    if recipe.stratify:
        counts = [case.unlabelled != "train" and "test" not in given[case.subject] for case in cases]
        cases = with_strata(cases, counts, metadata, held.strata, notices)
    given |= _chosen(free, cases, cutoffs, recipe, held, notices)

    if moved := [c.case_id for c in cases if not c.split and c.labels and given[c.subject] == {"test"}]:
        message = "Some labelled cases are in the test split, because another case of their subject is."
        notices.append(notice("subject_in_test", message, moved))
    settled = []
    for case in cases:
        case = _settled(case, {case.split} if case.case_id in held.cases else given[case.subject])
        if case.unlabelled == "train" and case.split == "validation":
            dropped.append(DroppedCase(case, _OF_VALIDATION_SUBJECTS))
        else:
            settled.append(case)
    splits = {**held.subjects, **{case.subject: case.split for case in settled}}
    wanted = {*listed.values(), *fold_names(recipe.folds)}
    if asked.validation or (asked.stratify and not recipe.folds):
        wanted.add("validation")
    if empty := sorted(wanted - {*splits.values(), *(case.split for case in settled)}, key=split_order):
        reasons = (
            f"The split {split} is empty: {_why_empty(split, settled, free, listed, recipe, bool(earlier))}"
            for split in empty
        )
        notices.append(notice("empty_split", " ".join(reasons)))
    return Assignment(settled, cutoffs, notices + _alike_across_splits(splits), dropped)


def _given_to_subjects(cases: Sequence[Case], held: EarlierSplits) -> dict[str, set[str]]:
    """The splits that each subject has so far. One without any label trains, with every fold too."""
    given: dict[str, set[str]] = defaultdict(set)
    for case in cases:
        given[case.subject] |= {case.split, held.subjects.get(case.subject, "")} - {""}
    for subject in given.keys() - {case.subject for case in cases if case.unlabelled != "train"}:
        given[subject] = given[subject] or {"train"}
    return given


def _chosen(
    free: Sequence[str],
    cases: Sequence[Case],
    cutoffs: Cutoffs,
    recipe: Recipe,
    held: EarlierSplits,
    notices: list[Notice],
) -> dict[str, set[str]]:
    """The split of each of the `free` subjects, which are in the order of their hashes."""
    are_held_out = any(split == "validation" for _, split in cutoffs)
    partly_labelled = {case.subject for case in cases if case.unlabelled == "train" and are_held_out}
    partly_labelled &= set(free)
    if not (recipe.stratify and cutoffs[1:]) and not partly_labelled:
        return {subject: _by_cutoffs(_hash(recipe, subject), cutoffs) for subject in free}
    strata = {case.subject: case.stratum for case in cases}
    # Holding such a subject out would cost its unlabelled cases.
    in_turn = {subject: strata[subject] for subject in sorted(free, key=partly_labelled.__contains__)}
    placed = [(stratum, held.subjects[subject]) for subject, stratum in held.strata.items()]
    if recipe.folds:
        chosen = share_folds(in_turn, placed, recipe.folds)
    else:
        chosen = share_validation(in_turn, placed, _share(recipe))
    if recipe.stratify:
        notices += small_strata(
            [*placed, *((in_turn[name], split) for name, split in chosen.items())], recipe
        )
    return {subject: {split} for subject, split in chosen.items()}


def _by_cutoffs(rank: str, cutoffs: Cutoffs) -> set[str]:
    """One split, or none where a splits file decides the folds."""
    return next(({split} for end, split in cutoffs if rank <= end), set())


def _why_empty(
    split: str,
    cases: Sequence[Case],
    free: Sequence[str],
    listed: Mapping[str, str],
    recipe: Recipe,
    is_appended: bool,
) -> str:
    """`free` are the subjects that nothing else has given a split."""
    if split in listed.values():
        return f"the source has none of the cases that {recipe.splits} lists for it."
    if recipe.splits:
        return f"{recipe.splits} decides the splits, and lists no case for it. List some there."
    if is_appended:
        return "the first build left it so, and --append splits as that did. To split anew, use --overwrite."
    own = [case for case in cases if case.subject in free]  # With two, one would have been held out.
    if not own:
        return (
            "every case has another split already, from the source or --unlabelled. Move some with --splits."
        )
    if len(own) == 1:
        return f"{own[0].case_id} is the only case that could go there, and it is needed for training."
    remedy = (
        "mend --subject" if recipe.subject else "tell them apart with --subject, such as --subject '(.*)'"
    )
    return (
        f"all {len(own):,} cases that could go there have the one subject {own[0].subject}, and a subject is "
        f"never split. If they are different patients, {remedy}."
    )


def _alike_across_splits(splits: Mapping[str, str]) -> list[Notice]:
    """`splits` is by subject. A spreadsheet turns 007 into 7, and one patient so becomes two."""
    spellings: dict[str, list[str]] = defaultdict(list)
    for subject in splits:
        spellings[re.sub(r"(?<!\d)0+(?=\d)", "", subject.casefold())].append(subject)
    alike = sorted(
        " and ".join(sorted(names))
        for names in spellings.values()
        if len({splits[name] for name in names}) > 1
    )
    message = (
        "Some subjects in different splits differ only in letter case or leading zeros. If they are one patient, "
        "spell them alike."
    )
    return [notice("subjects_alike", f"{message} They are: {some(alike)}.")] if alike else []


def _hash(recipe: Recipe, subject: str) -> str:
    return hashlib.sha256(f"{recipe.seed}:{subject}".encode()).hexdigest()


def _with_subjects(cases: Sequence[Case], recipe: Recipe, notices: list[Notice]) -> list[Case]:
    if not recipe.subject:
        return [replace(case, subject=case.subject or case.scan_id) for case in cases]
    found = {case.case_id: (match := re.search(recipe.subject, case.scan_id)) and match[1] for case in cases}
    if unmatched := [case_id for case_id, subject in found.items() if not subject]:
        message = f"--subject {recipe.subject} does not match some cases. Each is a subject of its own."
        notices.append(notice("subject_unmatched", message, unmatched))
    return [replace(case, subject=found[case.case_id] or case.scan_id) for case in cases]


def _listed_splits(recipe: Recipe, notices: list[Notice]) -> dict[str, str]:
    listed, unused = read_splits(recipe.splits, recipe.folds) if recipe.splits else ({}, [])
    if unused:
        message = f"Only the case and the split are read from {recipe.splits}, and not {some(unused, 20)}."
        notices.append(notice("splits_columns", message))
    return listed


def _with_given_splits(
    cases: Sequence[Case], listed: Mapping[str, str], recipe: Recipe, notices: list[Notice]
) -> list[Case]:
    """The splits file wins over `--unlabelled`, and that over the source."""
    result = []
    for case in cases:
        split = "" if recipe.folds and case.split != "test" else case.split
        split = split_if_unlabelled(case, recipe) or split
        result.append(replace(case, split=listed.get(case.case_id, listed.get(case.scan_id, split))))

    if unknown := sorted(listed.keys() - {name for case in cases for name in (case.case_id, case.scan_id)}):
        if len(unknown) == len(listed):
            raise DataError(
                f"{recipe.splits} names none of the cases: it has {some(unknown, 3)}, "
                f"and the source has {some((case.case_id for case in cases), 3)}."
            )
        notices.append(
            notice("splits_unknown", f"{recipe.splits} names cases that the source lacks.", unknown)
        )
    if listed and not recipe.folds and (left := [case.case_id for case in result if not case.split]):
        message = f"{recipe.splits} leaves some cases out. They follow their subject, or go to train."
        notices.append(notice("splits_unlisted", message, left))
    return result


def _with_held_splits(
    cases: Sequence[Case], held: Mapping[str, tuple[str, str]], notices: list[Notice]
) -> list[Case]:
    """A case that the dataset holds stays in its shard, whatever the source now says."""
    known = [case for case in cases if case.case_id in held]
    if moved := [case.case_id for case in known if case.split not in ("", held[case.case_id][1])]:
        message = "Some cases that the dataset holds are now given another split. They stay where they are"
        notices.append(notice("known_split", f"{message}: to move them, use --overwrite.", moved))
    if renamed := [case.case_id for case in known if case.subject != held[case.case_id][0]]:
        message = "Some cases that the dataset holds now have another subject, who may so be in two splits"
        notices.append(notice("known_subject", f"{message}. To split anew, use --overwrite.", renamed))
    return [replace(case, split=held[case.case_id][1]) if case.case_id in held else case for case in cases]


def _cutoffs(hashes: Sequence[str], recipe: Recipe, has_validation: bool) -> Cutoffs:
    count = len(hashes)
    if recipe.folds:
        if recipe.splits:
            return ()
        if count < recipe.folds:
            raise DataError(
                f"--folds {recipe.folds} needs as many subjects, and there are {count}. Lower it."
            )
        ends = [hashes[count * (fold + 1) // recipe.folds - 1] for fold in range(recipe.folds - 1)]
        return tuple(zip([*ends, _LAST_HASH], fold_names(recipe.folds), strict=True))
    wanted = held_out(count, _share(recipe))
    if not wanted or has_validation or recipe.splits:
        return ((_LAST_HASH, "train"),)
    return ((hashes[wanted - 1], "validation"), (_LAST_HASH, "train"))


def _share(recipe: Recipe) -> Fraction:
    """As a ratio again, since in floats 0.29 × 100 rounds down to 28."""
    return Fraction(recipe.validation or 0).limit_denominator(10**9)


def _settled(case: Case, splits: set[str]) -> Case:
    faults = list(case.faults)
    if len(splits) > 1:
        cause = (
            f"Its subject {case.subject} is put in {plural(len(splits), 'split')}: {some(sorted(splits))}."
        )
        faults.append(Fault(case.place, cause, "Keep all of a subject's cases in one split."))
    elif not splits:
        faults.append(
            Fault(case.place, "The splits file puts it in no fold.", "List it there, or take it out.")
        )
    split = case.split or min(splits, default="train")
    unlabelled = "" if (case.unlabelled, split) == ("train", "test") else case.unlabelled
    return replace(case, split=split, faults=(*faults, *label_faults(case, split)), unlabelled=unlabelled)
