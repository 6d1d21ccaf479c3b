"""Patches as a sequence, for the loaders of PyTorch and Grain, and in batches for a loop of one's own."""

import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from voxelbeam import storage
from voxelbeam.dataset import checks
from voxelbeam.dataset.cutting import Patch, PatchCutter
from voxelbeam.dataset.selection import Selection
from voxelbeam.errors import UsageError
from voxelbeam.threads import in_order, usable_cores

Transform = Callable[[Patch], Any]
_MOST_THREADS = 8  # More would mostly wait for Python's lock, and each holds two patches.


@dataclass(frozen=True, eq=False, repr=False)
class Patches(Sequence[Any]):
    """What `Dataset.patches` returns, which documents the items."""

    cutter: PatchCutter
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
        return self.cutter.placing.selection

    def __len__(self) -> int:
        return self.cutter.placing.length

    def __iter__(self) -> Iterator[Any]:
        # Sequence's own would end in silence at an IndexError from the user's transform.
        return _items(self, range(len(self)))

    def __getitems__(self, indices: Iterable[Any]) -> list[Any]:
        """PyTorch asks for a batch by this."""
        return list(_items(self, indices))

    def __getitem__(self, index: Any) -> Any:
        (item,) = _items(self, [index], threads=1)
        return item

    def __repr__(self) -> str:
        """The same in every process, since Grain compares it when it restores a checkpoint."""
        selection, cutter = self.selection, self.cutter
        return (
            f"Patches(dataset={selection.manifest.fingerprint}, splits={selection.splits}, count={len(self)}, "
            f"patch={cutter.window.sides}, seed={cutter.seed}, sampling={cutter.sampler.sampling}, "
            f"foreground_share={cutter.sampler.foreground_share}, labels={cutter.labels}, "
            f"pad={cutter.window.pad}{cutter.placing})"
        )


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
                batch = patches.cutter.empty(size)
                yield from ((index, batch) for index in range(first, first + size))

        def fill(place: tuple[int, Patch]) -> Patch | None:
            index, batch = place
            within = index % self.batch_size
            patches.cutter.fill(index, {key: array[within, ...] for key, array in batch.items()})
            return batch if within + 1 == len(batch["case"]) else None

        # The next batch is filled while the model works on this one.
        yield from filter(None, in_order(fill, places(), self.threads, ahead=self.batch_size))

    def _stacked(self) -> Iterator[Patch]:
        items = _items(self.patches, range(len(self.patches)), self.threads)
        while batch := list(itertools.islice(items, self.batch_size)):
            try:
                stacked = {
                    key: np.stack([np.asarray(item[key]) for item in batch]) for key in _keys_of(batch[0])
                }
            except (KeyError, ValueError) as error:
                raise UsageError(f"batches cannot stack what transform returns: {error}.") from None
            yield stacked


def _items(patches: Patches, indices: Iterable[Any], threads: int | None = None) -> Iterator[Any]:
    """From a bucket, one patch is decoded while the next is on its way.

    The transform stays on this thread, since MONAI's keep their random choices in themselves.
    """
    threads = threads or (2 if storage.is_remote(patches.selection.folder) else 1)
    every, transform = range(len(patches)), patches.transform
    for patch in in_order(lambda index: patches.cutter(every[operator.index(index)]), indices, threads):
        yield patch if transform is None else transform(patch)


def _keys_of(item: object) -> Iterable[str]:
    if not isinstance(item, Mapping):
        raise ValueError(f"it is a {type(item).__name__}, and not a dict of arrays")
    return item
