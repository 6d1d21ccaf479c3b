"""Splits as people write them: in a word, in a `case,split` table, or in nnU-Net's `splits_final.json`."""

import re
import unicodedata

from pydantic import BaseModel, TypeAdapter, ValidationError

from voxelbeam import storage
from voxelbeam.errors import BadFile, UsageError
from voxelbeam.sources.tables import read_table
from voxelbeam.text import read_json

_SPLITS = {
    **dict.fromkeys(["train", "training", "tr"], "train"),
    **dict.fromkeys(["validation", "valid", "val"], "validation"),
    **dict.fromkeys(["test", "testing", "ts"], "test"),
}


class _Fold(BaseModel, defer_build=True, coerce_numbers_to_str=True):
    val: list[str]


class _OnlyFold(_Fold):
    """As export writes it for a dataset without folds. Among several, the others' `val` cases train."""

    train: list[str] = []


def split_named(word: str) -> str | None:
    return _SPLITS.get(word.strip().lower())


def read_splits(path: str, folds: int | None) -> tuple[dict[str, str], list[str]]:
    """Each listed case's split, and the headings of a table's other columns, which are not used."""
    path = storage.resolve(path)
    pairs, unused = (
        (_fold_pairs(path, folds), []) if path.lower().endswith(".json") else _table_pairs(path, folds)
    )
    splits: dict[str, str] = {}
    for case_id, split in pairs:
        if splits.setdefault(unicodedata.normalize("NFC", case_id), split) != split:
            raise BadFile(path, f"It puts {case_id} in two splits.", "List each case once.")
    if not splits:
        raise BadFile(path, "It lists no case.", "Give a table with the columns case and split.")
    return splits, unused


def _table_pairs(path: str, folds: int | None) -> tuple[list[tuple[str, str]], list[str]]:
    table = read_table(path)
    if table is None or "split" not in table.columns:
        raise BadFile(path, "It has no header row with the columns case and split.", "Add one.")
    choices = (
        [*(f"fold{fold}" for fold in range(folds)), "test"] if folds else ["train", "validation", "test"]
    )
    pairs = []
    for line, row in table.rows:
        split = split_named(row["split"]) or re.sub(r"[\s_-]", "", row["split"].lower())
        if split not in choices:
            cause = f"Line {line} has the split {row['split']!r}."
            raise BadFile(path, cause, f"Write one of {', '.join(choices)}.")
        pairs.append((row["case"], split))
    return pairs, [heading for name, heading in table.headings.items() if name not in ("case", "split")]


def _fold_pairs(path: str, folds: int | None) -> list[tuple[str, str]]:
    document = read_json(path)
    try:
        listed = TypeAdapter(list[_Fold]).validate_python(document)
        only = _OnlyFold.model_validate(document[0]) if len(listed) == 1 else None
    except ValidationError:
        cause = 'It is not a list of folds, each with its "val" cases.'
        raise BadFile(path, cause, "Give nnU-Net's splits_final.json, or a case,split table.") from None
    if only:
        if folds:
            raise UsageError(
                f"{path} has one fold, which is a train and a validation split. Leave out --folds."
            )
        return [(name, "train") for name in only.train] + [(name, "validation") for name in only.val]
    if len(listed) != folds:
        raise UsageError(f"{path} has {len(listed)} folds. Give --folds {len(listed)} with it.")
    return [(case_id, f"fold{number}") for number, fold in enumerate(listed) for case_id in fold.val]
