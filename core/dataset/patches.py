"""Patches as a sequence, for the loaders of PyTorch and Grain, and in batches for a loop of one's own."""

import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from voxelbeam import storage
from voxelbeam.dataset import checks
from voxelbeam.dataset.cases import case_values, checked_records, take_out_ignored
from voxelbeam.dataset.labels import CheckedLabels, region_members
from voxelbeam.dataset.placing import AroundPoints, InTurn
from voxelbeam.dataset.record import Record
from voxelbeam.dataset.sampling import Sampler
from voxelbeam.dataset.selection import CaseEntry, Selection
from voxelbeam.dataset.window import pad_around
from voxelbeam.errors import UsageError
from voxelbeam.geometry import Box
from voxelbeam.records import numpy_dtype
from voxelbeam.threads import in_order, usable_cores

Patch = dict[str, NDArray[Any]]
Transform = Callable[[Patch], Any]
_MOST_THREADS = 8  # More would mostly wait for Python's lock, and each holds two patches.


@dataclass(frozen=True, eq=False, repr=False)
class Patches(Sequence[Any]):
    """What `Dataset.patches` returns, which documents the items."""

    placing: InTurn | AroundPoints
    sides: tuple[int, ...]
    sampler: Sampler
    labels: CheckedLabels
    label_dtype: str
    pad: str
    channels_first: bool
    seed: int | None
    transform: Transform | None

    def batches(self, batch_size: int, threads: int | None = None) -> "Batches":
        """The items in order, as dicts of stacked arrays that threads fill in this process.

        Args:
            batch_size: The items in a batch. The last batch has those that remain.
            threads: By default, one for each usable core, up to 8. Any `transform` runs on the caller's thread.

        Returns:
            An iterable with a length, which passes through all items each time that it is iterated. A batch's
            arrays are its own, and `torch.from_numpy` takes them without a copy.
        """
        usual = (
            _MOST_THREADS if storage.is_remote(self.selection.folder) else min(usable_cores(), _MOST_THREADS)
        )
        threads = usual if threads is None else checks.whole("threads", threads)
        return Batches(self, checks.whole("batch_size", batch_size), threads)

    @property
    def selection(self) -> Selection:
        return self.placing.selection

    def __len__(self) -> int:
        return self.placing.length

    def __iter__(self) -> Iterator[Any]:
        # Sequence's own would end in silence at an IndexError from the user's transform.
        return self._items(range(len(self)))

    def __getitems__(self, indices: Iterable[Any]) -> list[Any]:
        """PyTorch asks for a batch by this."""
        return list(self._items(indices))

    def __getitem__(self, index: Any) -> Any:
        return self._transformed(self._patch(index))

    def __repr__(self) -> str:
        """The same in every process, since Grain compares it when it restores a checkpoint."""
        selection, sampler = self.selection, self.sampler
        return (
            f"Patches(dataset={selection.manifest.fingerprint}, splits={selection.splits}, count={len(self)}, "
            f"patch={self.sides}, seed={self.seed}, sampling={sampler.sampling}, "
            f"foreground_share={sampler.foreground_share}, labels={self.labels}, pad={self.pad}{self.placing})"
        )

    def __getstate__(self) -> dict[str, Any]:
        """Without what is cached."""
        return {part.name: getattr(self, part.name) for part in fields(self)}

    def _items(self, indices: Iterable[Any], threads: int | None = None) -> Iterator[Any]:
        """From a bucket, one patch is decoded while the next is on its way.

        The transform stays on this thread, since MONAI's keep their random choices in themselves.
        """
        threads = threads or (2 if storage.is_remote(self.selection.folder) else 1)
        return (self._transformed(patch) for patch in in_order(self._patch, indices, threads))

    def _transformed(self, patch: Patch) -> Any:
        return patch if self.transform is None else self.transform(patch)

    def _patch(self, index: Any) -> Patch:
        patch = {key: np.empty(shape, dtype) for key, (shape, dtype) in self._forms.items()}
        self._fill(range(len(self))[operator.index(index)], patch)
        return patch

    @cached_property
    def _members(self) -> NDArray[Any] | None:
        return region_members(self.labels, len(self.selection.manifest.labels), self.label_dtype)

    @cached_property
    def _voxel_forms(self) -> dict[str, tuple[tuple[int, ...], Any]]:
        def with_channels(count: int) -> tuple[int, ...]:
            return (count, *self.sides) if self.channels_first else (*self.sides, count)

        manifest = self.selection.manifest
        forms: dict[str, tuple[tuple[int, ...], Any]] = {
            "image": (with_channels(len(manifest.channels)), np.float32)
        }
        if self.selection.labelled:
            shape = self.sides if self._members is None else with_channels(len(self._members))
            forms["label"] = shape, self.label_dtype
            if manifest.ignore_index is not None:
                forms["weight"] = self.sides, np.float32
        return forms

    @cached_property
    def _forms(self) -> dict[str, tuple[tuple[int, ...], Any]]:
        """The shape and the type under each key of an item."""
        values = self._case_values(self.selection.cases[0])
        of_the_case = {key: (value.shape, value.dtype) for key, value in values.items()}
        return self._voxel_forms | {"case": ((), np.int64)} | of_the_case

    def _case_values(self, entry: CaseEntry) -> Patch:
        return case_values(self.selection, entry, taken=(*self._voxel_forms, "case"))

    def _fill(self, index: int, patch: Patch) -> None:
        """Write item `index` into arrays of the `_forms`."""
        selection = self.selection
        random = np.random.default_rng(None if self.seed is None else (self.seed, 1, index))
        entry, within, centre = self.placing.place(index, random)
        manifest, label = selection.manifest, patch.get("label") if selection.labelled else None
        if label is not None and (self._members is not None or manifest.ignore_index is not None):
            label = np.empty(self.sides, numpy_dtype(str(manifest.label_dtype)))
        image = np.moveaxis(patch["image"], 0, -1) if self.channels_first else patch["image"]
        with selection.files[entry.shard].records(entry.first_record + within, 1, entry.tiles) as records:
            (record,) = checked_records(records, entry.case_id, 1)
            box = self.sampler.around(centre) if centre else self.sampler.box(record, random)
            self._cut(record, box, image, label)
        if label is not None and label is not patch["label"]:
            self._form_label(label, patch, entry.is_weightless)
        patch["case"][...] = entry.row
        for key, value in self._case_values(entry).items():
            patch[key][...] = value

    def _cut(self, record: Record, box: Box, image: NDArray[np.float32], label: NDArray[Any] | None) -> None:
        if len(self.sides) == 2:
            image, label = image[None], None if label is None else label[None]
        inside = box & Box.whole(record.shape)
        region = inside.slices(box.start)
        record.read(inside, image[region], None if label is None else label[region])
        pad_around(image, region, record.background if self.pad == "background" else None)
        if label is not None:
            pad_around(label, region, 0 if self.pad == "background" else None)

    def _form_label(self, stored: NDArray[Any], patch: Patch, is_weightless: bool) -> None:
        weight = take_out_ignored(stored, self.selection.manifest.ignore_index)
        if weight is not None:
            patch["weight"][...] = 0 if is_weightless else weight
        if self._members is None:
            patch["label"][...] = stored
        elif self.channels_first:
            patch["label"][...] = self._members.take(stored, axis=1)
        else:
            patch["label"][...] = self._members.T.take(stored, axis=0)


