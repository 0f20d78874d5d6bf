"""Crops and colours against TensorFlow."""

import sys

import numpy as np
import pytest
import tensorflow as tf
from skimage.data import astronaut

from rlds_dataset_mod.errors import RldsModError
from rlds_dataset_mod.training.colour import Colour, adjust_colour, compiled_loop
from rlds_dataset_mod.training.crops import Crop, crop_and_resize


def tensorflows_colour(pixels, colour):
    image = tf.constant(pixels / 255, tf.float32)
    for name, amount in colour._asdict().items():
        image = tf.clip_by_value(getattr(tf.image, f"adjust_{name}")(image, amount), 0, 1)
        # TensorFlow turns a red grey when rounding has left its blue a hair above its green.
        image = tf.round(image * 2**16) / 2**16
    return image.numpy() * 255


@pytest.mark.parametrize(
    "colour",
    [
        Colour(),
        Colour(brightness=-0.2),
        Colour(contrast=1.7),
        Colour(saturation=0),
        Colour(saturation=3),
        Colour(0.3, 0.1),
        Colour(0.05, -1.5),
        Colour(hue=0.5),
        Colour(hue=0.2),
        Colour(hue=-0.31),
        Colour(0.13, 0.8, 1.2, 0.05),
        Colour(-0.1, 1.2, 0.8, -0.05),
    ],
)
def test_colours_are_tensorflows(colour):
    pixels = np.random.default_rng(0).integers(0, 256, (64, 48, 3), np.uint8)
    pixels[:16] = pixels[:16] // 128 * 255  # Greys, and ties between channels.
    error = np.abs(adjust_colour(pixels, colour) - tensorflows_colour(pixels, colour))
    assert error.max() < 0.52


@pytest.mark.parametrize(("channels", "colours"), [(1, 1), (2, 1), (4, 3)])
def test_grey_changes_as_in_rgb_and_alpha_is_kept(channels, colours):
    pixels, colour = (
        np.random.default_rng(0).integers(0, 256, (20, 30, channels), np.uint8),
        Colour(0.1, 1.3, 0.5, 0.2),
    )
    expected = tensorflows_colour(np.broadcast_to(pixels[..., :colours], (20, 30, 3)), colour)
    found = adjust_colour(pixels, colour)
    assert np.abs(found[..., :colours] - expected[..., :colours]).max() < 0.52
    np.testing.assert_array_equal(found[..., colours:], pixels[..., colours:], strict=True)


def test_changing_colours_names_the_extra_that_it_needs(monkeypatch):
    monkeypatch.setitem(sys.modules, "numba", None)
    compiled_loop.cache_clear()
    with pytest.raises(RldsModError, match=r"pip install 'rlds_dataset_mod\[augment\]'"):
        adjust_colour(astronaut(), Colour(hue=0.1))


def test_a_crop_is_resized_as_tensorflow_resizes_it():
    pixels = astronaut()[:200, :300]
    expected = tf.image.resize(pixels[20:180, 75:225], (96, 112), "lanczos3", antialias=True).numpy()
    found = crop_and_resize(pixels, (96, 112), Crop(0.1, 0.25, 0.8, 0.5))
    assert np.abs(found - expected.clip(0, 255)).mean() < 0.5
