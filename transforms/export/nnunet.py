"""What nnU-Net's folder calls a dataset's cases, channels and classes, and where it takes their voxels to lie."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import xxhash

from voxelbeam.dataset.cases import affine_from
from voxelbeam.errors import BadFile
from voxelbeam.geometry import Grid, in_millimetres
from voxelbeam.manifest import CaseRow, Manifest
from voxelbeam.text import as_cell
from voxelbeam.transforms.case import split_order
from voxelbeam.transforms.formats.nifti_header import is_refused_by_itk, label_header
from voxelbeam.transforms.voxels.orientation import axes_between, grid_of, orient_grid

SUFFIX = ".nii.gz"
DESCRIPTION, SPLITS, TABLE = "dataset.json", "splits_final.json", "names.csv"
FOLDERS = ("imagesTr", "labelsTr", "imagesTs", "labelsTs")
_LONGEST_NAME = 128
# nnU-Net takes a prepared case that ends in _seg for another's label.
_SAFE_NAME = re.compile(rf"[A-Za-z0-9][A-Za-z0-9._-]{{0,{_LONGEST_NAME - 1}}}(?<!_seg)")


def case_names(case_ids: Iterable[str]) -> dict[str, str]:
    """Each case's name in the folder: its id, unless a file, a disk or nnU-Net could not keep that apart."""
    ids = list(case_ids)
    spellings = Counter(case_id.lower() for case_id in ids)

    def made_safe(case_id: str) -> str:
        words = "_".join(re.findall(r"[A-Za-z0-9]+", case_id))[:_LONGEST_NAME] or "case"
        return f"{words}-{xxhash.xxh3_64_hexdigest(case_id.encode())[:12]}"

    return {
        case_id: case_id
        if _SAFE_NAME.fullmatch(case_id) and spellings[case_id.lower()] == 1
        else made_safe(case_id)
        for case_id in ids
    }


def is_for_training(row: CaseRow) -> bool:
    """Validation cases are too. nnU-Net needs a label for each."""
    return row.split != "test" and row.has_label


def file_names(row: CaseRow, name: str) -> list[str]:
    """Of each channel, and then of the label if there is one."""
    part = "Tr" if is_for_training(row) else "Ts"
    images = [f"images{part}/{name}_{channel:04}{SUFFIX}" for channel in range(row.shape[3])]
    return images + [f"labels{part}/{name}{SUFFIX}"] * row.has_label


def stored_grid(row: CaseRow, manifest: Manifest) -> Grid:
    """Of a case's stored voxels, in mm. One without a place gets 1 mm, and axes that no build of it would turn."""
    if not (row.box and row.grid):
        raise BadFile(manifest.cases, f"It does not record the grid of {row.case_id}.", "Build it again.")
    affine = affine_from(in_millimetres(row.grid).affine, row.box.start)
    if affine is None:
        orientation = str(manifest.recipe.resolved.get("orientation") or "LPS").replace("keep", "LPS")
        turned = orient_grid(grid_of((1, 1, 1), np.eye(4)), axes_between("RAS", orientation))
        affine = np.array(turned.affine)
    return grid_of(row.box.shape, affine)


def ignore_value(manifest: Manifest) -> int | None:
    """nnU-Net wants it just above the classes."""
    return None if manifest.ignore_index is None else len(manifest.labels)


def class_values(manifest: Manifest) -> dict[str, int]:
    """By name. nnU-Net gives two names a meaning, and needs each only once."""
    labels = {"background": 0}
    for label in manifest.labels[1:]:
        name = label.name.strip()
        while name.lower() in ("", "ignore", *map(str.lower, labels)):
            name = f"{name} ({label.index})".strip()
        labels[name] = label.index
    if ignored := ignore_value(manifest):
        labels["ignore"] = ignored
    return labels


def sheared_cases(manifest: Manifest, rows: Iterable[CaseRow]) -> list[str]:
    headers = ((row, label_header(stored_grid(row, manifest), {}, np.dtype(np.uint8))) for row in rows)
    return [row.case_id for row, header in headers if is_refused_by_itk(header)]


def texts(manifest: Manifest, rows: Sequence[CaseRow], names: Mapping[str, str]) -> dict[str, bytes]:
    """The files beside the folders. The description comes last, as without it nnU-Net sees no dataset."""
    return {
        TABLE: _table(rows, names),
        SPLITS: _json(_folds([row for row in rows if is_for_training(row)], names)),
        DESCRIPTION: _json(_description(manifest, rows)),
    }


def _description(manifest: Manifest, rows: Sequence[CaseRow]) -> dict[str, object]:
    description: dict[str, object] = {
        # By this name alone does nnU-Net normalise a channel as a CT.
        "channel_names": {n: "CT" if one.ct else one.name for n, one in enumerate(manifest.channels)},
        "labels": class_values(manifest),
        "numTraining": sum(map(is_for_training, rows)),
        "file_ending": SUFFIX,
    }
    if sheared_cases(manifest, rows):
        description["overwrite_image_reader_writer"] = "NibabelIO"
    return description


def _folds(rows: Sequence[CaseRow], names: Mapping[str, str]) -> list[dict[str, list[str]]]:
    """A dataset without folds has one. An empty fold keeps its number."""
    count = max((int(row.split[4:]) + 1 for row in rows if row.split.startswith("fold")), default=0)
    return [
        {
            "train": sorted(names[row.case_id] for row in rows if row.split != held_out),
            "val": sorted(names[row.case_id] for row in rows if row.split == held_out),
        }
        for held_out in [f"fold{number}" for number in range(count)] or ["validation"]
    ]


def _table(rows: Sequence[CaseRow], names: Mapping[str, str]) -> bytes:
    table = csv.writer(text := io.StringIO())
    table.writerow(["name", "case_id", "subject", "split"])
    for row in sorted(rows, key=lambda row: (split_order(row.split), row.case_id)):
        table.writerow(map(as_cell, (names[row.case_id], row.case_id, row.subject, row.split)))
    return text.getvalue().encode("utf-8-sig")  # Excel needs the mark to see UTF-8.


def _json(document: object) -> bytes:
    return json.dumps(document, indent=2).encode() + b"\n"
