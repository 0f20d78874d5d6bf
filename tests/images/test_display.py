import numpy as np
import pytest

from rlds_dataset_mod.images.display import colour_to_rgb, depth_range, depth_to_rgb, mask_to_rgb
from rlds_dataset_mod.images.sheet import thumbnail


@pytest.mark.parametrize(("height", "width"), [(480, 640), (32, 32), (180, 320), (100, 1000), (900, 300)])
def test_thumbnails_keep_the_aspect_ratio(height, width):
    image = thumbnail(np.zeros((height, width, 3), np.uint8))
    assert image.width / image.height == pytest.approx(width / height, rel=0.01)


def test_each_label_has_its_own_colour():
    colours = mask_to_rgb(np.arange(256).reshape(16, 16)).reshape(-1, 3)
    assert len(np.unique(colours, axis=0)) == 256 and not colours[0].any()


def test_float_colour_is_scaled_and_keeps_its_channel_order():
    assert colour_to_rgb(np.array([[[1, 0.2, 0, 0.5]]], np.float32)).tolist() == [[[255, 51, 0]]]


def test_depth_shares_a_range_unless_its_unit_changed():
    millimetres = np.linspace(500, 1500, 100).reshape(10, 10)
    assert depth_range(millimetres[2:], (500, 1500)) == (500, 1500)
    assert depth_range(millimetres / 1000, (500, 1500)) == pytest.approx((0.5, 1.5), abs=0.01)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("value", "is_hole"), [(0, True), (np.nan, True), (np.inf, True), (2, False)])
def test_flat_depth(value, is_hole):
    plane = np.full((4, 4), value, np.float32)
    assert depth_to_rgb(plane, depth_range(plane)).any() != is_hole
