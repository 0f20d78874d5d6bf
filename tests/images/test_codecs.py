import io
import struct
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from rlds_dataset_mod import DataError
from rlds_dataset_mod.images import resample as resampling
from rlds_dataset_mod.images.decode import decode_image, read_header
from rlds_dataset_mod.images.encode import encode_jpeg, encode_png
from rlds_dataset_mod.images.plain_png import plain_png_pixels
from tests.support import F, photo, psnr, read_episodes, write_dataset

pytestmark = pytest.mark.compat
U8, U16 = np.dtype(np.uint8), np.dtype(np.uint16)


def noise(channels, dtype, size=(21, 34)):
    return np.random.default_rng(channels).integers(np.iinfo(dtype).max, size=(*size, channels), dtype=dtype)


def saved(image, file_format, **options):
    buffer = io.BytesIO()
    image.save(buffer, file_format, **options)
    return buffer.getvalue()


@pytest.mark.parametrize("dtype", [U8, U16])
@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_png_round_trips_through_tensorflow(channels, dtype):
    ramp = np.add.outer(np.arange(40) ** 2, np.arange(50) * 3)[..., None].repeat(channels, 2).astype(dtype)
    natural = photo(40, 50, channels=channels).astype(dtype)
    for pixels in (noise(channels, dtype), noise(channels, dtype, (1, 1)), ramp, natural, natural[::-1, ::2]):
        np.testing.assert_array_equal(tf.io.decode_png(encode_png(pixels), dtype=dtype), pixels)
        np.testing.assert_array_equal(decode_image(tf.io.encode_png(pixels).numpy(), channels, dtype), pixels)


@pytest.mark.parametrize("dtype", [U8, U16])
@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_the_png_decoder_for_threads_gives_what_tensorflow_stored(channels, dtype):
    pictures = [
        photo(301, 403, seed, channels) * dtype.type(257 if dtype == U16 else 1)
        ^ noise(1, dtype, (301, 403)) % 16
        for seed in range(2)
    ]
    decoded = [plain_png_pixels(tf.io.encode_png(p).numpy(), p.shape, 8 * dtype.itemsize) for p in pictures]
    for result, pixels in zip(decoded, pictures, strict=True):
        np.testing.assert_array_equal(result, pixels, strict=True)
        assert result.flags.writeable and result.flags.c_contiguous


@pytest.mark.parametrize(("stored", "wanted"), [(1, 3), (4, 3), (3, 4), (3, 1), (2, 3), (2, 1)])
def test_channels_are_converted_as_tensorflow_does(stored, wanted):
    data = tf.io.encode_png(noise(stored, U8)).numpy()
    np.testing.assert_array_equal(decode_image(data, wanted, U8), tf.io.decode_image(data, wanted))


def test_unusual_files_decode_as_in_tensorflow():
    picture = Image.fromarray(photo(33, 47))
    files = [
        saved(picture.convert("P"), "png"),
        saved(picture.convert("1"), "png"),
        saved(picture, "png", transparency=(1, 2, 3)),
        saved(picture, "bmp"),
        saved(picture, "jpeg", progressive=True),
        saved(picture, "jpeg", subsampling=0),
        saved(picture.convert("L"), "jpeg"),
        saved(picture, "jpeg")[:-2] + b"\0" * 20 + b"\xff\xd9",
    ]
    for data in files:
        np.testing.assert_array_equal(decode_image(data, 3, U8), tf.io.decode_image(data, 3))
    grey = saved(picture.convert("L"), "png")
    np.testing.assert_array_equal(decode_image(grey, 1, U16), tf.io.decode_image(grey, 1, tf.uint16))


@pytest.mark.parametrize("channels", [1, 3])
def test_jpeg_bytes_are_tensorflows(channels):
    pixels = photo(61, 83, channels=channels)
    for view, quality in ((pixels, 95), (pixels[::-1, :40], 95), (pixels[:1, :1], 100), (pixels, 3)):
        expected = tf.io.encode_jpeg(view, quality=quality).numpy()
        with ThreadPoolExecutor(1) as other_thread:
            assert (
                encode_jpeg(view, quality)
                == expected
                == other_thread.submit(encode_jpeg, view, quality).result()
            )


@pytest.mark.parametrize("encode", [tf.io.encode_png, tf.io.encode_jpeg])
def test_every_truncation_is_refused(encode):
    data = encode(photo(24, 24)).numpy()
    for length in range(0, len(data) - 12, 7):
        with pytest.raises(DataError):
            decode_image(data[:length], 3, U8)


def test_a_jpegs_size_is_its_own_wherever_its_header_ends():
    """Headers are remembered by their first bytes, which may be all comment, or end inside the size."""
    for comment_bytes in (0, 1, 450, 455, 456, 457, 458, 459, 460, 700):
        for size in ((8, 300), (8, 301), (9, 300), (264, 300)):
            data = saved(Image.fromarray(photo(*size)), "jpeg", comment=bytes(comment_bytes))
            assert read_header(data)[:3] == ("jpeg", *size)


