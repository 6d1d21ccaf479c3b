"""`export`: one case at a time, and only those that the folder lacks."""

import functools
import os
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from voxelbeam import storage
from voxelbeam.dataset.selection import Selection
from voxelbeam.errors import BadFile, UsageError, plural, some
from voxelbeam.manifest import CaseRow, Manifest, dataset_folder, read_cases
from voxelbeam.storage import Path
from voxelbeam.transforms.export import nnunet
from voxelbeam.transforms.export.folder import COMMAND, ExportFolder
from voxelbeam.transforms.export.values import losses, source_arrays
from voxelbeam.transforms.formats.nifti import marked_nifti
from voxelbeam.transforms.formats.writer import OWN_FOLDER, dataset_key, mark_of
from voxelbeam.transforms.voxels.arrays import Array

_VERSION = 1
"""Raise this with any change to a NIfTI file's bytes, so that an older export is written again."""


class Exported(NamedTuple):
    training: int
    test: int
    written: int
    """The others were there already."""
    removed: int
    """Files of an earlier export that the dataset no longer has."""
    warnings: list[str]


def export(out: Path, to: Path, advance: Callable[[int, int], None] = lambda done, total: None) -> Exported:
    """Write the dataset at `out` as nnU-Net's raw folder `to`, or finish that."""
    manifest, dataset = Manifest.load(out), dataset_folder(out)
    if manifest.kind == "images":
        raise UsageError(f"{out} holds pictures, and export needs a dataset of volumes or slices.")
    selection = Selection(dataset, manifest, tuple(manifest.splits))
    selection.check_sizes()
    rows = {row.case_id: row for row in read_cases(dataset, manifest)}
    names, listed = nnunet.case_names(rows), list(rows.values())
    files = {case_id: nnunet.file_names(row, names[case_id]) for case_id, row in rows.items()}
    keys = {name: _key(row, manifest) for case_id, row in rows.items() for name in files[case_id]}
    root = storage.resolve(os.fspath(to))
    inside = tuple(storage.join(root, name, "") for name in nnunet.FOLDERS)
    if source := next((path for row in listed for path in row.files if path.startswith(inside)), None):
        raise BadFile(root, f"It holds the dataset's own sources, such as {source}.", OWN_FOLDER)
    folder = ExportFolder(root, dataset, manifest.fingerprint, keys, nnunet.texts(manifest, listed, names))

    warnings = [*losses(manifest, listed), *_warnings(manifest, listed)]
    if folder.changes(nnunet.SPLITS):
        warnings.append(
            f"The folds have changed. Delete nnU-Net's copy of {nnunet.SPLITS} in nnUNet_preprocessed."
        )
    lacking = [entry for entry in selection.cases if not all(map(folder.has, files[entry.case_id]))]
    removed = folder.begin(has_scans_to_write=bool(lacking))
    for done, (row, arrays) in enumerate(source_arrays(selection, lacking, rows), start=1):
        grid = nnunet.stored_grid(row, manifest)
        for name, voxels in zip(files[row.case_id], arrays, strict=row.unlabelled != "train"):
            voxels = _with_ignore_value(voxels, manifest) if name.startswith("labels") else voxels
            folder.write(
                name, marked_nifti(voxels, grid, {}, functools.partial(mark_of, COMMAND, keys[name]))
            )
            del voxels
        advance(done, len(lacking))
    folder.finish()
    training = sum(map(nnunet.is_for_training, listed))
    return Exported(training, len(rows) - training, len(lacking), removed, warnings)


def _key(row: CaseRow, manifest: Manifest) -> str:
    """A shard's path holds the fingerprint of the build that wrote it, and an append leaves both alone."""
    return dataset_key(repr((_VERSION, row.shard, row.case_id, row.digest, nnunet.ignore_value(manifest))))


def _with_ignore_value(label: Array, manifest: Manifest) -> Array:
    """The stored mark is the type's highest value, and nnU-Net's is above every class too."""
    ignored = nnunet.ignore_value(manifest)
    return label if ignored is None else np.minimum(label, ignored, out=label)


def _warnings(manifest: Manifest, rows: Sequence[CaseRow]) -> Iterator[str]:
    def cases(ids: Sequence[str]) -> str:
        return f"{plural(len(ids), 'case')}: {some(ids)}"

    splits = {row.split for row in rows if nnunet.is_for_training(row)}
    if unlabelled := [row.case_id for row in rows if row.split != "test" and not row.has_label]:
        yield f"nnU-Net trains on no case without a label, so imagesTs has {cases(unlabelled)}."
    if partial := [row.case_id for row in rows if row.unknown_classes and nnunet.is_for_training(row)]:
        yield (
            "nnU-Net cannot leave out a class that nobody annotated, and will learn it as background in "
            f"{cases(partial)}. Take them out of its folder, or build the dataset with the --classes that all have."
        )
    if lacking := [row.case_id for row in rows if row.missing_channels]:
        yield f"nnU-Net needs every channel, so those that are missing are files of background, in {cases(lacking)}."
    if splits == {"train"}:
        yield (
            f"The dataset has neither folds nor validation cases, so the one fold of {nnunet.SPLITS} holds out "
            "none. Train nnU-Net with the fold all, or build the dataset with --folds 5."
        )
    if unnamed := [one.name for one in manifest.channels if one.looks_like_ct and not one.ct]:
        yield (
            f"Some channels show Hounsfield units, and nnU-Net will not take them for a CT: {some(unnamed)}. If "
            "they are one, build the dataset with --normalize ct for them."
        )
    if not splits and (sheared := nnunet.sheared_cases(manifest, rows)):
        yield (
            f"nnU-Net's usual reader refuses the shear of {cases(sheared)}. To predict on them, set "
            "image_reader_writer to NibabelIO in the model's plans.json."
        )
    if unplaced := [row.case_id for row in rows if row.grid and not row.grid.affine]:
        yield f"NIfTI needs a spacing, so those that state none have 1 mm in the export. They are {cases(unplaced)}."
