"""The default resize beside the original tool's, which is TensorFlow's decoder, Lanczos3 and encoder."""

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image, ImageFilter

from tests.images.jpeg_kinds import KINDS, NOT_PLANAR, saved
from tests.support import F, lanczos, photo, psnr, read_examples, write_dataset

pytestmark = pytest.mark.compat
RESIZE = "resize_and_jpeg_encode"
SIZES = [(180, 320), (171, 213), (96, 96), (360, 481)]


def saturated(height, width):
    colours = np.uint8(
        [(255, 0, 0), (0, 255, 0), (0, 0, 255), (255,) * 3, (0,) * 3, (255, 0, 255), (255, 255, 0)]
    )
    return colours[np.add.outer(np.arange(height) // 23 * 3, np.arange(width) // 17) % len(colours)]


def soft(height, width):
    return np.array(Image.fromarray(photo(height, width, 2)).filter(ImageFilter.GaussianBlur(3)))


def pale(height, width):
    return photo(height, width, 3, channels=1).repeat(3, axis=2)


def write(folder, files):
    """A dataset of one example from {key: JPEG or PNG}; a key that starts with `grey` has one channel."""
    features = {key: F.Image(shape=(None, None, 1 if key.startswith("grey") else 3)) for key in files}
    return write_dataset(folder, features, {"train": [files]})


def files_in(folder):
    return {key: feature.bytes_list.value[0] for key, feature in read_examples(folder)[0].items()}


def decoded(data, channels=3, method="INTEGER_FAST"):
    if data[:2] != b"\xff\xd8":
        return tf.io.decode_png(data, channels).numpy()
    return tf.io.decode_jpeg(data, channels, dct_method=method).numpy()


def faults(source, ours, original_pixels, change, quality=95):
    """How `ours` falls outside the bound, seen through TensorFlow's default decoder and its accurate one."""
    channels = original_pixels.shape[2]
    reference = np.asarray(change(original_pixels))
    theirs = tf.io.encode_jpeg(change(decoded(source, channels)), quality=quality).numpy()
    found = [f"{len(ours) / len(theirs):.3f} times the size"] if len(ours) > 1.05 * len(theirs) else []
    for method in ("INTEGER_FAST", "INTEGER_ACCURATE"):
        results = [decoded(data, channels, method) for data in (ours, theirs)]
        if (gain := psnr(results[0], reference) - psnr(results[1], reference)) < -0.3:
            found.append(f"{gain:.2f} dB with {method}")
        our_tint, their_tint = (np.abs((result - 1.0 * reference).mean((0, 1))).max() for result in results)
        if our_tint > their_tint + 0.5:
            found.append(f"colours move by {our_tint:.2f}, not {their_tint:.2f}, with {method}")
    return found


def test_every_kind_of_jpeg_is_within_the_bound(tmp_path, modify):
    pictures, files = {}, {}
    for size in SIZES:
        for scene in (photo, saturated, soft, pale):
            for kind in KINDS if scene is photo else ("420", "444", "fine"):
                key = f"{kind}_{scene.__name__}_{size[0]}"
                files[key] = KINDS[kind](pixels := scene(*size))
                pictures[key] = (
                    np.array(Image.fromarray(pixels).convert("L"))[..., None] if kind == "grey" else pixels
                )
    source = write(tmp_path, files)
    outputs, exact = (files_in(modify(source, mods)) for mods in (RESIZE, f"{RESIZE}(exact=True)"))
    found = {
        key: faults(files[key], outputs[key], pictures[key], lambda pixels: lanczos(pixels, (256, 256)))
        for key in files
    }
    assert {key: value for key, value in found.items() if value} == {}
    assert {key for key in files if outputs[key] == exact[key]} == {
        key for key in files if key.startswith(tuple(NOT_PLANAR))
    }


def fitted(scaled, final):
    return lambda pixels: tf.image.resize_with_crop_or_pad(lanczos(pixels, scaled), *final)


CHAINS = {
    f"{RESIZE}(size=(101, 135))": fitted((101, 135), (101, 135)),
    f"{RESIZE}(size=(100, 135))": fitted((100, 135), (100, 135)),
    f"{RESIZE}(size=200, mode='fit')": fitted((112, 200), (112, 200)),
    f"{RESIZE}(size=256, mode='pad')": fitted((144, 256), (256, 256)),
    f"{RESIZE}(size=224, mode='pad')": fitted((126, 224), (224, 224)),
    f"{RESIZE}(size=144, mode='crop')": fitted((144, 256), (144, 144)),
    f"{RESIZE}(size=126, mode='crop')": fitted((126, 224), (126, 126)),
    f"{RESIZE}(size=333, mode='pad', upscale=False)": fitted((180, 320), (333, 333)),
    f"flip_images('both'),{RESIZE}": lambda pixels: lanczos(pixels[::-1, ::-1], (256, 256)),
    f"{RESIZE},flip_images('horizontal')": lambda pixels: lanczos(pixels, (256, 256))[:, ::-1],
    f"{RESIZE}(size=(99, 99)),flip_images": lambda pixels: lanczos(pixels, (99, 99))[::-1],
    f"crop_images((10, 20, 150, 200)),{RESIZE}": lambda pixels: lanczos(pixels[10:160, 20:220], (256, 256)),
    f"crop_images((11, 21, 151, 200)),{RESIZE}": lambda pixels: lanczos(pixels[11:162, 21:221], (256, 256)),
    f"{RESIZE},crop_images((15, 16, 224, 224))": lambda pixels: lanczos(pixels, (256, 256))[15:239, 16:240],
    f"{RESIZE}(size=128),crop_images((7, 7, 112, 112))": lambda pixels: lanczos(pixels, (128, 128))[
        7:119, 7:119
    ],
    f"{RESIZE}(size=128),flip_images,crop_images((2, 4, 122, 122)),crop_images((5, 3, 112, 112))": (
        lambda pixels: lanczos(pixels, (128, 128))[::-1][7:119, 7:119]
    ),
}


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    pictures = {scene.__name__: scene(180, 320) for scene in (photo, saturated, soft)}
    files = {key: saved(pixels) for key, pixels in pictures.items()}
    return pictures, files, write(tmp_path_factory.mktemp("scenes"), files)


@pytest.mark.parametrize("mods", CHAINS)
def test_every_mode_crop_and_flip_is_within_the_bound(scenes, modify, mods):
    pictures, files, source = scenes
    outputs = files_in(modify(source, mods))
    found = {key: faults(files[key], outputs[key], pictures[key], CHAINS[mods]) for key in files}
    assert {key: value for key, value in found.items() if value} == {}
    assert b"JFIF\0\1\1\0\0\1\0\1" in outputs["photo"][:20], "only the planar encoder states no dpi"


@pytest.mark.parametrize("quality", [50, 75, 100])
def test_other_qualities_are_within_the_bound(scenes, modify, quality):
    pictures, files, source = scenes
    output = files_in(modify(source, f"{RESIZE}(quality={quality})"))["photo"]
    assert faults(files["photo"], output, pictures["photo"], fitted((256, 256), (256, 256)), quality) == []


@pytest.mark.parametrize("size", [(256, 256), (101, 135)])
def test_neither_brightness_nor_colour_moves(tmp_path, modify, size):
    """The centre of a soft spot in each plane, to a twentieth of a pixel."""

    def spots(height, width):
        rows, columns = np.ogrid[:height, :width]
        spot = np.exp(-(((rows + 0.5) / height - 0.7) ** 2 + ((columns + 0.5) / width - 0.7) ** 2) / 0.01)
        ycbcr = np.uint8(np.rint(np.stack([90 + 60 * spot, 128 - 50 * spot, 128 + 50 * spot], axis=-1)))
        return Image.frombytes("YCbCr", (width, height), ycbcr.tobytes())

    files = {}
    for height, width in SIZES:
        for subsampling in range(3):
            spots(height, width).save(tmp_path / "spots.jpg", quality=100, subsampling=subsampling)
            files[f"k{height}_{subsampling}"] = (tmp_path / "spots.jpg").read_bytes()
    for key, data in files_in(modify(write(tmp_path, files), f"{RESIZE}(size={size}, quality=100)")).items():
        (tmp_path / "spots.jpg").write_bytes(data)
        with Image.open(tmp_path / "spots.jpg") as image:
            image.draft("YCbCr", None)
            planes = np.abs(np.array(image) - np.array([90, 128, 128]))
        for plane in np.moveaxis(np.maximum(planes - 5, 0), -1, 0):
            centre = [np.average(places + 0.5, weights=plane) for places in np.indices(size)]
            np.testing.assert_allclose(centre, 0.7 * np.array(size), atol=0.05, err_msg=key)


def test_png_sources_and_mods_that_need_rgb_give_the_exact_bytes(scenes, tmp_path, modify):
    pictures, files, source = scenes
    pngs = write(tmp_path, {key: saved(pixels, file_format="png") for key, pixels in pictures.items()})
    assert files_in(modify(pngs, RESIZE)) == files_in(modify(pngs, f"{RESIZE}(exact=True)"))
    flip = "flip_image_channels(keys='*')"
    assert files_in(modify(source, f"{flip},{RESIZE}")) == files_in(
        modify(source, f"{flip},{RESIZE}(exact=True)")
    )
    twice = f"{RESIZE}(size=64, exact=%s),{RESIZE}(exact=%s)"
    assert files_in(modify(source, twice % (False, False))) == files_in(modify(source, twice % (True, True)))
    mirrored = tf.io.encode_jpeg(decoded(files["photo"])[::-1]).numpy()
    assert files_in(modify(source, "flip_images"))["photo"] == mirrored
