"""Patches a second from `train_input`, mapped and streamed, beside the usual pipeline. Prints a Markdown table.

    python -m benchmarks.loader

The volumes are synthetic, of the real sizes; a loader's speed does not depend on their values. They take
about 6 GB in the temporary folder, and are read from the page cache.
"""

import argparse
import tempfile
import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from benchmarks.feeding import ALLOCATORS, Measurement, in_own_process, measure
from tests.loaders.datasets import Scan, write_scans
from voxelbeam import Manifest, loaders
from voxelbeam.loaders.shards import choice
from voxelbeam.records import encode_record

KNEE, KNEE_PATCH, KNEE_CLASSES = (160, 384, 384), (32, 288, 288), 7
BRAIN, BRAIN_PATCH = (143, 174, 145), (128, 128, 128)
CT = (320, 512, 512)
BATCH_SIZE, SLICES_BATCH_SIZE = 2, 32


@dataclass(frozen=True)
class Row:
    title: str
    data: str
    options: dict[str, Any] = field(default_factory=dict)
    streamed: bool = False
    """Read as from a bucket, although the files could be mapped."""


_KNEE = {"patch": KNEE_PATCH, "labels": "one_hot"}
_BRAIN = {"patch": BRAIN_PATCH, "augment": ["flip", "intensity"]}
_EIGHT = {"patches_per_record": 8}
_CT = {"patch": (128, 128, 128)}
ROWS = [
    Row("Knee, 32×288×288 one-hot: the usual recipe", "usual"),
    Row("Knee, 32×288×288 one-hot", "knees", _KNEE),
    Row("Knee, 32×288×288 index", "knees", {"patch": KNEE_PATCH}),
    Row("Knee, 32×288×288 one-hot, streamed", "knees", _KNEE, streamed=True),
    Row(
        "Knee slices, 288² one-hot, streamed",
        "slices",
        _KNEE | {"patch": (288, 288), "batch_size": SLICES_BATCH_SIZE},
    ),
    Row("BraTS, 128³, flip and intensity", "brains", _BRAIN),
    Row("BraTS, 128³, flip and intensity, streamed", "brains", _BRAIN, streamed=True),
    Row("BraTS, 128³, flip and intensity, streamed, 8 a record", "brains", _BRAIN | _EIGHT, streamed=True),
    Row("BraTS in bfloat16, 128³, flip and intensity", "brains-bfloat16", _BRAIN),
    Row("BraTS, 128³, nnunet", "brains", _BRAIN | {"augment": "nnunet"}),
    Row("CT, 128³", "ct", _CT),
    Row("CT, 128³, nnunet", "ct", _CT | {"augment": "nnunet"}),
    Row("CT, 128³, streamed", "ct", _CT, streamed=True),
    Row("CT, 128³, streamed, 8 a record", "ct", _CT | _EIGHT, streamed=True),
]


def synthetic_scan(shape: tuple[int, int, int], channels: int, classes: int) -> Scan:
    random = np.random.default_rng(0)
    label = np.zeros(shape, np.uint8)
    label[40:100, 60:120, 60:120] = random.integers(classes, size=(60, 60, 60))
    return Scan(random.standard_normal((*shape, channels), np.float32), label)


def write_data(name: str, folder: Path) -> None:
    if name.startswith("brains"):
        dtype = name.partition("-")[2] or "float32"
        write_scans(folder, [synthetic_scan(BRAIN, 4, 4)] * 16, shards=16, dtype=dtype)
        return
    if name == "ct":
        write_scans(folder, [synthetic_scan(CT, 1, 4)] * 4, shards=4)
        return
    knee = synthetic_scan(KNEE, 1, KNEE_CLASSES)
    if name == "usual":
        one_hot = np.eye(KNEE_CLASSES, dtype=np.int16)[knee.label]
        record = b"".join(encode_record({"image_raw": knee.image.tobytes(), "label_raw": one_hot.tobytes()}))
        folder.mkdir()
        for number in range(2):
            (folder / f"{number}.tfrecord").write_bytes(record)
    else:
        kind, cases = ("slices", 4) if name == "slices" else ("volumes", 8)
        write_scans(folder, [knee] * cases, shards=cases, kind=kind, classes=KNEE_CLASSES)


