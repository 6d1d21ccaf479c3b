"""Random patches as a sequence, for the loaders of PyTorch and Grain."""

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from voxelbeam import storage
from voxelbeam.dataset.cases import checked_records, take_out_ignored, target_values
from voxelbeam.dataset.labels import CheckedLabels, formed
from voxelbeam.dataset.record import Record
from voxelbeam.dataset.sampling import Sampler
from voxelbeam.dataset.selection import CaseEntry, Selection
from voxelbeam.dataset.window import pad_around
from voxelbeam.geometry import Box
from voxelbeam.records import numpy_dtype
from voxelbeam.schema import target as target_feature
from voxelbeam.threads import in_order

Patch = dict[str, NDArray[Any]]
Transform = Callable[[Patch], Any]


@dataclass(frozen=True, eq=False, repr=False)
class Patches(Sequence[Any]):
    """What `Dataset.patches` returns, which documents the items."""

    selection: Selection
    length: int
    sides: tuple[int, ...]
    sampler: Sampler
    labels: CheckedLabels
    label_dtype: str
    pad: str
    channels_first: bool
    seed: int | None
    transform: Transform | None

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[Any]:
        # Sequence's own would end in silence at an IndexError from the user's transform.
        return self._items(range(self.length))

    def __getitems__(self, indices: Iterable[Any]) -> list[Any]:
        """PyTorch asks for a batch by this."""
        return list(self._items(indices))

    def __getitem__(self, index: Any) -> Any:
        return self._transformed(self._patch(index))

    def _items(self, indices: Iterable[Any]) -> Iterator[Any]:
        """From a bucket, one patch is decoded while the next is on its way. The transform stays on this thread."""
        threads = 2 if storage.is_remote(self.selection.folder) else 1
        return (self._transformed(patch) for patch in in_order(self._patch, indices, threads))

    def _transformed(self, patch: Patch) -> Any:
        return patch if self.transform is None else self.transform(patch)

    def _patch(self, index: Any) -> Patch:
        index = range(self.length)[operator.index(index)]
        random = np.random.default_rng(None if self.seed is None else (self.seed, 1, index))
        entry, within = self._place(index, random)
        with self.selection.files[entry.shard].records(
            entry.first_record + within, 1, entry.tiles
        ) as records:
            (record,) = checked_records(records, entry.case_id, 1)
            image, label = self._cut(record, self.sampler.box(record, random))
        return self._finished(image, label, entry)

    def __repr__(self) -> str:
        """The same in every process, since Grain compares it when it restores a checkpoint."""
        selection, sampler = self.selection, self.sampler
        return (
            f"Patches(dataset={selection.manifest.fingerprint}, splits={selection.splits}, count={self.length}, "
            f"patch={self.sides}, seed={self.seed}, sampling={sampler.sampling}, "
            f"foreground_share={sampler.foreground_share}, labels={self.labels}, pad={self.pad})"
        )

    def __getstate__(self) -> dict[str, Any]:
        """Without the cached tables, which grow with the dataset."""
        return {part.name: getattr(self, part.name) for part in fields(self)}

    @cached_property
    def _case_starts(self) -> NDArray[np.int64]:
        """The number of each case's first record, counted through all shards."""
        return np.cumsum([0, *(entry.records for entry in self.selection.cases)])

    @cached_property
    def _order(self) -> NDArray[np.int64]:
        """The same in every process even without a seed, since ranks share the items out by their indices."""
        return np.random.default_rng((self.seed or 0, 0)).permutation(int(self._case_starts[-1]))

    @cached_property
    def _labelled(self) -> bool:
        return self.selection.labelled

    def _place(self, index: int, random: np.random.Generator) -> tuple[CaseEntry, int]:
        """The case of an item, and which of its records. Items pass through all records again and again."""
        records = len(self._order)
        # Without a seed, a last pass that is cut short must not leave out the same records in every epoch.
        if self.seed is None and index >= self.length - self.length % records:
            number = int(random.integers(records))
        else:
            number = int(self._order[index % records])
        case = int(self._case_starts.searchsorted(number, side="right")) - 1
        return self.selection.cases[case], number - int(self._case_starts[case])

    def _cut(self, record: Record, box: Box) -> tuple[NDArray[np.float32], NDArray[Any] | None]:
        """The image `[d, h, w, C]`, which lies in memory as it will be given, and the stored label."""
        channels = len(record.manifest.channels)
        if self.channels_first:
            image = np.moveaxis(np.empty((channels, *box.shape), np.float32), 0, -1)
        else:
            image = np.empty((*box.shape, channels), np.float32)
        label = np.empty(box.shape, numpy_dtype(str(record.manifest.label_dtype))) if self._labelled else None
        inside = box & Box.whole(record.shape)
        region = inside.slices(box.start)
        record.read(inside, image[region], None if label is None else label[region])
        pad_around(image, region, record.background if self.pad == "background" else None)
        if label is not None:
            pad_around(label, region, 0 if self.pad == "background" else None)
        return image, label

    def _finished(self, image: NDArray[np.float32], label: NDArray[Any] | None, entry: CaseEntry) -> Patch:
        manifest = self.selection.manifest
        image = image[0] if len(self.sides) == 2 else image
        patch: Patch = {"image": np.moveaxis(image, -1, 0) if self.channels_first else image}
        if label is not None:
            label = label.reshape(self.sides)
            weight = take_out_ignored(label, manifest.ignore_index)
            patch["label"] = formed(
                label, self.labels, len(manifest.labels), self.label_dtype, self.channels_first
            )
            if weight is not None:
                patch["weight"] = weight
        patch["case"] = np.array(entry.row, np.int64)
        for name, value in target_values(manifest, entry).items():
            key = target_feature(name) if name in patch else name
            patch[key] = np.array(value, np.int64 if isinstance(value, int) else np.float32)
        return patch
