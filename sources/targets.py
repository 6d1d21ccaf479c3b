"""`--targets`: what the cells of a column mean, as a number, a word or a list of words for each case."""

import re
import shlex
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from voxelbeam import schema
from voxelbeam.errors import Fault, UsageError, some
from voxelbeam.manifest import Notice, Target, TargetValue, notice
from voxelbeam.recipe import Recipe
from voxelbeam.sources.metadata import Column, Metadata, faults_in
from voxelbeam.sources.tables import is_blank, wanted_columns
from voxelbeam.transforms.case import Case

_SEPARATOR = re.compile("[|;]")
_NUMBER = re.compile(r"[-+−]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?", re.ASCII)
_GROUPED = re.compile(r"[-+−]?[1-9]\d{0,2}(?P<mark>[.,\s'’])\d{3}((?P=mark)\d{3})*((?P<point>[.,])\d+)?")
_FAILED_NUMBER = re.compile(r"#[A-Z/0]+[!?]|[-+]?inf(inity)?", re.IGNORECASE)
_PATCH_KEYS = {
    "image": "their voxels",
    "label": "their voxels' classes",
    "weight": "the loss's weight",
    "case": "their case's row",
}
_LARGEST_FLOAT32 = 3.4028234663852886e38
_MOST_NUMBERED_WORDS = 10
"""Up to so many different whole numbers may be categories beside words, as the stages 1, 2 and 3a are."""


@dataclass(frozen=True)
class Targeted:
    cases: list[Case]
    targets: tuple[Target, ...] = ()
    """With their words sorted, and no missing values counted yet."""
    notices: tuple[Notice, ...] = ()


def attach_targets(cases: Sequence[Case], metadata: Metadata, inherited: Sequence[Target] = ()) -> Targeted:
    """`cases`, whose subjects are assigned, with the values that the recipe's `targets` name.

    The `inherited` targets of an earlier dataset fix each one's kind and words. A value that does not fit is a
    fault of its case.
    """
    recipe, earlier = metadata.recipe, {target.name.lower(): target for target in inherited}
    if others := [name for name in recipe.multi_label or () if name.lower() not in wanted_columns(recipe)]:
        raise UsageError(f"--multi-label {some(others)} is no target. Name it in --targets too.")
    if not recipe.targets:
        return Targeted(list(cases), notices=tuple(metadata.notices(cases)))
    values: list[dict[str, TargetValue]] = [{} for _ in cases]
    notices: list[Notice] = []
    columns, targets, without_row = [], [], set()
    for name in recipe.targets:
        known = earlier.get(name.lower())
        column = metadata.column(
            known.name if known else name, cases, "--targets", bool(known and recipe.fit_from)
        )
        target, own = read_target(column, known)
        for index in range(len(cases)):
            values[index][target.name] = own.get(index, -1 if target.kind == "word" else None)
        columns.append(column)
        targets.append(target)
        notices += [] if known else word_notices(target)
        notices += _key_notices(target, recipe)
        if empty := [cases[index].case_id for index in sorted(own) if own[index] == ()]:
            message = f"Some cells of {target.name} are empty, and so list no word. Where it is not known, write n/a."
            notices.append(notice("target_no_words", message, empty))
        without_row |= set(range(len(cases))) - column.cells.keys() if column.has_table else set()
    if without_row:
        message = "Some cases have no row in the table of the targets, so their values are missing."
        notices.append(notice("targets_unlisted", message, [cases[i].case_id for i in sorted(without_row)]))
    faults = faults_in(columns)
    targeted = [
        replace(case, targets=values[index], faults=tuple(dict.fromkeys((*case.faults, *faults[index]))))
        if index in faults
        else replace(case, targets=values[index])
        for index, case in enumerate(cases)
    ]
    return Targeted(targeted, tuple(targets), (*notices, *metadata.notices(cases)))


def read_target(column: Column, known: Target | None = None) -> tuple[Target, dict[int, TargetValue]]:
    """What a column holds, unless that is `known`, and the value of each case that has one. Faults are added to it."""
    if column.lists_words and known and known.kind != "words":
        raise UsageError(
            f"--multi-label {column.name}: the earlier dataset has one value of it for each case."
        )
    if column.lists_words and not known:
        words = {word for cell in column.filled().values() for word in _listed_words(cell.text)}
        if not words:
            raise UsageError(f"--multi-label {column.name}: no case's cell lists a word.")
        known = Target(name=column.name, kind="words", words=tuple(sorted(words)))
    target = known or _described(column)
    return target, _numbers(column) if target.kind == "number" else _indices(column, target)


def _listed_words(text: str) -> list[str]:
    return [word for part in _SEPARATOR.split(text) if (word := part.strip())]


def _is_number(text: str) -> bool:
    text = unicodedata.normalize("NFKC", text)
    return bool(_NUMBER.fullmatch(text) or _GROUPED.fullmatch(text))