def sampled(*factors):
    """45x46, with these (across, down) sampling factors: a grey JPEG's blocks, dealt out to three planes."""
    across, down = np.max(factors, axis=0)
    blocks = -(-46 // (8 * across)) * -(-45 // (8 * down)) * np.prod(factors, axis=1).sum()
    pixels = np.random.default_rng(0).integers(-40, 40, (8, blocks, 8))
    pixels = (pixels - pixels.mean(axis=(0, 2), keepdims=True) + 128).round().astype(np.uint8)
    grey = saved(Image.fromarray(pixels.reshape(8, -1)), "jpeg")
    frame, scan = grey.index(b"\xff\xc0"), grey.index(b"\xff\xda")
    planes = b"".join(bytes([number, x << 4 | y, 0]) for number, (x, y) in enumerate(factors, 1))
    new_frame = b"\xff\xc0" + struct.pack(">HBHHB", 17, 8, 45, 46, 3) + planes
    new_scan = b"\xff\xda\0\x0c\3\1\0\2\0\3\0\0\x3f\0"
    return grey[:frame] + new_frame + grey[frame + 13 : scan] + new_scan + grey[scan + 10 :]


@pytest.mark.parametrize("luma", [(1, 4), (4, 1), (4, 2), (2, 4), (3, 1), (3, 2)])
def test_a_rare_chroma_sampling_gives_tensorflows_pixels(luma):
    data = sampled(luma, (1, 1), (1, 1))
    assert read_header(data)[:4] == ("jpeg", 45, 46, 3)
    for sound in (data, data[:-2] + bytes(20) + data[-2:]):
        for channels in (1, 3):
            np.testing.assert_array_equal(
                decode_image(sound, channels, U8), tf.io.decode_image(data, channels)
            )
    for damaged in (data[:-200], data[:-200] + data[-2:], data[:200]):
        with pytest.raises(DataError, match="corrupt"):
            decode_image(damaged, 3, U8)


def test_chroma_planes_of_different_sizes_are_close_to_tensorflows():
    data = sampled((2, 2), (2, 1), (1, 1))
    np.testing.assert_allclose(decode_image(data, 3, U8).astype(int), tf.io.decode_image(data, 3), atol=4)


def test_a_rare_chroma_sampling_is_resized(tmp_path, modify):
    frames = [{"image": sampled(luma, (1, 1), (1, 1))} for luma in ((1, 4), (4, 2))]
    source = write_dataset(tmp_path, {"image": F.Image(shape=(45, 46, 3))}, {"train": frames})
    results = read_episodes(modify(source, "resize_and_jpeg_encode(size=96, keys='image')"))
    for result, before in zip(results, read_episodes(source), strict=True):
        resized = tf.saturate_cast(tf.round(tf.image.resize(before["image"], (96, 96), "lanczos3")), tf.uint8)
        tensorflows = tf.io.decode_jpeg(tf.io.encode_jpeg(resized)).numpy()
        assert psnr(result["image"], resized.numpy()) > psnr(tensorflows, resized.numpy()) - 0.3


def test_a_header_that_claims_gigabytes_is_refused():
    png = encode_png(photo(8, 8))
    chunk = b"IHDR" + struct.pack(">II", 60000, 60000) + png[24:29]
    jpeg = encode_jpeg(photo(8, 8))
    size_at = jpeg.index(b"\xff\xc0") + 5
    for data in (
        png[:12] + chunk + struct.pack(">I", zlib.crc32(chunk)) + png[33:],
        jpeg[:size_at] + struct.pack(">HH", 60000, 60000) + jpeg[size_at + 4 :],
    ):
        with pytest.raises(DataError, match=r"60000x60000.*512 MiB"):
            decode_image(data, 3, U8)


@pytest.mark.parametrize("uses_pillow", [False, True])
@pytest.mark.parametrize("size", [(64, 64), (200, 260)])
def test_resampling_matches_tensorflow(size, uses_pillow, monkeypatch):
    if uses_pillow:
        monkeypatch.setattr(resampling, "HAS_SIMD", False)
    for channels in (1, 3, 4, 6):
        pixels = photo(120, 160, channels=channels)
        expected = np.clip(np.round(tf.image.resize(pixels, size, "lanczos3", antialias=True)), 0, 255)
        assert psnr(resampling.resample(pixels, size, "lanczos3"), expected) > 50
    depth = photo(120, 160, channels=1).astype(np.float32) / 7
    expected = tf.image.resize(depth, size, "bilinear", antialias=True)
    np.testing.assert_allclose(resampling.resample(depth, size, "bilinear"), expected, atol=1e-3)
    np.testing.assert_array_equal(
        resampling.resample(depth, (60, 32), "nearest"), tf.image.resize(depth, (60, 32), "nearest")
    )


@pytest.mark.parametrize("dtype", [np.uint16, np.int16, np.int32, np.int64])
def test_constant_integer_depth_stays_constant(dtype):
    for value in (1000, min(np.iinfo(dtype).max, 2**24)):
        resized = resampling.resample(np.full((90, 70, 1), value, dtype), (256, 256), "bilinear")
        assert resized.dtype == dtype
        assert np.unique(resized).tolist() == [value]
