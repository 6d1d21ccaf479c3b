"""From records to draws. A draw is one use of a record: a patch, a tile or a crop.

Draws are numbered through the shards in the manifest's order, so any host's work is a few runs of numbers.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike, NDArray

from voxelbeam.dataset.selection import Selection
from voxelbeam.loaders.hosts import threads
from voxelbeam.loaders.shards import group_of, starts_of
from voxelbeam.loaders.shards.choice import Reader
from voxelbeam.loaders.shards.stream import StreamReader
from voxelbeam.loaders.volumes import StoredVolume


class Draw(NamedTuple):
    case: tf.Tensor
    """The place of its case in the selection."""
    within_record: tf.Tensor
    seed: tf.Tensor


Cut = Callable[[Any, Draw], Any]
"""From a decoded record and one of its draws to a finished patch."""

ReadRuns = Callable[[tf.data.Dataset, int], tf.data.Dataset]
"""From runs, each a `(first, stop, salt)` within one shard, to their draws, taken from so many readers in turn."""


class Draws:
    """The draws of a selection. Each record of a case is drawn `each` times: one number, or one for each case."""

    def __init__(self, selection: Selection, reader: Reader, *, each: ArrayLike) -> None:
        records = np.array([case.records for case in selection.cases])
        self._reader = reader
        self._seekable = selection.manifest.compression == "none"
        self._each = np.broadcast_to(np.asarray(each, np.int64), records.shape).copy()
        self._shard_starts = starts_of([shard.records for shard in selection.shards])
        self._case_starts = starts_of(records)
        self._case_draws = starts_of(self._each * records)
        self.total = int(self._case_draws[-1])

    def borders(self, pieces: int = 1) -> NDArray[np.int64]:
        """The first draw of each shard, and then the total. Too few shards are split to make `pieces`."""
        starts = self._shard_starts
        # To start within a gzip shard means to inflate all that lies before.
        if len(starts) <= pieces and self._seekable:
            starts = np.union1d(starts, np.arange(pieces) * starts[-1] // pieces)
        cases = np.searchsorted(self._case_starts[:-1], starts, side="right") - 1
        offsets = (starts - self._case_starts[cases]) * self._each[cases]
        return np.unique(self._case_draws[cases] + offsets)

    def patches(self, cut: Cut, order: Callable[[ReadRuns], tf.data.Dataset]) -> tf.data.Dataset:
        """The patches that `cut` makes, in the order that `order` puts draws in, whatever a draw is made of.

        A stream must cut its records as they pass, so finished patches are put in order. With a map or tiles,
        mere numbers are, and the patches are cut afterwards. The result is the same.
        """
        reader = self._reader
        if isinstance(reader, StreamReader):
            return order(partial(self._streamed, reader, cut))

        def cut_drawn(volume: Callable[[tf.Tensor], StoredVolume], seed: tf.Tensor) -> Any:
            case, record, within_record = (found[0] for found in self._locate(seed[1:]))
            return cut(volume(record), Draw(case, within_record, seed))

        return reader.map(order(_seeds), cut_drawn)

    def _streamed(
        self, reader: StreamReader, cut: Cut, runs: tf.data.Dataset, readers: int
    ) -> tf.data.Dataset:
        spare_cores = threads(16) // readers

        def read(first: tf.Tensor, stop: tf.Tensor, salt: tf.Tensor) -> tf.data.Dataset:
            _, ends, _ = self._locate(tf.stack([first, stop - 1]))
            numbers = tf.range(ends[0], ends[1] + 1)
            cases = group_of(self._case_starts, numbers)
            each = tf.gather(self._each, cases)
            bases = (
                tf.gather(self._case_draws, cases) + (numbers - tf.gather(self._case_starts, cases)) * each
            )
            records = tf.data.Dataset.zip(
                reader.records(numbers, cases), *map(tf.data.Dataset.from_tensor_slices, (cases, bases, each))
            )

            def cut_one(record: Any, case: tf.Tensor, base: tf.Tensor, number: tf.Tensor) -> Any:
                return cut(reader.open(record, case), Draw(case, number - base, tf.stack([salt, number])))

            def cut_all(record: Any, case: tf.Tensor, base: tf.Tensor, each: tf.Tensor) -> tf.data.Dataset:
                draws = tf.data.Dataset.range(tf.maximum(base, first), tf.minimum(base + each, stop))
                calls = spare_cores if spare_cores > 1 else None
                return draws.map(lambda number: cut_one(record, case, base, number), calls)

            if (self._each == 1).all():  # Spare small records the cost of a dataset each.
                return records.map(lambda record, case, base, _: cut_one(record, case, base, base))
            return records.flat_map(cut_all)

        return _in_turn(runs, read, readers, threads(readers))

    def _locate(self, draws: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """The case and the record of each draw, and its place among the record's draws."""
        cases = group_of(self._case_draws, draws)
        within_case, each = draws - tf.gather(self._case_draws, cases), tf.gather(self._each, cases)
        return cases, tf.gather(self._case_starts, cases) + within_case // each, within_case % each


def _seeds(runs: tf.data.Dataset, readers: int) -> tf.data.Dataset:
    """Each draw as no more than its seed, which is its run's salt and its own number."""

    def read(first: tf.Tensor, stop: tf.Tensor, salt: tf.Tensor) -> tf.data.Dataset:
        numbers = tf.range(first, stop)
        return tf.data.Dataset.from_tensor_slices(
            tf.stack([tf.fill(tf.shape(numbers), salt), numbers], axis=1)
        )

    return _in_turn(runs, read, readers, calls=None)


def _in_turn(
    runs: tf.data.Dataset, read: Callable[..., tf.data.Dataset], readers: int, calls: int | None
) -> tf.data.Dataset:
    if readers == 1:
        return runs.flat_map(read)
    # One long stream per reader. Interleaving the runs themselves would open, and hold a record of, twice as
    # many again ahead of time.
    return tf.data.Dataset.range(readers).interleave(
        lambda reader: runs.shard(readers, reader).flat_map(read),
        cycle_length=readers,
        num_parallel_calls=calls,
        deterministic=True if calls else None,
    )