def usual_recipe(folder: Path) -> tf.data.Dataset:
    """Parse, cast the whole volume, crop; in parallel, and without the shuffle that would cost it more."""

    def patch(record: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        text = tf.io.FixedLenFeature([], tf.string)
        parsed = tf.io.parse_single_example(record, {"image_raw": text, "label_raw": text})
        image = tf.reshape(tf.io.decode_raw(parsed["image_raw"], tf.float32), [*KNEE, 1])
        label = tf.reshape(tf.io.decode_raw(parsed["label_raw"], tf.int16), [*KNEE, KNEE_CLASSES])
        image, label = tf.cast(image, tf.bfloat16), tf.cast(label, tf.bfloat16)
        corner = tf.random.uniform([3], maxval=1 << 30, dtype=tf.int32) % (np.subtract(KNEE, KNEE_PATCH) + 1)
        begin, size = [*tf.unstack(corner), 0], [*KNEE_PATCH, -1]
        return tf.slice(image, begin, size), tf.slice(label, begin, size)

    files = tf.data.Dataset.from_tensor_slices([str(path) for path in folder.iterdir()]).repeat()
    records = files.interleave(tf.data.TFRecordDataset, 2, num_parallel_calls=tf.data.AUTOTUNE)
    return records.map(patch, tf.data.AUTOTUNE).batch(BATCH_SIZE, drop_remainder=True).prefetch(1)


def run(row: Row, folder: Path, seconds: float) -> Measurement:
    if row.data == "usual":
        # It works several records ahead, so its warm-up and its rounds are longer than its two files.
        return measure(usual_recipe(folder), batch_size=BATCH_SIZE, epoch_steps=4, seconds=2 * seconds)
    options = {"batch_size": BATCH_SIZE} | row.options
    if row.streamed:
        choice.MAP_FROM_BYTES = 1 << 60
        warnings.simplefilter("ignore")
    train, size = loaders.train_input(folder, **options), options["batch_size"]
    # XLA compiles a warp for each of a few sizes, as they come up.
    warm_epochs = -(-64 // (train.steps * size)) if options.get("augment") == "nnunet" else 1
    return measure(
        train(), batch_size=size, epoch_steps=train.steps, seconds=seconds, warm_epochs=warm_epochs
    )


def record_bytes(row: Row, folder: Path) -> float:
    if row.data == "usual":
        return (folder / "0.tfrecord").stat().st_size
    shard = Manifest.load(folder).splits["train"].shards[0]
    return shard.bytes / shard.records


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--allocator", default="tuned", help=f"{' or '.join(ALLOCATORS)}, or glibc tunables")
    parser.add_argument("--seconds", type=float, default=4, help="the least time that a row is timed for")
    parser.add_argument("--only", default="", help="run the rows whose title holds this text")
    options = parser.parse_args()
    print(f"TensorFlow {tf.__version__}, {options.allocator} allocator, shuffle_bytes = 1,074 MB\n")
    print(
        "| patches | a second | a core-second | × the usual | record, MB | peak memory without the page cache, MB |"
    )
    print("|---|--:|--:|--:|--:|--:|")
    usual = None
    with tempfile.TemporaryDirectory() as scratch:
        for row in (row for row in ROWS if options.only in row.title):
            folder = Path(scratch, row.data)
            if not folder.exists():
                write_data(row.data, folder)
            result = in_own_process(options.allocator, run, row, folder, options.seconds)
            usual = result.per_second if row.data == "usual" else usual
            ratio = f"{result.per_second / usual:.1f}" if usual and row.data in ("usual", "knees") else ""
            print(
                f"| {row.title} | {result.per_second:,.1f} | {result.per_core_second:,.1f} | {ratio} "
                f"| {record_bytes(row, folder) / 1e6:.1f} | {result.peak_bytes / 1e6:,.0f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
