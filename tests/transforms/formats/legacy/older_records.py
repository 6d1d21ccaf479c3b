"""Synthetic records in the older scripts' forms, written by TensorFlow and NumPy as those scripts did."""

import io
from pathlib import Path

import numpy as np
import tensorflow as tf
from PIL import Image

KNEE, BRAIN = (4, 6, 5), (5, 4, 3)
MEAN, STD = (300.0, 50.0), (120.0, 20.0)


def write_records(path, *records):
    """Each record is a dict of bytes, ints and float arrays, or is ready bytes."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with tf.io.TFRecordWriter(str(path)) as writer:
        for record in records:
            writer.write(record if isinstance(record, bytes) else serialised(record))
    return path


def serialised(record):
    example = tf.train.Example()
    for name, value in record.items():
        feature = example.features.feature[name]
        if isinstance(value, bytes):
            feature.bytes_list.value.append(value)
        elif isinstance(value, int):
            feature.int64_list.value.append(value)
        else:
            feature.float_list.value.extend(value.flatten())
    return example.SerializeToString(deterministic=True)


def knee(seed, shape=KNEE):
    """An image and its class indices, as (slices, H, W). The first slice is empty, so that a crop would show."""
    random = np.random.default_rng(seed)
    image, label = random.random(shape, np.float32), random.integers(7, size=shape)
    image[0] = label[0] = 0
    return image, label


def knee_volume(image, label, dtype=np.int16):
    one_hot = label if label.ndim > image.ndim else np.eye(7)[label]
    return {
        **dict(zip(["height", "width", "depth"], image.shape, strict=False)),
        "num_channels": one_hot.shape[-1],
        "image_raw": image.tobytes(),
        "label_raw": one_hot.astype(dtype).tobytes(),
    }


def knee_slices(image, label, dtype=np.int16):
    return [knee_volume(*plane, dtype) for plane in zip(image, label, strict=True)]


def brain(seed):
    """`x` and `y` as (i, j, k, c), normalised, with a margin of what 0 became."""
    random = np.random.default_rng(seed)
    scan = np.zeros((*BRAIN, len(MEAN)))
    scan[1:] = random.integers(1, 600, scan[1:].shape)
    return {"x": np.float32((scan - MEAN) / STD), "y": np.float32(random.integers(4, size=(*BRAIN, 1)))}


def prepro(mean=MEAN, std=STD, shape=BRAIN):
    size = dict(zip("hwd", np.int64(shape), strict=True)) | {"c": len(mean)}
    return {"size": size, "norm": {"mean": np.array([[[mean]]]), "std": np.array([[[std]]])}}


def write_brains(root, names=("train/1", "train/2", "val/1")):
    cases = {name: brain(seed) for seed, name in enumerate(names)}
    for name, record in cases.items():
        write_records(root / f"{name}.tfrecord", record)
    np.save(root / "prepro.npy", prepro())
    return cases


def picture(name, seed, duplicates=1, form="JPEG"):
    encoded = io.BytesIO()
    Image.fromarray(np.random.default_rng(seed).integers(256, size=(20, 24, 3), dtype=np.uint8)).save(
        encoded, form
    )
    return {
        "filename": name.encode(),
        "bytes": encoded.getvalue(),
        "y": 20,
        "x": 24,
        "duplicates": duplicates,
    }
