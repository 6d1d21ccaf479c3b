"""Segment a new scan with a model that train_unet.py saved.

    python examples/segment.py unet.keras OUT SCAN --patch 32,32,32 --to segmentations

OUT is the dataset that the model was trained on. SCAN is one scan, one case's folder, or a folder of many.
"""

import argparse
import tempfile
from collections.abc import Sequence

import keras
import tensorflow as tf

import voxelbeam
from voxelbeam import loaders, pipelines


def segment(model: keras.Model, dataset: str, scan: str, patch: Sequence[int], to: str) -> list[str]:
    with tempfile.TemporaryDirectory() as prepared:
        # The scan gets the training cases' orientation, spacing and normalising, and goes to the test split.
        pipelines.build(scan, prepared, voxelbeam.Recipe(fit_from=dataset, truth="none"))
        predictions = loaders.predict(
            tf.function(model), prepared, "test", patch=patch, activation="softmax", dtype="float32"
        )
        return voxelbeam.restore(prepared, predictions, to=to)


def main(arguments: Sequence[str] | None = None) -> list[str]:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", metavar="MODEL")
    parser.add_argument("dataset", metavar="OUT")
    parser.add_argument("scan", metavar="SCAN")
    parser.add_argument("--patch", type=lambda text: tuple(map(int, text.split(","))), default=(32, 32, 32))
    parser.add_argument("--to", metavar="DIR", default="segmentations")
    options = parser.parse_args(arguments)
    model = keras.saving.load_model(options.model)
    files = segment(model, options.dataset, options.scan, options.patch, options.to)
    print(*files, sep="\n")
    return files


if __name__ == "__main__":
    try:
        main()
    except voxelbeam.VoxelbeamError as error:
        raise SystemExit(error) from None
