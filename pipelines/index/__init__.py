"""The index of a DICOM tree: a job that reads headers, what it keeps, and the table that a user edits."""

import tempfile
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from voxelbeam import storage

if TYPE_CHECKING:
    from voxelbeam.pipelines.execution import Run
    from voxelbeam.pipelines.watcher import Watcher
    from voxelbeam.transforms.formats.dicom.series import Series

Index = Callable[[Sequence[storage.Entry], Sequence[str]], "list[Series]"]
"""Sorts files into series. Its second argument names further folders in which headers are kept."""


def index_at(out: str, run: "Run", watcher: "Watcher") -> Index:
    """The index of the dataset at `out`. Until it is called it does nothing, and imports nothing."""

    def index(files: Sequence[storage.Entry], other_folders: Sequence[str]) -> "list[Series]":
        from voxelbeam.pipelines.index.indexer import Indexer

        return Indexer(storage.join(out, ".index"), run, watcher)(files, other_folders)

    return index


def passing_index(files: Sequence[storage.Entry], other_folders: Sequence[str]) -> "list[Series]":
    """An `Index` that runs on this machine and keeps nothing."""
    from voxelbeam.pipelines.execution import Run
    from voxelbeam.pipelines.watcher import Watcher

    with tempfile.TemporaryDirectory(prefix="voxelbeam-index-") as out:
        return index_at(out, Run(), Watcher())(files, other_folders)
