"""Train a small 3-D U-Net on a built dataset, save it, and report each validation case's Dice.

    python examples/train_unet.py OUT --patch 32,32,32 --steps 600 --to predictions

It runs on a TPU when given --tpu, and otherwise on every GPU, or on the CPU. With --to it also writes each
validation case's predicted segmentation on the grid of its source. segment.py applies the saved model to new scans.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

import voxelbeam
from voxelbeam import loaders  # Before TensorFlow, which then fetches only a patch's tiles from a bucket.

# isort: split
import keras
import numpy as np
import tensorflow as tf


def unet(channels: int, classes: int, width: int) -> keras.Model:
    """Three levels, so each side of a patch must be a multiple of 4. It returns float32 logits."""

    def convolve(x: tf.Tensor, filters: int, strides: int = 1) -> tf.Tensor:
        x = keras.layers.Conv3D(filters, 3, strides, padding="same", use_bias=False)(x)
        return keras.layers.LeakyReLU(0.01)(keras.layers.GroupNormalization(groups=1)(x))

    def join(coarse: tf.Tensor, fine: tf.Tensor, filters: int) -> tf.Tensor:
        return convolve(keras.layers.Conv3DTranspose(filters, 2, 2)(coarse) + fine, filters)

    image = keras.Input((None, None, None, channels))
    top = convolve(image, width)
    middle = convolve(convolve(top, 2 * width, strides=2), 2 * width)
    bottom = convolve(convolve(middle, 4 * width, strides=2), 4 * width)
    features = join(join(bottom, middle, 2 * width), top, width)
    return keras.Model(image, keras.layers.Dense(classes, dtype="float32")(features))


def segmentation_loss(label: tf.Tensor, logits: tf.Tensor, weight: tf.Tensor) -> tf.Tensor:
    """Cross-entropy, plus one minus the soft Dice of the foreground classes over the batch."""
    truth, guess = (
        x * weight[..., None] for x in (tf.one_hot(label, logits.shape[-1]), tf.nn.softmax(logits))
    )
    shared, both = (tf.reduce_sum(voxels, [0, 1, 2, 3])[1:] for voxels in (truth * guess, truth + guess))
    entropy = -tf.reduce_sum(truth * tf.nn.log_softmax(logits)) / tf.maximum(tf.reduce_sum(weight), 1)
    return entropy + 1 - tf.reduce_mean((2 * shared + 1) / (both + 1))


def train(
    strategy: tf.distribute.Strategy, model: keras.Model, batches: loaders.Input, steps: int, rate: float
) -> list[float]:
    with strategy.scope():
        optimizer = keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(rate, steps))
        optimizer.build(model.trainable_variables)

    def replica_step(image: tf.Tensor, label: tf.Tensor, weight: tf.Tensor | None = None) -> tf.Tensor:
        if weight is None:  # Only a dataset with an ignored label yields one.
            weight = tf.ones_like(label, tf.float32)
        with tf.GradientTape() as tape:
            logits = model(image, training=True)
            loss = segmentation_loss(label, logits, weight) / strategy.num_replicas_in_sync
        optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)
        return loss

    @tf.function
    def step(iterator: tf.distribute.DistributedIterator) -> tf.Tensor:
        return strategy.reduce("SUM", strategy.run(replica_step, next(iterator)), axis=None)

    iterator, losses = iter(strategy.distribute_datasets_from_function(batches)), []
    for number in range(1, steps + 1):
        losses.append(float(step(iterator)))
        if number % 50 == 0 or number == steps:
            print(f"step {number}: loss {np.mean(losses[-50:]):.3f}", flush=True)
    return losses


def dice_by_case(
    strategy: tf.distribute.Strategy, model: keras.Model, batches: loaders.Input, case_ids: Sequence[str]
) -> dict[str, float]:
    """Each case's mean Dice over the foreground classes that are labelled or predicted."""

    def count(image: tf.Tensor, label: tf.Tensor, weight: tf.Tensor, row: tf.Tensor) -> tuple[tf.Tensor, ...]:
        logits = model(image, training=False)
        truth, guess = (tf.one_hot(index, logits.shape[-1]) for index in (label, tf.argmax(logits, -1)))
        sums = [tf.reduce_sum(x * weight[..., None], [1, 2, 3]) for x in (truth * guess, truth + guess)]
        return tf.stack(sums, axis=1)[..., 1:], row

    @tf.function
    def step(iterator: tf.distribute.DistributedIterator) -> tuple[tf.Tensor, ...]:
        return strategy.gather(strategy.run(count, next(iterator)), axis=0)

    iterator, totals = iter(strategy.distribute_datasets_from_function(batches)), {}
    for _ in range(batches.steps):
        counts, rows = step(iterator)
        for patch_counts, row in zip(counts.numpy(), rows.numpy().tolist(), strict=True):
            totals[row] = totals.get(row, 0) + patch_counts.astype(np.float64)
    return {
        case_ids[row]: float(np.mean(2 * shared[both > 0] / both[both > 0])) if both.any() else 1.0
        for row, (shared, both) in sorted(totals.items())
        if row >= 0
    }


