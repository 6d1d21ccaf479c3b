"""Train a small classifier of whole scans on each fold of a dataset, and give each word's recall.

    voxelbeam build scans --out OUT --resize 32x32x32 --metadata clinic.csv --targets dx --stratify dx --folds 5
    python examples/train_classifier.py OUT dx

Training draws each word equally often. Validation takes each case once, as the cohort has them.
"""

import argparse

import keras
import numpy as np

import voxelbeam
from voxelbeam import loaders

BATCH_SIZE = 8


def classifier(words: int) -> keras.Model:
    stages = [keras.layers.Conv3D(width, 3, 2, "same", activation="relu") for width in (8, 16, 32)]
    model = keras.Sequential([*stages, keras.layers.GlobalMaxPooling3D(), keras.layers.Dense(words)])
    model.compile(keras.optimizers.Adam(0.003), keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    return model


def confusion_of_fold(out: str, target: str, words: int, fold: int, steps: int) -> np.ndarray:
    """How many validation cases of each word were taken for each."""
    shared = {"fold": fold, "batch_size": BATCH_SIZE, "targets": [target], "dtype": "float32"}
    train = loaders.train_input(out, balance=target, augment=["flip"], **shared)
    model = classifier(words)
    pairs = train().map(lambda image, targets, *_: (image, targets[target]))
    model.fit(pairs, steps_per_epoch=steps, shuffle=False, verbose=0)

    confusion = np.zeros((words, words), int)
    for image, targets, _, rows in loaders.eval_input(out, with_case=True, **shared)().as_numpy_iterator():
        counts = (rows >= 0) & (targets[target] >= 0)  # Neither fillers of the last batch, nor empty cells.
        np.add.at(confusion, (targets[target][counts], np.argmax(model(image), axis=-1)[counts]), 1)
    return confusion


def main(arguments: list[str] | None = None) -> np.ndarray:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("dataset", metavar="OUT")
    parser.add_argument("target", help="one that has a word for each case")
    parser.add_argument("--steps", type=int, default=200, help="for each fold")
    options = parser.parse_args(arguments)

    manifest = voxelbeam.Manifest.load(options.dataset)
    words = {one.name: one.words for one in manifest.targets if one.kind == "word"}.get(options.target)
    folds = manifest.recipe.resolved.get("folds")
    if not (words and folds):
        parser.error(
            f"build the dataset with --folds, and with a column of words as --targets {options.target}"
        )
    confusion = sum(
        confusion_of_fold(options.dataset, options.target, len(words), fold, options.steps)
        for fold in range(folds)
    )
    for word, right, cases in zip(words, confusion.diagonal(), confusion.sum(axis=1), strict=True):
        print(f"{word}: {right} of {cases} right")
    return confusion


if __name__ == "__main__":
    try:
        main()
    except voxelbeam.VoxelbeamError as error:
        raise SystemExit(error) from None
