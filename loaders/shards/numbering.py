"""Records and draws are numbered from 0, through the shards and cases of a selection laid end to end."""

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike, NDArray


def starts_of(counts: ArrayLike) -> NDArray[np.int64]:
    """The first number of each group, and then the total."""
    return np.concatenate([[0], np.cumsum(counts)]).astype(np.int64)


def group_of(starts: NDArray[np.int64], numbers: tf.Tensor) -> tf.Tensor:
    """The group that each of `numbers` lies in."""
    return tf.searchsorted(starts, numbers, side="right") - 1
