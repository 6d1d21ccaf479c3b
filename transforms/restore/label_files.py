"""Predictions that are label files on the stored grid, as nnU-Net writes them for an export."""

import posixpath
from contextlib import ExitStack

import numpy as np

from voxelbeam import storage
from voxelbeam.errors import BadFile
from voxelbeam.geometry import in_millimetres
from voxelbeam.manifest import CaseRow, Manifest
from voxelbeam.recipe import Recipe
from voxelbeam.text import read_json
from voxelbeam.transforms.case import Source
from voxelbeam.transforms.export.nnunet import DESCRIPTION, class_values, ignore_value, stored_grid
from voxelbeam.transforms.formats import open_scan, split_suffix
from voxelbeam.transforms.formats.writer import Mark
from voxelbeam.transforms.voxels.arrays import Array
from voxelbeam.transforms.voxels.orientation import axes_towards, orient, orient_grid, same_place


def load_label(file: storage.Entry, row: CaseRow, manifest: Manifest) -> Array:
    """Its classes `[D, H, W]`, with the dataset's own mark where nobody annotated."""
    stored, named = stored_grid(row, manifest), split_suffix(file.path)
    assert named
    if Mark.of(file, "restore"):
        cause = "restore wrote it, so it has the source's grid and values already."
        raise BadFile(file.path, cause, "Give the prediction that it was made from.")
    _check_numbering(file.path, manifest)
    with ExitStack() as files:
        scan = open_scan(Source(file, named[2].name), files, Recipe())
        if scan.structures:
            raise BadFile(file.path, "It holds named structures.", "Save it as one volume of class indices.")
        own = in_millimetres(scan.grid)
        axes = axes_towards(own, stored)
        if not same_place(stored, turned := orient_grid(own, axes)):
            cause = f"It does not lie on the stored grid of {row.case_id}: it has {turned}, and that has {stored}."
            if str(turned) == str(stored):
                cause += " Their axes point different ways."
            raise BadFile(
                file.path, cause, "Predict on the images that export writes, and keep their headers."
            )
        label = orient(scan.read_label(), axes)
    if manifest.ignore_index is not None and (ignored := label == ignore_value(manifest)).any():
        return np.where(ignored, np.uint16(manifest.ignore_index), label)
    return label


def _check_numbering(path: str, manifest: Manifest) -> None:
    """nnU-Net leaves its dataset.json and plans beside its predictions, and two folders above those of a validation."""
    beside = posixpath.dirname(path)
    model = posixpath.dirname(posixpath.dirname(beside))
    is_of_a_fold = posixpath.basename(posixpath.dirname(beside)).startswith("fold_")
    if not storage.stat(description := storage.join(model if is_of_a_fold else beside, DESCRIPTION)):
        return
    document = read_json(description)
    theirs = document.get("labels") if isinstance(document, dict) else None
    if not isinstance(theirs, dict):
        return
    for name, value in class_values(manifest).items():
        if isinstance(other := theirs.get(name), int) and other != value:
            cause = f"By {description}, {name} is its class {other}, and in this dataset it is {value}."
            raise BadFile(
                path, cause, "Restore it with the dataset that was exported, or one that is fitted from that."
            )
