import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit, softmax

import voxelbeam
from tests.loaders.datasets import Scan, write_scans
from voxelbeam import loaders

RANDOM = np.random.default_rng(0)
IMAGES = [RANDOM.standard_normal((*shape, 2), np.float32) for shape in [(5, 7, 6), (2, 4, 9)]]


@pytest.fixture(scope="module", params=["volumes", "slices"])
def stored(request, tmp_path_factory):
    scans = [Scan(image, split="test") for image in IMAGES]
    return write_scans(tmp_path_factory.mktemp("stored"), scans, kind=request.param, compression="gzip")


def assert_predicts(expected, model, folder, **options):
    predictions = dict(loaders.predict(model, folder, "test", dtype="float32", **options))
    assert list(predictions) == ["case0", "case1"]
    for prediction, image in zip(predictions.values(), IMAGES, strict=True):
        assert prediction.dtype == np.float32
        np.testing.assert_allclose(prediction, expected(image), atol=1e-5)


def identity(batch):
    return batch


@settings(max_examples=15)
@given(
    patch=st.lists(st.integers(2, 11), min_size=2, max_size=3),
    overlap=st.sampled_from([0, 0.25, 0.5, 0.99]),
    batch_size=st.integers(1, 9),
    channels_first=st.booleans(),
    pad=st.sampled_from(["background", "edge"]),
)
@pytest.mark.slow
def test_an_identity_model_returns_the_stored_volume(stored, **options):
    assert_predicts(identity, identity, stored, **options)


def test_models_are_averaged_after_their_activation(stored):
    options = {"patch": (4, 4, 4), "batch_size": 8}
    models = [identity, lambda batch: 3 * batch]
    assert_predicts(lambda x: (expit(x) + expit(3 * x)) / 2, models, stored, activation="sigmoid", **options)
    assert_predicts(lambda x: softmax(x, axis=-1), identity, stored, activation="softmax", **options)


@pytest.mark.parametrize("channels_first", [False, True])
def test_mirror_undoes_each_flip(stored, channels_first):
    def with_a_slope(batch):
        ramp = tf.constant([-1.0, 0, 1])
        return batch + (ramp if channels_first else ramp[:, None])

    options = {"patch": (3, 3, 3), "batch_size": 32, "channels_first": channels_first}
    assert_predicts(identity, with_a_slope, stored, mirror=True, **options)


def test_center_slice_predicts_every_slice(stored):
    options = {"patch": (3, 8, 9), "center_slice": True, "mirror": True, "batch_size": 4}
    assert_predicts(identity, lambda batch: batch[:, 1], stored, **options)


def test_a_window_counts_most_at_its_middle_and_batches_are_static(tmp_path):
    write_scans(tmp_path, [Scan(np.arange(24.0).reshape(1, 1, 24, 1))])
    batches = []

    def first_voxel(batch):
        batches.append((batch.dtype, batch.shape))
        return tf.broadcast_to(batch[:, :, :1], batch.shape)

    ((_, blended),) = loaders.predict(first_voxel, tmp_path, "train", patch=(1, 16), batch_size=3)
    assert batches == [(tf.bfloat16, (3, 1, 16, 1))]
    left, right = (np.exp(-0.5 * ((np.arange(8, 16) - middle) / 2) ** 2) for middle in (7.5, 15.5))
    np.testing.assert_allclose(
        blended.ravel(), [0] * 8 + [*(8 * right / (left + right))] + [8] * 8, atol=1e-5
    )


@pytest.mark.parametrize(
    "options",
    [
        {"patch": (4, 8, 5), "activation": "softmax", "mirror": True, "batch_size": 5},
        {"patch": (6, 6), "activation": "sigmoid", "standardize": True, "pad": "edge", "overlap": 0.25},
        {"patch": (3, 8, 9), "center_slice": True, "dtype": "bfloat16", "channels_first": True},
    ],
)
def test_both_predicts_agree_where_a_model_sees_the_padding(stored, options):
    def model(batch):
        batch = np.asarray(batch).astype(np.float32)
        mixed = batch + np.roll(batch, 2, axis=-2) + batch.mean()
        return mixed[:, :, 0] if options.get("center_slice") else mixed

    options = {"dtype": "float32"} | options
    for case_id, theirs in loaders.predict(model, stored, "test", **options):
        ours = voxelbeam.predict(model, voxelbeam.open(stored)[case_id].image, **options)
        np.testing.assert_allclose(ours, theirs, atol=1e-5, strict=True)
