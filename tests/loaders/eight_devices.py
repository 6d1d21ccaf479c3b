"""Stands in for a TPU: a compiled bfloat16 step on eight logical devices. It needs a fresh process."""

import sys
from pathlib import Path

import numpy as np
import tensorflow as tf

from tests.loaders.datasets import Scan, coded, write_pictures, write_scans
from tests.loaders.test_pictures import picture
from voxelbeam import loaders
from voxelbeam.loaders.augment.chain import BY_NAME


def inputs(folder):
    mixed = write_scans(folder / "mixed", [coded(n, (3 + n, 6, 6 + n)) for n in range(3)], shards=2)
    slices = write_scans(folder / "slices", [coded(0, (3, 4, 4))], kind="slices", dtype="bfloat16")
    plain = write_scans(folder / "plain", [Scan(np.ones((3, 4, 4, 1)))])
    pictures = write_pictures(folder / "pictures", [picture(np.ones((9, 9, 3)))])
    cube, flat = {"batch_size": 16, "patch": (4, 4, 4)}, {"batch_size": 16, "patch": (4, 4)}
    thick = {"batch_size": 16, "patch": (3, 4, 4), "center_slice": True}
    yield loaders.train_input(mixed, augment=list(BY_NAME), foreground_share=0.5, standardize=True, **cube)
    yield loaders.train_input(mixed, labels="one_hot", channels_first=True, pad="edge", **cube)
    yield loaders.train_input(mixed, labels="one_hot_no_background", **flat)
    yield loaders.train_input(mixed, labels="binary", **thick)
    yield loaders.train_input(slices, batch_size=16, labels=[[1, 2], [2]])
    yield loaders.train_input(plain, batch_size=16, rgb=True)
    yield loaders.eval_input(mixed, "train", with_case=True, **cube)
    yield loaders.eval_input(mixed, "train", labels="one_hot", tiles="center", **thick)
    yield loaders.eval_input(slices, "train", **flat)
    yield loaders.image_input(pictures, batch_size=16, crop=(8, 8), size=(4, 4))


def step(batch):
    image, *others = tf.nest.flatten(batch)
    kernel = tf.ones([2] * (image.shape.rank - 2) + [image.shape[-1], 2], tf.bfloat16)
    sums = [tf.reduce_sum(tf.cast(x, tf.float32)) for x in (tf.nn.convolution(image, kernel), *others)]
    return tf.add_n(sums)


def main(folder):
    (cpu,) = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 8)
    strategy = tf.distribute.MirroredStrategy([f"CPU:{number}" for number in range(8)])
    for batches in inputs(folder):
        dataset = strategy.distribute_datasets_from_function(batches)
        specs = tf.nest.flatten(dataset.element_spec, expand_composites=True)
        assert all(spec.shape.is_fully_defined() and spec.shape[0] == 2 for spec in specs), specs
        assert specs[0].dtype == tf.bfloat16
        assert {spec.dtype for spec in specs} <= {tf.bfloat16, tf.float32, tf.int32}, specs
        results = strategy.run(tf.function(step, jit_compile=True), [next(iter(dataset))])
        print(np.isfinite(strategy.experimental_local_results(results)).sum())


if __name__ == "__main__":
    main(Path(sys.argv[1]))
