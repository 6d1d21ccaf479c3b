"""Segment new scans with a model that train_unet.py or train_torch.py saved.

    python examples/segment.py unet.keras OUT SCAN --patch 32,32,32 --to segmentations

OUT is the dataset that the model was trained on, or its manifest.json. Each SCAN is a file, or one case's folder.
"""

import argparse
import sys
from collections.abc import Callable, Sequence

import numpy as np

import voxelbeam


def load(path: str) -> Callable[[np.ndarray], np.ndarray]:
    """A Keras model or an exported PyTorch one, from a batch to its logits, with the channels last in both."""
    if path.endswith(".keras"):
        import keras

        return keras.saving.load_model(path).predict_on_batch
    import torch

    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = torch.export.load(path).module().to(device)

    @torch.no_grad()
    def logits(batch: np.ndarray) -> np.ndarray:
        return (
            model(torch.from_numpy(batch).to(device).movedim(-1, 1).contiguous()).movedim(1, -1).cpu().numpy()
        )

    return logits


def sides(text: str) -> tuple[int, ...]:
    return tuple(map(int, text.split(",")))


def main(arguments: Sequence[str] | None = None) -> list[str]:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", metavar="MODEL")
    parser.add_argument("dataset", metavar="OUT")
    parser.add_argument("scans", metavar="SCAN", nargs="+")
    parser.add_argument("--patch", type=sides, default=(32, 32, 32), help="as in training")
    parser.add_argument("--modalities", help="as for voxelbeam build, where these scans have other names")
    parser.add_argument("--to", metavar="DIR", default="segmentations")
    parser.add_argument("--format", help="as for voxelbeam restore, such as dicom-seg or rtstruct")
    parser.add_argument("--segments", metavar="FILE", help="as for voxelbeam restore")
    parser.add_argument("--overwrite", action="store_true", help="also replace the results of other scans")
    options = parser.parse_args(arguments)

    preprocessor = voxelbeam.Preprocessor(options.dataset, voxelbeam.Recipe(modalities=options.modalities))
    model, files = load(options.model), []
    for scan in map(preprocessor, options.scans):
        for warning in scan.warnings:
            print(f"Warning: {warning}", file=sys.stderr)
        probabilities = voxelbeam.predict(model, scan.image, patch=options.patch, activation="softmax")
        files.append(
            scan.save(
                probabilities,
                options.to,
                options.format,
                overwrite=options.overwrite,
                segments=options.segments,
            )
        )
        print(files[-1])
    return files


if __name__ == "__main__":
    try:
        main()
    except voxelbeam.VoxelbeamError as error:
        raise SystemExit(error) from None
