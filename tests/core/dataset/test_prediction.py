import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import voxelbeam
from tests.scans import built, write_brains
from voxelbeam import UsageError, predict

IMAGE = np.random.default_rng(0).standard_normal((5, 7, 6, 2), np.float32)


@given(
    patch=st.none() | st.lists(st.integers(2, 11), min_size=2, max_size=3),
    overlap=st.sampled_from([0, 0.25, 0.5, 0.99]),
    batch_size=st.integers(1, 9),
    channels_first=st.booleans(),
    mirror=st.booleans(),
    pad=st.sampled_from(["background", "edge"]),
)
def test_a_model_of_single_voxels_is_itself_under_any_window(**options):
    def model(batch):
        assert type(batch) is np.ndarray and batch.dtype == np.float32 and batch.flags.c_contiguous
        assert len(batch) == options["batch_size"]
        batch *= 3  # As a layer that works in place does.
        return batch

    scores = np.exp(3 * IMAGE)
    found = predict(model, IMAGE, activation="softmax", background=9, **options)
    np.testing.assert_allclose(found, scores / scores.sum(-1, keepdims=True), atol=1e-5, strict=True)


def test_a_model_may_reuse_its_output():
    buffer = np.empty((1, *IMAGE.shape), np.float32)
    models = [
        lambda batch: np.multiply(batch, 1, out=buffer),
        lambda batch: np.multiply(batch, 3, out=buffer),
    ]
    np.testing.assert_allclose(predict(models, IMAGE, patch=None), 2 * IMAGE, atol=1e-6)


def seen(image, **options):
    batches = []
    predict(lambda batch: batches.append(batch) or batch, image, **options)
    return batches[0][0]


def test_the_models_input_has_the_form_that_is_asked_for():
    grey = IMAGE[..., :1]
    batch = seen(grey, patch=None, standardize=True, rgb=True, channels_first=True, dtype="float16")
    assert batch.dtype == np.float16
    np.testing.assert_allclose(batch, [((grey - grey.mean()) / grey.std())[..., 0]] * 3, atol=2e-3)
    assert not seen(np.full((2, 3, 3, 1), 0.1), patch=None, standardize=True).any()


@pytest.mark.filterwarnings("error")
def test_a_case_is_padded_as_its_training_patches_are(source, out):
    write_brains(source, 1)
    built(source, out, zero_background=True)  # So the background is not the least value.
    dataset = voxelbeam.open(out)
    case, patch = dataset["case0"], (12, 12, 14)
    trained = dataset.patches(patch=patch)[0]["image"]
    assert type(case.image) is np.ndarray and case.image.min() < 0
    np.testing.assert_array_equal(seen(case.image, patch=patch), trained)

    copy = pickle.loads(pickle.dumps(case))
    np.testing.assert_array_equal(seen(copy.image, patch=patch, background=copy.background), trained)
    predict(abs, copy.image, patch=(2, 2, 2), overlap=0)
    with pytest.warns(UserWarning, match="least value. Give background="):
        np.testing.assert_array_equal(seen(copy.image, patch=patch)[0, 0, 0], case.image.min(axis=(0, 1, 2)))


@pytest.mark.parametrize(
    ("model", "image", "options", "told"),
    [
        (abs, IMAGE[..., 0], {}, r"Give numbers \[D, H, W, C\]"),
        (abs, "scan.nii.gz", {}, r"Give numbers \[D, H, W, C\]"),
        (abs, IMAGE, {"patch": (4,)}, r"give \(d, h, w\) or \(h, w\)"),
        (abs, IMAGE, {"center_slice": True, "patch": (2, 4, 4)}, "an odd d"),
        (abs, IMAGE, {"rgb": True}, "this image has 2"),
        (abs, IMAGE, {"background": [1, 2, 3]}, "give one number, or 2"),
        (abs, IMAGE, {"dtype": "int8"}, "choose from"),
        (lambda batch: (batch, batch), IMAGE, {}, r"returned tuple .* \(1, 5, 7, 6, K\)"),
        ([abs, lambda batch: batch[..., :1]], IMAGE, {}, "2 and 1 channels"),
    ],
)
def test_a_wrong_call_says_what_would_do(model, image, options, told):
    with pytest.raises(UsageError, match=told):
        predict(model, image, **{"patch": None} | options)
