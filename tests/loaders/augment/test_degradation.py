"""Blur, low resolution and the bias field, against SciPy and NumPy."""

import numpy as np
import pytest
import tensorflow as tf
from scipy import ndimage

from voxelbeam import UsageError, loaders

IMAGE = np.random.default_rng(0).normal([0, 3], [1, 2], (2, 9, 12, 2)).astype(np.float32)


def changed(augmentation, image=IMAGE, seed=0):
    return augmentation(tf.constant(image), None, tf.constant([0, seed]))[0].numpy()


@pytest.mark.parametrize("image", [IMAGE, IMAGE[0]], ids=["3-D", "2-D"])
def test_blur_is_scipy_s(image):
    expected = ndimage.gaussian_filter(image, 0.8, mode="mirror", radius=3, axes=range(image.ndim - 1))
    np.testing.assert_allclose(changed(loaders.Blur(p=1, sigma=(0.8, 0.8)), image), expected, atol=1e-5)


@pytest.mark.parametrize(("axes", "small"), [(None, (1, 5, 7)), ((1, 2), (2, 5, 7))])
def test_low_resolution_is_nearest_down_and_linear_up(axes, small):
    zoom, how = np.divide((*small, 2), IMAGE.shape), {"grid_mode": True, "mode": "nearest"}
    expected = ndimage.zoom(ndimage.zoom(IMAGE, zoom, order=0, **how), 1 / zoom, order=1, **how)
    found = changed(loaders.LowResolution(p=1, scale=(0.6, 0.6), axes=axes))
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_channels_are_chosen_one_by_one_and_draw_for_themselves():
    image = IMAGE[0, ..., :1].repeat(100, axis=-1)
    blurred = changed(loaders.Blur(p=1, channel_p=0.3, axes=(0,)), image)
    touched = blurred[..., (blurred != image).any(axis=(0, 1))]
    assert 15 < touched.shape[-1] == len(set(touched[0, 0])) < 45


def test_a_bias_field_is_a_smooth_bounded_gain_for_each_channel():
    image = np.full((16, 20, 24, 2), 1, np.float32)
    image[0, 0, 0] = -1
    peaks = []
    for seed in range(8):
        found = changed(loaders.BiasField(p=1), image, seed)
        np.testing.assert_array_equal(found[0, 0, 0], -1)
        field = np.log((found[1:] + 1) / 2)
        peaks += np.abs(field).max(axis=(0, 1, 2)).tolist()
        assert max(np.abs(np.diff(field, axis=axis)).max() for axis in range(3)) < 0.25 * max(peaks[-2:])
        assert np.ptp(field, axis=(0, 1, 2)).min() > 0.3 * min(peaks[-2:])
    assert len(set(peaks)) == 16 and 0.2 < max(peaks) <= 0.3


@pytest.mark.parametrize(
    ("call", "told"),
    [
        (lambda: loaders.Blur(sigma=1), "Blur sigma=1"),
        (lambda: loaders.Blur(axes=(2,)).check((4, 4)), "axes 0 to 1"),
        (lambda: loaders.LowResolution(scale=(0.5, 2)), "from 0 to 1"),
        (lambda: loaders.BiasField(strength=-1), "strength=-1"),
        (lambda: loaders.Rotate(degrees=(-30, 30)), "from 0 to 180"),
        (lambda: loaders.Scale(scale=(0, 1)), "0 < low"),
        (lambda: loaders.Elastic(smoothness=0), "above 0"),
    ],
)
def test_wrong_settings(call, told):
    with pytest.raises(UsageError, match=told):
        call()
