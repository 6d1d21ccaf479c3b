"""Draw the pictures of augmentation.md, from the demo's phantoms."""

import tempfile
from pathlib import Path

import numpy as np
import tensorflow as tf
from PIL import Image

from voxelbeam import loaders
from voxelbeam.cli.phantoms import write_phantoms
from voxelbeam.loaders.augment.chain import Chain
from voxelbeam.pipelines import build

EXAGGERATED = {
    "flip": loaders.Flip(),
    "rot90": loaders.Rot90(),
    "zoom": loaders.Zoom(scale=(0.7, 1.4)),
    "brightness": loaders.Brightness(p=1, std=1.2),
    "contrast": loaders.Contrast(p=1, scale=(0.3, 1.9)),
    "gamma": loaders.Gamma(p=1, gamma=(0.4, 2.2)),
    "intensity": loaders.Intensity(shift=0.8, scale=(0.5, 1.5)),
    "gaussian_noise": loaders.GaussianNoise(p=1, max_std=1.2),
    "rotate": loaders.Rotate(p=1),
    "scale": loaders.Scale(p=1),
    "elastic": loaders.Elastic(p=1, displacement=(4, 6), smoothness=8),
    "blur": loaders.Blur(p=1, sigma=(0.5, 3)),
    "low_resolution": loaders.LowResolution(p=1, scale=(0.1, 0.5)),
    "bias_field": loaders.BiasField(p=1, strength=1.2),
    "nnunet": Chain.checked("nnunet", tf.TensorSpec([56, 56, 4]), labelled=True),
}
COLOURS = np.array([[0, 0, 0], [230, 80, 60], [60, 180, 110], [250, 200, 40]])


def tile(image: tf.Tensor, label: tf.Tensor) -> np.ndarray:
    """FLAIR in one fixed window, with the label laid over, and a white gap to the right."""
    grey = np.interp(image[..., :1], [-4.5, 5], [0, 255])
    shown = np.where(np.asarray(label)[..., None] > 0, 0.6 * grey + 0.4 * COLOURS[label], grey)
    return np.pad(shown.repeat(2, 0).repeat(2, 1), [(0, 0), (0, 4), (0, 0)], constant_values=255)


with tempfile.TemporaryDirectory() as folder:
    write_phantoms(f"{folder}/scans", cases=1)
    build(f"{folder}/scans", f"{folder}/out")
    slices = loaders.eval_input(f"{folder}/out", "train", batch_size=64, patch=(56, 56), dtype="float32")
    images, labels, _ = next(iter(slices()))
fullest = np.argmax(np.count_nonzero(labels, axis=(1, 2)))
for name, augment in EXAGGERATED.items():
    source = images[fullest], labels[fullest]
    draws = [augment(*source, tf.constant([7, number], tf.int64)) for number in range(4)]
    strip = np.hstack([tile(*patch) for patch in (source, *draws)])[:, :-4]
    Image.fromarray(strip.astype(np.uint8)).save(Path(__file__).with_name(f"{name}.png"), optimize=True)
