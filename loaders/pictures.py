"""`image_input`: random crops of large pictures, for ever."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import tensorflow as tf

from voxelbeam import schema
from voxelbeam.dataset import checks
from voxelbeam.dataset.selection import Selection
from voxelbeam.errors import UsageError, some
from voxelbeam.loaders.augment.chain import Augment, Chain
from voxelbeam.loaders.draws import Draw, Draws
from voxelbeam.loaders.epochs import Epochs
from voxelbeam.loaders.forms import float_type
from voxelbeam.loaders.hosts import Host, Input
from voxelbeam.loaders.placement import random_integers
from voxelbeam.loaders.shards.choice import warn_of_gcs_cache
from voxelbeam.loaders.shards.stream import StreamReader
from voxelbeam.storage import Path


def image_input(
    path: Path,
    *,
    batch_size: int,
    crop: Sequence[int] = (512, 512),
    size: Sequence[int] = (128, 128),
    split: str | Sequence[str] = "train",
    fold: int | None = None,
    augment: Augment = ("flip", "rot90"),
    duplicates: bool = True,
    dtype: str = "bfloat16",
    seed: int | None = None,
    start_epoch: int = 0,
    shuffle_bytes: int = 1 << 30,
    readers: int = 8,
) -> Input:
    """Batches of RGB images in [-1, 1] without end: a random `crop`, resized to `size`, then augmented.

    Args:
        path: The folder of a dataset of pictures, local or `gs://`.
        batch_size: Images in a step, over all replicas.
        crop: The `(h, w)` to cut from a picture. It must fit the smallest.
        size: The `(h, w)` that a crop is resized to, by nearest neighbour.
        split: A split, or a list of them.
        fold: In a dataset with folds, the one that is `validation`. The others are `train`.
        augment: A list of names, augmentations and functions. See `docs/loaders.md`.
        duplicates: Draw each picture as often in an epoch as its `duplicates` say. With False, once.
        dtype: `bfloat16`, `float16` or `float32`.
        seed: Makes the batches repeat, within one release of voxelbeam. With None, each run draws other crops.
        start_epoch: The epoch to begin with, to resume a run.
        shuffle_bytes: Memory for the finished images that wait to be shuffled.
        readers: How many stretches of the dataset are read side by side.

    Returns:
        An `Input` of images `[batch, *size, 3]`.

    Raises:
        UsageError: An argument is wrong. The message has the choices.
        DataError: The dataset is missing or damaged.
    """
    selection = Selection.open(path, split, fold, pictures=True)
    crop, size = checks.sides("crop", crop, "hw"), checks.sides("size", size, "hw")
    _check_crop(selection, crop)
    chain = Chain.checked(augment, tf.TensorSpec([*size, 3], tf.float32), labelled=False)
    image_type = float_type(dtype)
    epochs = Epochs(seed=seed, start_epoch=start_epoch, shuffle_bytes=shuffle_bytes, readers=readers)
    each = [case.duplicates if duplicates else 1 for case in selection.cases]
    warn_of_gcs_cache(selection)
    draws = Draws(selection, StreamReader(selection, _decode), each=each)
    if not draws.total:
        raise UsageError(f"Every picture in split={split!r} has 0 duplicates. Give duplicates=False.")

    def cut(picture: _Picture, draw: Draw) -> tf.Tensor:
        place_seed, chain_seed = tf.unstack(tf.random.split(draw.seed))
        corner = random_integers(2, place_seed) % (picture.extent - crop + 1)
        pixels = tf.image.resize(_crop(picture, corner, crop), size, method="nearest")
        image, _ = chain(tf.cast(pixels, tf.float32) / 127.5 - 1, None, chain_seed)
        return tf.cast(tf.clip_by_value(image, -1, 1), image_type)

    def build(host: Host) -> tf.data.Dataset:
        return epochs.batches(draws, host, cut, 3 * math.prod(size) * image_type.size).prefetch(2)

    return Input(build, draws=draws.total, batch_size=batch_size)


class _Picture(NamedTuple):
    """A JPEG stays encoded until its crop is known. A PNG can only be decoded whole, so that is done once."""

    extent: tf.Tensor
    encoded: tf.Tensor
    pixels: tf.Tensor


def _decode(record: tf.Tensor) -> _Picture:
    side, text = tf.io.FixedLenFeature([], tf.int64), tf.io.FixedLenFeature([], tf.string)
    parsed = tf.io.parse_single_example(
        record, {schema.HEIGHT: side, schema.WIDTH: side, schema.ENCODED: text}
    )
    encoded = parsed[schema.ENCODED]
    pixels = tf.cond(
        tf.io.is_jpeg(encoded),
        lambda: tf.zeros([0, 0, 3], tf.uint8),
        lambda: tf.io.decode_png(encoded, channels=3),
    )
    return _Picture(tf.cast([parsed[schema.HEIGHT], parsed[schema.WIDTH]], tf.int32), encoded, pixels)


def _crop(picture: _Picture, corner: tf.Tensor, crop: Sequence[int]) -> tf.Tensor:
    box = [corner[0], corner[1], *crop]
    pixels = tf.cond(
        tf.io.is_jpeg(picture.encoded),
        lambda: tf.io.decode_and_crop_jpeg(picture.encoded, box, channels=3, dct_method="INTEGER_ACCURATE"),
        lambda: tf.slice(picture.pixels, [corner[0], corner[1], 0], [*crop, 3]),
    )
    return tf.ensure_shape(pixels, [*crop, 3])


def _check_crop(selection: Selection, crop: Sequence[int]) -> None:
    extents = {case.case_id: case.record_shape[1:] for case in selection.cases}
    if small := [name for name, (y, x) in extents.items() if y < crop[0] or x < crop[1]]:
        largest = tuple(map(min, zip(*extents.values(), strict=True)))
        raise checks.refusal("crop", crop, f"it is larger than {some(small)}. Up to {largest} fits them all.")
