"""Making item i of `Dataset.patches`: what it holds, and how a record fills it."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from voxelbeam.dataset.cases import case_values, checked_records, weigh
from voxelbeam.dataset.labels import CheckedLabels, region_members
from voxelbeam.dataset.placing import AroundPoints, InTurn
from voxelbeam.dataset.record import Record
from voxelbeam.dataset.sampling import Sampler
from voxelbeam.dataset.selection import CaseEntry
from voxelbeam.dataset.window import WindowShape
from voxelbeam.geometry import Box
from voxelbeam.records import numpy_dtype

Patch = dict[str, NDArray[Any]]
_Forms = dict[str, tuple[tuple[int, ...], Any]]
"""The shape and the type under each key."""


@dataclass(frozen=True, eq=False)
class PatchCutter:
    placing: InTurn | AroundPoints
    window: WindowShape
    sampler: Sampler
    labels: CheckedLabels
    label_dtype: str
    channels_first: bool
    seed: int | None

    def __call__(self, index: int) -> Patch:
        patch = self.empty()
        self.fill(index, patch)
        return patch

    def empty(self, *batch_size: int) -> Patch:
        """The arrays of one item, or of a batch of them."""
        return {key: np.empty((*batch_size, *shape), dtype) for key, (shape, dtype) in self._forms.items()}

    def fill(self, index: int, patch: Patch) -> None:
        """Write item `index` into the arrays of one item."""
        selection = self.placing.selection
        random = np.random.default_rng(None if self.seed is None else (self.seed, 1, index))
        entry, within, centre = self.placing.place(index, random)
        manifest, label = selection.manifest, patch["label"] if selection.labelled else None
        if label is not None and (self.labels != "index" or manifest.ignore_index is not None):
            label = np.empty(self.window.sides, numpy_dtype(str(manifest.label_dtype)))
        image = np.moveaxis(patch["image"], 0, -1) if self.channels_first else patch["image"]
        with selection.files[entry.shard].records(entry.first_record + within, 1, entry.tiles) as records:
            (record,) = checked_records(records, entry.case_id, 1)
            box = self.sampler.around(centre) if centre else self.sampler.box(record, random)
            self._cut(record, box, image, label)
            if label is not None and label is not patch["label"]:
                self._form_label(label, patch, entry)
        patch["case"][...] = entry.row
        for key, value in self._case_values(entry).items():
            patch[key][...] = value

    def __getstate__(self) -> dict[str, Any]:
        """Without what is cached."""
        return {part.name: getattr(self, part.name) for part in fields(self)}

    @cached_property
    def _members(self) -> NDArray[Any]:
        return region_members(self.labels, len(self.placing.selection.manifest.labels), self.label_dtype)

    @cached_property
    def _voxel_forms(self) -> _Forms:
        selection, sides = self.placing.selection, self.window.sides

        def with_channels(count: int) -> tuple[int, ...]:
            return (count, *sides) if self.channels_first else (*sides, count)

        forms: _Forms = {"image": (with_channels(len(selection.manifest.channels)), np.float32)}
        if selection.labelled:
            shape = sides if self.labels == "index" else with_channels(len(self._members))
            forms["label"] = shape, self.label_dtype
            if selection.manifest.ignore_index is not None:
                forms["weight"] = sides, np.float32
        return forms

    @cached_property
    def _forms(self) -> _Forms:
        values = self._case_values(self.placing.selection.cases[0])
        of_the_case = {key: (value.shape, value.dtype) for key, value in values.items()}
        return self._voxel_forms | {"case": ((), np.int64)} | of_the_case

    def _case_values(self, entry: CaseEntry) -> Patch:
        return case_values(self.placing.selection, entry, taken=(*self._voxel_forms, "case"))

    def _cut(self, record: Record, box: Box, image: NDArray[np.float32], label: NDArray[Any] | None) -> None:
        if len(self.window.sides) == 2:
            image, label = image[None], None if label is None else label[None]
        inside = box & Box.whole(record.head.shape)
        region = inside.slices(box.start)
        record.read(inside, image[region], None if label is None else label[region])
        self.window.pad_around(image, region, record.background)
        if label is not None:
            self.window.pad_around(label, region, 0)

    def _form_label(self, stored: NDArray[Any], patch: Patch, entry: CaseEntry) -> None:
        manifest = self.placing.selection.manifest
        if manifest.ignore_index is not None:
            weigh(stored, patch["weight"], manifest.ignore_index, entry)
        if self.labels == "index":
            patch["label"][...] = stored
            return
        if stored.max() >= len(manifest.labels):
            raise ValueError(f"the label of {entry.case_id} has a class that the manifest lacks")
        # In its default mode, which would make that check, `take` fills a copy of `out`.
        members, axis = (self._members, 1) if self.channels_first else (self._members.T, 0)
        members.take(stored, axis, out=patch["label"], mode="clip")