def _described(column: Column) -> Target:
    texts = {cell.text for cell in column.filled().values()}
    numbers = set(filter(_is_number, texts))
    words = {text for text in texts - numbers if not _FAILED_NUMBER.fullmatch(text)}
    are_measured = len(numbers) > _MOST_NUMBERED_WORDS or not all(map(str.isdecimal, numbers))
    if not words or (are_measured and len(numbers) >= len(words)):
        return Target(name=column.name, kind="number")
    return Target(name=column.name, kind="word", words=tuple(sorted(texts)))


def _numbers(column: Column) -> dict[int, TargetValue]:
    """The column's values. Faults are added to it."""
    cells = column.filled()
    texts = {index: unicodedata.normalize("NFKC", cell.text) for index, cell in cells.items()}
    plain = (text for text in texts.values() if _NUMBER.fullmatch(text) and not _GROUPED.fullmatch(text))
    decimal_mark = "," if any("," in text for text in plain) else "."
    values: dict[int, TargetValue] = {}
    for index, cell in cells.items():
        try:
            values[index] = _number(texts[index], decimal_mark)
        except ValueError as problem:
            remedy = "Write a plain number, such as 1234.5, or leave the cell empty."
            column.faults[index] = Fault(
                cell.place, f"Its {column.name} is {cell.text!r}, {problem}.", remedy
            )
    return values


def _number(text: str, decimal_mark: str) -> float:
    """1,234 is read only where other cells show decimal commas, and 1.234 only where they do not."""
    grouped = _GROUPED.fullmatch(text)
    if not _NUMBER.fullmatch(text):
        if not grouped or grouped["mark"] == grouped["point"]:
            raise ValueError("and its other values are numbers")
        text = text.replace(grouped["mark"], "")
    elif grouped and grouped["mark"] != decimal_mark:
        raise ValueError(f"where {grouped['mark']!r} may mark the thousands or the decimals")
    value = float(text.replace(",", ".").replace("−", "-"))
    if abs(value) > _LARGEST_FLOAT32:
        raise ValueError("which float32 cannot hold")
    return value


def _indices(column: Column, target: Target) -> dict[int, TargetValue]:
    """The places of the column's words among the target's. Faults are added to it."""
    places = {word: place for place, word in enumerate(target.words)}
    values: dict[int, TargetValue] = {}
    if target.kind == "words":
        values |= {index: () for index, cell in column.cells.items() if not cell.text}
    for index, cell in column.filled().items():
        if target.kind == "words" and places.keys() >= (words := set(_listed_words(cell.text))):
            values[index] = tuple(sorted(places[word] for word in words))
        elif cell.text in places:
            values[index] = places[cell.text]
        else:
            cause = (
                f"Its {target.name} is {cell.text!r}. The earlier dataset has only {some(target.words, 12)}."
            )
            remedy = "Write one of those, leave the cell empty, or build all cases anew."
            column.faults[index] = Fault(cell.place, cause, remedy)
    return values


def _key_notices(target: Target, recipe: Recipe) -> Iterator[Notice]:
    keys = _PATCH_KEYS | ({"annotated": "the annotated classes"} if recipe.absent_class == "unknown" else {})
    keys |= {"present": "the channels that are there"} if recipe.missing_channel == "zero" else {}
    if (name := target.name) in keys:
        message = (
            f"The target {name} is named as the key under which patches give {keys[name]}. Where they have "
            f"that, the target is under {schema.target(name)}, and elsewhere a program may take it for that. "
            f"Rename its column, as to case_{name}."
        )
        yield notice("target_key", message)


def word_notices(target: Target) -> Iterator[Notice]:
    spellings = defaultdict(list)
    for word in target.words:
        spellings[re.sub(r"[\s._]", "", unicodedata.normalize("NFKC", word).casefold())].append(word)
    if alike := [" and ".join(words) for words in spellings.values() if len(words) > 1]:
        message = f"The target {target.name} counts {some(alike)} as different words. Spell each in one way."
        yield notice("target_spellings", message)
    if listing := list(filter(_SEPARATOR.search, target.words)):
        message = f"The target {target.name} takes cells such as {listing[0]!r} for one word each."
        yield notice(
            "target_lists", f"{message} If they list several, give --multi-label {shlex.quote(target.name)}."
        )
    odd = [word for word in target.words if "," in word or is_blank(word)] if target.kind == "words" else []
    if odd:
        message = f"The target {target.name} takes {some(map(repr, odd))} for one word each."
        yield notice(
            "target_odd_words", f"{message} Part words by | or ; alone, and write n/a only by itself."
        )
    if target.kind == "word" and any(map(_is_number, target.words)):
        words = some(word for word in target.words if not _is_number(word))
        message = f"The target {target.name} is stored as words, its numbers too, since it has {words}."
        yield notice("target_mixed", f"{message} If it is a number, leave those cells empty.")
