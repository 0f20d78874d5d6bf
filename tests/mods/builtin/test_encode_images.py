import numpy as np
import pytest
import tensorflow as tf

from rlds_dataset_mod import RldsModError
from rlds_dataset_mod.mods.builtin.encode_images import EncodeImages
from tests.mods.builtin.test_resize import JPEG, PNG, RESIZE, declared, observation, one_step, stored
from tests.support import F, photo, read_examples

pytestmark = pytest.mark.compat


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    pixels = photo(64, 80)
    return one_step(
        tmp_path_factory.mktemp("pictures"),
        {
            "png": (F.Image(shape=(64, 80, 3), encoding_format="png"), pixels),
            "jpeg": (F.Image(shape=(64, 80, 3), encoding_format="jpeg"), pixels),
            "raw": (F.Tensor(shape=(64, 80, 3), dtype=np.uint8, doc="Raw camera."), pixels),
            "loose": (F.Tensor(shape=(None, None, 3), dtype=np.uint8, encoding="zlib"), pixels),
            "rgba": (F.Image(shape=(64, 80, 4)), photo(64, 80, channels=4)),
            "mask": (F.Tensor(shape=(64, 80, 1), dtype=np.uint8), pixels[..., :1] // 64),
            "depth": (F.Tensor(shape=(64, 80), dtype=np.float32), pixels[..., 0] / np.float32(7)),
            "stack": (F.Tensor(shape=(2, 64, 80, 3), dtype=np.uint8), np.stack([pixels] * 2)),
        },
    )


def test_jpeg_is_tensorflows_and_leaves_alone_what_it_would_spoil(source, modify, capsys):
    output = modify(source, [EncodeImages()])
    for key in ("png", "jpeg", "raw", "loose"):
        assert stored(output, key) == tf.io.encode_jpeg(photo(64, 80)).numpy()
        assert declared(output)[key].encoding_format == "jpeg"
        assert observation(output)[key].shape == (64, 80, 3)
    assert declared(output)["raw"].doc.desc == "Raw camera."
    (before,), (after,), printed = read_examples(source), read_examples(output), capsys.readouterr().out
    for key in ("rgba", "mask", "depth", "stack"):
        assert after[f"steps/observation/{key}"] == before[f"steps/observation/{key}"]
        assert f"{key} is left as it is" in printed
    assert not any(key.startswith("steps/observation/loose/") for key in after)
    coarse = modify(source, [EncodeImages(quality=40, keys="jpeg")])
    assert stored(coarse, "jpeg") == tf.io.encode_jpeg(observation(source)["jpeg"], quality=40).numpy()


def test_png_keeps_every_value(source, modify):
    output = modify(source, [EncodeImages("png"), EncodeImages("png", keys="depth")])
    for key, value in observation(source).items():
        np.testing.assert_array_equal(observation(output)[key].reshape(value.shape), value)
        assert key == "stack" or stored(output, key)[:2] == PNG
    assert stored(output, "png") == stored(source, "png")
    assert declared(output)["depth"].shape == (64, 80, 1)


def test_it_has_the_last_word_after_a_resize(source, modify):
    lossless = modify(source, [f"{RESIZE}(size=32, quality=50)", EncodeImages("png")])
    assert stored(lossless, "jpeg")[:2] == PNG
    coarse = modify(source, [f"{RESIZE}(size=32)", EncodeImages(quality=50)])
    assert stored(coarse, "jpeg") == stored(modify(source, f"{RESIZE}(size=32, quality=50)"), "jpeg")
    assert stored(coarse, "raw")[:2] == JPEG


def test_a_named_key_is_refused_or_warned_of_if_jpeg_does_not_suit_it(source, modify, capsys):
    with pytest.raises(RldsModError, match=r"rgba cannot be .* a JPEG is uint8 with 1 or 3 channels"):
        modify(source, [EncodeImages(keys="rgba")])
    modify(source, [EncodeImages(keys="mask")])
    assert "whose values JPEG will change" in capsys.readouterr().err
