"""The ways from shards to records, a stream, a memory map and tiles, and what they share.

Records and draws are numbered from 0, through the shards and cases of a selection laid end to end.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike, NDArray

from voxelbeam.dataset.selection import Selection
from voxelbeam.loaders.volumes import StoredVolume

Cutting = Callable[[Callable[[tf.Tensor], StoredVolume], tf.Tensor], Any]
"""From a way to open a record by its number, and a draw, to a finished patch."""


def starts_of(counts: ArrayLike) -> NDArray[np.int64]:
    """The first number of each group, and then the total."""
    return np.concatenate([[0], np.cumsum(counts)]).astype(np.int64)


def group_of(starts: NDArray[np.int64], numbers: tf.Tensor) -> tf.Tensor:
    """The group that each of `numbers` lies in."""
    return tf.searchsorted(starts, numbers, side="right") - 1


def path_of(selection: Selection, shard: tf.Tensor) -> tf.Tensor:
    return tf.gather(tf.constant([path.encode() for path in selection.paths]), shard)


def ids_of(selection: Selection, cases: tf.Tensor) -> tf.Tensor:
    return tf.gather(tf.constant([case.case_id.encode() for case in selection.cases]), cases)


def require(condition: tf.Tensor, *message: str | tf.Tensor) -> tf.Operation:
    return tf.Assert(condition, [tf.strings.join(message)])


def wrong_case(path: Any, found: Any, listed: Any) -> list[Any]:
    """The parts of the message for a record in another's place, as strings or as tensors."""
    remedy = ". Were shards swapped or renamed? Copy or build the dataset again."
    return ["The shard ", path, " holds ", found, " where cases.jsonl lists ", listed, remedy]