@dataclass(frozen=True)
class Batches:
    """What `Patches.batches` returns."""

    patches: Patches
    batch_size: int
    threads: int

    def __len__(self) -> int:
        return -(-len(self.patches) // self.batch_size)

    def __iter__(self) -> Iterator[Patch]:
        return self._in_place() if self.patches.transform is None else self._stacked()

    def _in_place(self) -> Iterator[Patch]:
        patches = self.patches

        def places() -> Iterator[tuple[int, Patch]]:
            for first in range(0, len(patches), self.batch_size):
                size = min(self.batch_size, len(patches) - first)
                batch = {
                    key: np.empty((size, *shape), dtype) for key, (shape, dtype) in patches._forms.items()
                }
                yield from ((index, batch) for index in range(first, first + size))

        def fill(place: tuple[int, Patch]) -> Patch | None:
            index, batch = place
            within = index % self.batch_size
            patches._fill(index, {key: array[within, ...] for key, array in batch.items()})
            return batch if within + 1 == len(batch["case"]) else None

        # The next batch is filled while the model works on this one.
        yield from filter(None, in_order(fill, places(), self.threads, ahead=self.batch_size))

    def _stacked(self) -> Iterator[Patch]:
        items = self.patches._items(range(len(self.patches)), self.threads)
        while batch := list(itertools.islice(items, self.batch_size)):
            try:
                stacked = {
                    key: np.stack([np.asarray(item[key]) for item in batch]) for key in _keys_of(batch[0])
                }
            except (KeyError, ValueError) as error:
                raise UsageError(f"batches cannot stack what transform returns: {error}.") from None
            yield stacked


def _keys_of(item: object) -> Iterable[str]:
    if not isinstance(item, Mapping):
        raise ValueError(f"it is a {type(item).__name__}, and not a dict of arrays")
    return item