def choose_strategy(tpu: str | None) -> tf.distribute.Strategy:
    if tpu is not None:
        return tf.distribute.TPUStrategy(tf.distribute.cluster_resolver.TPUClusterResolver.connect(tpu))
    several = len(tf.config.list_logical_devices("GPU")) > 1
    return tf.distribute.MirroredStrategy() if several else tf.distribute.get_strategy()


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("dataset", metavar="OUT")
    parser.add_argument("--patch", type=lambda text: tuple(map(int, text.split(","))), default=(32, 32, 32))
    parser.add_argument("--batch-size", type=int, default=2, help="over all replicas")
    parser.add_argument("--steps", type=int, default=600)
    parser.add_argument("--learning-rate", type=float, default=0.01)
    parser.add_argument("--width", type=int, default=8, help="filters at the top level")
    parser.add_argument("--fold", type=int, help="for a dataset built with --folds")
    parser.add_argument("--precision", choices=["mixed_bfloat16", "float32"], default="mixed_bfloat16")
    parser.add_argument("--tpu", help="the TPU's name, or local on a TPU VM")
    parser.add_argument("--save", metavar="FILE", default="unet.keras", help="where to write the model")
    parser.add_argument("--to", metavar="DIR", help="where to write the predicted segmentations")
    options = parser.parse_args(arguments)
    if len(options.patch) != 3 or any(side % 4 for side in options.patch):
        parser.error("--patch takes d,h,w, each a multiple of 4")
    if not options.save.endswith(".keras") or not Path(options.save).parent.is_dir():
        parser.error("--save takes a name that ends in .keras, in a folder that exists")
    return options


def main(arguments: Sequence[str] | None = None) -> tuple[list[float], dict[str, float]]:
    options = parse(arguments)
    strategy = choose_strategy(options.tpu)
    keras.utils.set_random_seed(0)
    keras.mixed_precision.set_global_policy(options.precision)
    path, dataset = options.dataset, voxelbeam.open(options.dataset)
    shared = {
        "patch": options.patch,
        "batch_size": options.batch_size,
        "fold": options.fold,
        "dtype": keras.mixed_precision.global_policy().compute_dtype,
    }
    training = loaders.train_input(
        path, patches_per_record=4, foreground_share=0.5, augment=["intensity"], seed=0, **shared
    )
    validation = loaders.eval_input(path, with_case=True, **shared)
    with strategy.scope():
        model = unet(len(dataset.manifest.channels), len(dataset.manifest.labels), options.width)
    losses = train(strategy, model, training, options.steps, options.learning_rate)
    model.save(options.save)
    print(f"saved the model as {options.save}")

    dice = dice_by_case(strategy, model, validation, dataset.cases())
    for case_id, score in dice.items():
        print(f"{case_id}: Dice {score:.3f}")
    print(f"mean validation Dice: {np.mean(list(dice.values())):.3f}")
    if options.to:
        predictions = loaders.predict(tf.function(model), path, "validation", activation="softmax", **shared)
        print(f"wrote {len(voxelbeam.restore(path, predictions, to=options.to))} files to {options.to}")
    return losses, dice


if __name__ == "__main__":
    try:
        main()
    except voxelbeam.VoxelbeamError as error:
        raise SystemExit(error) from None
