"""From class indices to the values that a case's own label file has for them."""

import functools
from collections.abc import Sequence

import numpy as np

from voxelbeam.manifest import CaseRow, Manifest
from voxelbeam.recipe import MAX_CLASS
from voxelbeam.transforms.voxels.arrays import Array, slabs


class LabelValues:
    """What a dataset knows of its sources' label values."""

    def __init__(self, manifest: Manifest, rows: Sequence[CaseRow]) -> None:
        self._manifest, self._rows = manifest, rows
        resolved = manifest.recipe.resolved
        self.label_map = {int(value): index for value, index in (resolved.get("label_map") or {}).items()}
        self.ignore_label: int | None = resolved.get("ignore_label")
        self.has_structures = bool(resolved.get("classes"))

    def of(self, row: CaseRow) -> list[int]:
        """Each class's value. It is empty for a dataset without classes."""
        return [row.label_values.get(label.index, label.value) for label in self._manifest.labels]

    def names(self, row: CaseRow) -> dict[int, str]:
        """The name of each class but the background, by its value."""
        return {
            value: label.name
            for value, label in zip(self.of(row), self._manifest.labels, strict=True)
            if label.index
        }

    def applied(self, classes: Array, row: CaseRow) -> Array:
        """In the smallest type that holds them: uint8 for most labels, which is what challenges expect."""
        values, ignore_index = self.of(row), self._manifest.ignore_index
        highest = int(classes.max())
        if not values:
            return classes.astype(np.min_scalar_type(highest), copy=False)
        table = np.zeros(MAX_CLASS + 1, np.int64)
        table[: len(values)] = values
        if ignore_index is not None and self.ignore_label is not None and highest == ignore_index:
            table[ignore_index] = self.ignore_label
        table = table.astype(np.result_type(np.min_scalar_type(table.min()), np.min_scalar_type(table.max())))
        if table.dtype == classes.dtype and (table[: highest + 1] == np.arange(highest + 1)).all():
            return classes
        voxels = np.empty(classes.shape, table.dtype)
        for run in slabs(classes.shape):  # Indexing makes a copy of 8 bytes a voxel.
            voxels[run] = table[classes[run]]
        return voxels

    def masks(self, row: CaseRow, highest_class: int) -> int:
        """As many as its label file has, or else the others'; 0 where those hold class indices."""
        masks = self._usual_masks if row.source is None or row.source.masks is None else row.source.masks
        if masks == 0:
            return 0
        if not self._manifest.labels:
            return max(highest_class, 1)
        return max(*self.of(row), *([masks] if masks else self.label_map), 1)

    @functools.cached_property
    def _usual_masks(self) -> int | None:
        sources = (row.source for row in self._rows if row.source)
        return max((source.masks for source in sources if source.masks is not None), default=None)
