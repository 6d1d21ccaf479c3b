"""Knowing a dataset's source files, where the build read them and wherever they have been moved or copied."""

import functools
import posixpath
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack

from voxelbeam import storage
from voxelbeam.errors import BadFile
from voxelbeam.manifest import CaseRow
from voxelbeam.recipe import Recipe
from voxelbeam.transforms.case import Source
from voxelbeam.transforms.formats import names_structures, open_scan, split_suffix
from voxelbeam.transforms.restore.label_values import LabelValues
from voxelbeam.transforms.scan.volume import Voxels
from voxelbeam.transforms.voxels.labels import to_classes
from voxelbeam.transforms.voxels.orientation import orient, orient_grid
from voxelbeam.transforms.voxels.resampler import resample_label

_MOST_NAMESAKES = 8  # Where every case has an image.nii.gz, a few stand for all.


class Sources:
    """The sources, as seen from a folder that is `remote` or not. The other kind of storage is never asked."""

    def __init__(self, rows: Sequence[CaseRow], values: LabelValues, remote: bool) -> None:
        self._rows, self._values, self._remote = rows, values, remote

    def surround(self, path: str) -> bool:
        """Whether the file lies in a folder that holds a source file."""
        return not self._folders.isdisjoint(_folders_of(path))

    def original_of(self, file: storage.Entry, row: CaseRow, is_marked: bool) -> str | None:
        """The source that `file`, which has the name of `row`'s result, is a copy of or may well be.

        `is_marked` says that restore wrote it for another dataset, after which it may have become a label.
        """
        name = posixpath.basename(file.path)
        for owner in {owner.case_id: owner for owner in (row, *self._namesakes.get(name, ()))}.values():
            at_hand = {path: found for path in owner.files if (found := self._at_hand(path))}
            for path, original in at_hand.items():
                if file.version and original.size == file.size and _same_bytes(path, file.path):
                    return path
            gone = [path for path in owner.files if path not in at_hand and posixpath.basename(path) == name]
            if is_marked and not gone:
                continue
            is_label = self._is_label_of(file, owner)
            # While the label itself is at hand, another file of the same voxels is only a perfect result.
            if is_label and not any(self._is_label_of(original, owner) for original in at_hand.values()):
                return (gone or owner.files or [owner.case_id])[-1]
            for path in gone if not is_marked else ():
                if is_label is None or path.split("/")[-2:] == file.path.split("/")[-2:]:
                    return path
        return None

    def _is_label_of(self, file: storage.Entry, row: CaseRow) -> bool | None:
        """Whether it gives the label that the build saw. None if it is no result at all, as an image is not."""
        named, values = split_suffix(posixpath.basename(file.path), pictures=True), self._values.of(row)
        if not (named and values and row.source and row.grid):
            return None
        header = row.source.header
        source = Source(file, named[2].name, part=header.get("dataset", ""))
        if names_structures(source) or self._values.has_structures:
            return None
        label_map = self._values.label_map | {value: index for index, value in enumerate(values)}
        try:
            with ExitStack() as files:
                scan = open_scan(source, files, Recipe(slice_axis=0 if header.get("slices_first") else 2))
                # An HDF5 file of several datasets holds the image too.
                has_image = source.part and named[2].parts and len(named[2].parts(file)) > 1
                if scan.grid.shape != row.source.grid.shape or has_image:
                    return None
                ignored = self._values.ignore_label
                label = to_classes(
                    scan.read_label(), file.path, label_map, range(len(values)), ignored
                ).voxels
        except BadFile:
            return None
        oriented = orient_grid(row.source.grid, row.source.axes)
        label = resample_label(orient(label, row.source.axes), oriented, row.grid)
        return row.digest.endswith("-" + Voxels(row.grid.shape, label=label).digest().partition("-")[2])

    def _at_hand(self, path: str) -> storage.Entry | None:
        return storage.stat(path) if storage.is_remote(path) == self._remote else None

    @functools.cached_property
    def _folders(self) -> set[str]:
        """A row names a series by its folder, so each path may be one."""
        paths = {path for row in self._rows for path in row.files if storage.is_remote(path) == self._remote}
        return {folder for path in paths for folder in (*_folders_of(path), storage.resolve(path))}

    @functools.cached_property
    def _namesakes(self) -> dict[str, list[CaseRow]]:
        """The cases that have a file of each name."""
        rows: dict[str, list[CaseRow]] = defaultdict(list)
        for row in self._rows:
            for path in row.files:
                if len(named := rows[posixpath.basename(path)]) < _MOST_NAMESAKES:
                    named.append(row)
        return rows


def _folders_of(file: str) -> set[str]:
    """The folders in which a file can be reached: where it is named and, for a link, where it really lies."""
    return {storage.resolve(posixpath.dirname(file)), posixpath.dirname(storage.resolve(file))}


def _same_bytes(first: str, second: str) -> bool:
    return storage.checksum(first) == storage.checksum(second)
