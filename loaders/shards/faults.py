"""Errors that name a shard, from within a graph."""

from typing import Any

import tensorflow as tf


def require(condition: tf.Tensor, *message: str | tf.Tensor) -> tf.Operation:
    return tf.Assert(condition, [tf.strings.join(message)])


def wrong_case(path: Any, found: Any, listed: Any) -> list[Any]:
    """The parts of the message for a record in another's place, as strings or as tensors."""
    remedy = ". Were shards swapped or renamed? Copy or build the dataset again."
    return ["The shard ", path, " holds ", found, " where cases.jsonl lists ", listed, remedy]
