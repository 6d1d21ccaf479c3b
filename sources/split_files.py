"""`--splits`: a `case,split` table, or nnU-Net's `splits_final.json`."""

from pydantic import BaseModel, TypeAdapter, ValidationError

from voxelbeam import storage
from voxelbeam.errors import BadFile, UsageError
from voxelbeam.sources.names import composed, fold_names, split_named
from voxelbeam.sources.tables import plain, read_table
from voxelbeam.text import read_json


class _Fold(BaseModel, defer_build=True, coerce_numbers_to_str=True):
    val: list[str]


class _OnlyFold(_Fold):
    """As export writes it for a dataset without folds. Among several, the others' `val` cases train."""

    train: list[str] = []


def read_splits(path: str, folds: int | None) -> tuple[dict[str, str], list[str]]:
    """Each listed case's split, and the headings of a table's other columns, which are not used."""
    path = storage.resolve(path)
    pairs, unused = (
        (_fold_pairs(path, folds), []) if path.lower().endswith(".json") else _table_pairs(path, folds)
    )
    splits: dict[str, str] = {}
    for case_id, split in pairs:
        if splits.setdefault(composed(case_id), split) != split:
            raise BadFile(path, f"It puts {case_id} in two splits.", "List each case once.")
    if not splits:
        raise BadFile(path, "It lists no case.", "Give a table with the columns case and split.")
    return splits, unused


def _table_pairs(path: str, folds: int | None) -> tuple[list[tuple[str, str]], list[str]]:
    table = read_table(path)
    if table is None or "split" not in table.columns:
        raise BadFile(path, "It has no header row with the columns case and split.", "Add one.")
    choices = [*fold_names(folds), "test"] if folds else ["train", "validation", "test"]
    pairs = []
    for line, row in table.rows:
        split = split_named(row["split"]) or plain(row["split"])
        if split not in choices:
            cause = f"Line {line} has the split {row['split']!r}."
            raise BadFile(path, cause, f"Write one of {', '.join(choices)}.")
        pairs.append((row["case"], split))
    return pairs, table.headings_but({"case", "split"})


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
    return [(name, split) for split, fold in zip(fold_names(folds), listed, strict=True) for name in fold.val]
