"""Shards read from end to end, by TensorFlow's record reader, which checks each record's CRC."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from voxelbeam import schema, storage
from voxelbeam.dataset.selection import Selection
from voxelbeam.loaders import gcs_cache
from voxelbeam.loaders.shards import group_of, ids_of, path_of, require, starts_of, wrong_case

_BUCKET_BYTES = 64 << 20  # Of one request, where TensorFlow has no blocks of its own.


@dataclass(frozen=True)
class StreamReader:
    """Reads any dataset. Each record takes its size in memory, so it must not wait in a buffer."""

    selection: Selection
    decode: Callable[[tf.Tensor], Any]
    open: Callable[[Any, tf.Tensor], Any] = lambda record, case: record
    """From a decoded record and its case to what a draw is cut from, which need not be made of tensors."""

    def records(self, numbers: tf.Tensor, cases: tf.Tensor) -> tf.data.Dataset:
        """The decoded records of `numbers`, which follow each other in one shard and belong to `cases`."""
        selection = self.selection
        shard_starts = starts_of([shard.records for shard in selection.shards])
        shard = group_of(shard_starts, numbers[:1])[0]
        path = path_of(selection, shard)
        attempts = _read_shard(
            path,
            selection.manifest.compression,
            buffered=storage.is_remote(selection.folder) and gcs_cache.is_off(),
            skip=numbers[0] - tf.gather(shard_starts, shard),
            count=tf.size(numbers, tf.int64),
        )

        def decode(attempt: tuple[tf.Tensor, ...], listed: tf.Tensor | None = None) -> Any:
            _, record = attempt
            fault = " is damaged, missing or unreadable. voxelbeam verify lists all damage."
            record = _after(require(tf.strings.length(record) > 0, "The shard ", path, fault), record)
            if listed is not None:
                found = bytes_feature(record, schema.CASE_ID)
                record = _after(require(found == listed, *wrong_case(path, found, listed)), record)
            return self.decode(record)

        # One map for all of it: each costs its set-up in every iterator, and a call for every record.
        if selection.manifest.kind == "images":
            return attempts.map(lambda *attempt: decode(attempt))
        case_ids = tf.data.Dataset.from_tensor_slices(ids_of(selection, cases))
        return tf.data.Dataset.zip(attempts, case_ids).map(decode)


def bytes_feature(record: tf.Tensor, name: str) -> tf.Tensor:
    """One feature of a record, or no bytes if it lacks it. The others are passed over, and not copied."""
    return tf.io.parse_single_example(record, {name: tf.io.FixedLenFeature([], tf.string, b"")})[name]


def _read_shard(
    path: tf.Tensor, compression: str, *, buffered: bool, skip: tf.Tensor, count: tf.Tensor
) -> tf.data.Dataset:
    """`count` records, each after its number. If some are lacking, an empty record follows the others.

    TensorFlow's own errors give only a byte offset, and a shard that ends early gives none. So its errors
    are logged, and the empty record is the mark of them all.
    """
    # Unbuffered, a plain record is read straight into its tensor.
    kind, buffer_size = ("GZIP", None) if compression == "gzip" else ("", 0)
    records = (
        tf.data.TFRecordDataset(path, kind, _BUCKET_BYTES if buffered else buffer_size).skip(skip).take(count)
    )
    # The range bounds the attempts: a file that cannot be opened would be tried for ever.
    attempts = tf.data.Dataset.zip(tf.data.Dataset.range(count), records).ignore_errors(log_warning=True)
    return attempts.concatenate(tf.data.Dataset.from_tensors((count, b""))).take(count)


def _after(check: tf.Operation, record: tf.Tensor) -> tf.Tensor:
    with tf.control_dependencies([check]):
        return tf.identity(record)
