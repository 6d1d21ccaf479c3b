"""The steps that are nnU-Net's own, against its formulas in NumPy, and how its recipe follows the patch."""

import numpy as np
import pytest
import tensorflow as tf

from tests.loaders.datasets import Scan, gather, write_scans
from voxelbeam import loaders
from voxelbeam.loaders.augment.nnunet import ChannelGain, ClippedContrast, SteadyGamma, nnunet_steps

ONE = np.random.default_rng(0).normal(3, 2, (40, 1)).astype(np.float32)
X = ONE.repeat(400, axis=1)  # Each of many equal channels draws for itself.


def changed(step):
    return step(tf.constant(X.reshape(5, 8, -1)), None, tf.constant([0, 1]))[0].numpy().reshape(X.shape)


def assert_either_side_of_one(values, low, high):
    expected = [low, (low + 1) / 2, 1, (1 + high) / 2, high]
    np.testing.assert_allclose(np.quantile(values, [0, 0.25, 0.5, 0.75, 1]), expected, atol=0.06)


def test_brightness_multiplies():
    factor = changed(ChannelGain(p=1, scale=(0.75, 1.25))) / X
    assert np.ptp(factor, axis=0).max() < 1e-5
    assert_either_side_of_one(factor[0], 0.75, 1.25)


def test_contrast_keeps_the_range():
    found, mean, inner = (
        changed(ClippedContrast(p=1, scale=(0.75, 1.25))),
        X.mean(),
        np.argsort(ONE[:, 0])[10],
    )
    factor = (found[inner] - mean) / (X[inner] - mean)
    np.testing.assert_allclose(found, np.clip((X - mean) * factor + mean, X.min(), X.max()), atol=1e-4)
    assert_either_side_of_one(factor, 0.75, 1.25)


@pytest.mark.parametrize("sign", [1, -1])
def test_gamma_keeps_mean_and_std(sign):
    found, x = sign * changed(SteadyGamma(p=1, gamma=(0.7, 1.5), inverted=sign < 0)), sign * X.astype(float)
    before, after = ((v - v.min(axis=0)) / np.ptp(v, axis=0) for v in (x, found))
    middle = np.argsort(ONE[:, 0])[20]
    gamma = np.log(after[middle]) / np.log(before[middle])
    curved = before**gamma
    expected = (curved - curved.mean(axis=0)) / curved.std(axis=0) * x.std() + x.mean()
    np.testing.assert_allclose(found, expected, atol=1e-3)
    assert_either_side_of_one(gamma, 0.7, 1.5)


@pytest.mark.parametrize(
    ("sides", "degrees", "in_plane"),
    [
        ((64, 192, 192), 30, False),
        ((20, 256, 224), 180, True),
        ((256, 224), 180, False),
        ((512, 320), 15, False),
    ],
)
def test_the_turn_follows_the_patch(sides, degrees, in_plane):
    rotate, scale, *_ = nnunet_steps(sides)
    assert (rotate.degrees, rotate.in_plane, scale.in_plane) == (degrees, in_plane, in_plane)


@pytest.mark.slow
def test_the_recipe_by_name_leaves_as_many_patches_alone_as_its_chances_say(tmp_path):
    image = np.random.default_rng(0).standard_normal((8, 8, 8, 1), np.float32)
    write_scans(tmp_path, [Scan(image)])
    options = {"batch_size": 1500, "patches_per_record": 1500, "dtype": "float32", "seed": 0}
    patches = gather(loaders.train_input(tmp_path, augment="nnunet", **options)(), 1)
    only_flipped = (np.sort(patches.reshape(1500, -1)) == np.sort(image.ravel())).all(axis=1)
    # Turn, scale, noise, blur, brightness, contrast, low resolution (none above 7.5 of 8), and two gammas.
    chances = np.array([0.2, 0.2, 0.1, 0.2 / 2, 0.15, 0.15, 0.25 / 2 * 7 / 8, 0.1, 0.3])
    np.testing.assert_allclose(only_flipped.mean(), np.prod(1 - chances), atol=0.035)
    assert np.isfinite(patches).all() and len({patch.tobytes() for patch in patches[only_flipped]}) == 8
