"""Train a small classifier of whole scans on each fold of a dataset, save each, and give each word's recall.

    voxelbeam build scans --out OUT --resize 32x32x32 --metadata clinic.csv --targets dx --stratify dx --folds 5
    python examples/train_classifier.py OUT dx

Training draws each word equally often. Validation takes each case once, as the cohort has them.
"""

import argparse
from pathlib import Path

import voxelbeam
from voxelbeam import loaders  # Before TensorFlow, which then fetches only a patch's tiles from a bucket.

# isort: split
import keras
import numpy as np

BATCH_SIZE = 8


def classifier(words: int) -> keras.Model:
    stages = [keras.layers.Conv3D(width, 3, 2, "same", activation="relu") for width in (8, 16, 32)]
    model = keras.Sequential([*stages, keras.layers.GlobalMaxPooling3D(), keras.layers.Dense(words)])
    model.compile(keras.optimizers.Adam(0.003), keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    return model


def train_fold(out: str, target: str, words: int, fold: int, steps: int) -> tuple[keras.Model, np.ndarray]:
    """The model, and how many validation cases of each word it took for each."""
    shared = {"fold": fold, "batch_size": BATCH_SIZE, "targets": [target], "dtype": "float32"}
    train = loaders.train_input(out, balance=target, augment=["flip"], seed=0, **shared)
    model = classifier(words)
    pairs = train().map(lambda image, targets, *_: (image, targets[target]))
    model.fit(pairs, steps_per_epoch=steps, shuffle=False, verbose=0)

    confusion = np.zeros((words, words), int)
    for image, targets, _, rows in loaders.eval_input(out, with_case=True, **shared)().as_numpy_iterator():
        counts = (rows >= 0) & (targets[target] >= 0)  # Neither fillers of the last batch, nor empty cells.
        np.add.at(confusion, (targets[target][counts], np.argmax(model(image), axis=-1)[counts]), 1)
    return model, confusion


def main(arguments: list[str] | None = None) -> np.ndarray:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("dataset", metavar="OUT")
    parser.add_argument("target", help="one that has a word for each case")
    parser.add_argument("--steps", type=int, default=200, help="for each fold")
    parser.add_argument("--save", metavar="DIR", type=Path, help="where to write fold0.keras and so on")
    options = parser.parse_args(arguments)

    keras.utils.set_random_seed(0)
    manifest = voxelbeam.Manifest.load(options.dataset)
    words = {one.name: one.words for one in manifest.targets if one.kind == "word"}.get(options.target)
    folds = manifest.recipe.resolved.get("folds")
    if not folds:
        parser.error("build the dataset with --folds")
    if not words:
        parser.error(
            f"{options.target} is no target of one word for each case. In place of 0 and 1, write no and yes."
        )
    confusion = np.zeros((len(words), len(words)), int)
    for fold in range(folds):
        model, of_fold = train_fold(options.dataset, options.target, len(words), fold, options.steps)
        confusion += of_fold
        if options.save:
            options.save.mkdir(parents=True, exist_ok=True)
            model.save(options.save / f"fold{fold}.keras")
    for word, right, cases in zip(words, confusion.diagonal(), confusion.sum(axis=1), strict=True):
        print(f"{word}: {right} of {cases} right")
    return confusion


if __name__ == "__main__":
    try:
        main()
    except voxelbeam.VoxelbeamError as error:
        raise SystemExit(error) from None
