"""A file as a tensor of bytes that lies in the page cache, and pieces of it."""

import functools
import re
import tempfile
from collections.abc import Callable

import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla
from tensorflow.compiler.xla.xla_data_pb2 import GatherDimensionNumbers

from voxelbeam import storage
from voxelbeam.loaders.volumes import power_of_two

_ALIGNMENT = 64  # `tf.slice` copies nothing where its start and its size are multiples of this.


def map_file(path: str, size: int) -> tf.Tensor:
    """An op that maps the file each time that it runs, so a serialised dataset holds no more than the path."""
    # TensorFlow's error for a file that has become shorter names only the op.
    name = "map_" + re.sub(r"[^A-Za-z0-9_.-]", "_", path.rpartition("/")[2])
    mapped = tf.raw_ops.ImmutableConst(dtype=tf.uint8, shape=[size], memory_region_name=path, name=name)
    # An op without inputs counts as a constant, and TensorFlow would copy the whole file into the graph.
    # It leaves alone any op with this attribute, which has no other effect while it is empty.
    mapped.op._set_attr("_scoped_allocator", tf.compat.v1.AttrValue(list={}))
    return mapped


@functools.cache
def maps_work() -> bool:
    """Whether this TensorFlow leaves a mapped file out of the graph. Then a replaced file shows its new bytes."""
    options = tf.data.Options()
    options.autotune.enabled = False  # No reading ahead.
    try:
        with tempfile.TemporaryDirectory() as folder, tf.init_scope():
            path, seen = storage.join(folder, "probe"), b""
            storage.write(path, b"a")
            read = tf.autograph.experimental.do_not_convert(lambda _: map_file(path, 1))
            for byte in tf.data.Dataset.range(2).map(read).with_options(options):
                seen += byte.numpy().tobytes()
                storage.write(path, b"b")
            return seen == b"ab"
    except (tf.errors.OpError, OSError, AttributeError):  # The last, should `_set_attr` go.
        return False


def read_pieces(file: tf.Tensor, starts: tf.Tensor, width: int) -> tf.Tensor:
    """The `width` bytes from each of the int64 `starts`, as rows. Bytes past the file's end are undefined."""
    size = tf.size(file, tf.int64)
    first, length = _window(tf.reduce_min(starts), tf.reduce_max(starts) + width, size)
    pieces = tf.cond(
        length >= width,
        lambda: _gatherer(width)(tf.slice(file, [first], [length]), starts - first),
        lambda: tf.zeros([tf.size(starts), width], tf.uint8),
    )
    # Only at the very end of a file can a piece reach past the window, and there XLA has moved it back.
    late = tf.where(starts + width > first + length)

    def mended() -> tf.Tensor:
        places = tf.gather(starts, late) + tf.range(width, dtype=tf.int64)
        return tf.tensor_scatter_nd_update(pieces, late, tf.gather(file, tf.minimum(places, size - 1)))

    return tf.ensure_shape(tf.cond(tf.size(late) > 0, mended, lambda: pieces), [starts.shape[0], width])


def read_varints(file: tf.Tensor, start: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
    """A packed protobuf list of int64, none of them negative."""
    groups = tf.cast(tf.slice(file, [start], [size]), tf.int64)
    numbers = tf.cumsum(tf.cast(groups < 0x80, tf.int64), exclusive=True)
    places = tf.range(size)
    within = places - tf.gather(tf.math.segment_min(places, numbers), numbers)
    return tf.math.segment_sum(tf.bitwise.left_shift(groups % 0x80, 7 * within), numbers)


def _window(low: tf.Tensor, high: tf.Tensor, size: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The start and the length of a stretch of the file that holds the bytes from `low` up to `high`.

    XLA compiles anew for each length that it is given, so there are few: a power of two, or else the file's
    size rounded down to an eighth of one. The whole file is the last resort.
    """
    step = tf.maximum(power_of_two(size) // 16, _ALIGNMENT)
    length = tf.minimum(power_of_two(high - low + _ALIGNMENT), size // step * step)
    first = tf.minimum(low, size - length) // _ALIGNMENT * _ALIGNMENT
    holds = first + length >= tf.minimum(high, size // _ALIGNMENT * _ALIGNMENT)
    return tf.where(holds, first, 0), tf.where(holds, length, size)


@functools.cache
def _gatherer(width: int) -> Callable[[tf.Tensor, tf.Tensor], tf.Tensor]:
    """One copy for each piece. It stays in bytes: XLA's cast of bytes to floats takes twice as long again."""
    dimensions = GatherDimensionNumbers(offset_dims=[1], start_index_map=[0], index_vector_dim=1)
    signature = [tf.TensorSpec([None], tf.uint8), tf.TensorSpec([None], tf.int64)]

    def gather(window: tf.Tensor, starts: tf.Tensor) -> tf.Tensor:
        return xla.gather(window, starts[:, None], dimensions, [width])

    compiled: Callable[..., tf.Tensor] = tf.function(gather, signature, autograph=False, jit_compile=True)
    return compiled
