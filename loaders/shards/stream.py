"""Shards read from end to end, by TensorFlow's record reader, which checks each record's CRC."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from voxelbeam.dataset.selection import Selection
from voxelbeam.loaders.shards import group_of, require, starts_of, wrong_case
from voxelbeam.loaders.volumes import case_id_of


@dataclass(frozen=True)
class StreamReader:
    """Reads any dataset. Each record takes its size in memory, so it must not wait in a buffer."""

    selection: Selection
    decode: Callable[[tf.Tensor], Any]

    def records(self, numbers: tf.Tensor, cases: tf.Tensor) -> tf.data.Dataset:
        """The decoded records of `numbers`, which follow each other in one shard and belong to `cases`."""
        selection = self.selection
        shard_starts = starts_of([shard.records for shard in selection.shards])
        shard = group_of(shard_starts, numbers[:1])[0]
        path = tf.gather(tf.constant([path.encode() for path in selection.paths]), shard)
        records = _read_shard(
            path,
            selection.manifest.compression,
            skip=numbers[0] - tf.gather(shard_starts, shard),
            count=tf.size(numbers, tf.int64),
        )
        if selection.manifest.kind == "images":
            return records.map(self.decode)

        def decode_as(record: tf.Tensor, listed: tf.Tensor) -> Any:
            found = case_id_of(record)
            with tf.control_dependencies([require(found == listed, *wrong_case(path, found, listed))]):
                return self.decode(tf.identity(record))

        case_ids = tf.gather(tf.constant([case.case_id.encode() for case in selection.cases]), cases)
        return tf.data.Dataset.zip(records, tf.data.Dataset.from_tensor_slices(case_ids)).map(decode_as)


def _read_shard(path: tf.Tensor, compression: str, *, skip: tf.Tensor, count: tf.Tensor) -> tf.data.Dataset:
    """Exactly `count` records, or an error that names the shard.

    TensorFlow's own errors give only a byte offset, and a shard that ends early gives none. So its errors
    are logged, and a mark follows the records: it is reached only if some are lacking.
    """

    def checked(record: tf.Tensor) -> tf.Tensor:
        fault = " is damaged, missing or unreadable. voxelbeam verify lists all damage."
        with tf.control_dependencies([require(tf.strings.length(record) > 0, "The shard ", path, fault)]):
            return tf.identity(record)

    # Unbuffered, a plain record is read straight into its tensor.
    kind, buffer_size = ("GZIP", None) if compression == "gzip" else ("", 0)
    records = tf.data.TFRecordDataset(path, kind, buffer_size).skip(skip).take(count)
    # The range bounds the attempts: a file that cannot be opened would be tried for ever.
    attempts = tf.data.Dataset.zip(tf.data.Dataset.range(count), records).ignore_errors(log_warning=True)
    end_mark = tf.data.Dataset.from_tensors(b"")
    return attempts.map(lambda _, record: record).concatenate(end_mark).take(count).map(checked)
