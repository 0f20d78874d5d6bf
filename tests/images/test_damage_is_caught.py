"""The quick routes through the decoders refuse whatever the plain ones refuse, and blame nothing else."""

import resource
import struct
import subprocess
import sys
import zlib

import numpy as np
import pytest
import simplejpeg

from rlds_dataset_mod import DataError
from rlds_dataset_mod.images import decode
from rlds_dataset_mod.images.decode import decode_image, decode_planes, read_header
from rlds_dataset_mod.images.plain_png import plain_png_pixels
from tests.images.jpeg_kinds import KINDS, NOT_PLANAR, saved
from tests.support import F, photo, write_dataset

pytestmark = pytest.mark.compat
U8 = np.dtype(np.uint8)


def corruptions(data, count, seed):
    random = np.random.default_rng(seed)
    for number in range(count):
        # A third of them hit the headers, and a third the end.
        at = int(
            random.integers(
                *[(0, len(data)), (0, min(700, len(data))), (len(data) - 40, len(data))][number % 3]
            )
        )
        length = int(random.integers(1, 30))
        yield [
            data[:at],
            data[:at] + data[-2:],
            data[:at] + bytes([data[at] ^ 1 << int(random.integers(8))]) + data[at + 1 :],
            data[:at] + data[at + length :],
            data[:at] + random.bytes(length) + data[at:],
            data[:at] + bytes(length) + data[at + length :],
            data[:at] + b"\xff" + random.bytes(1) + data[at + 2 :],
        ][number % 7]


def pixels_or_none(data, channels=3):
    try:
        return decode_image(data, channels, U8)
    except DataError:
        return None


@pytest.mark.parametrize("kind", sorted(KINDS.keys() - NOT_PLANAR))
def test_no_jpeg_that_is_refused_gives_planes(kind):
    refused = accepted = 0
    for data in corruptions(KINDS[kind](photo(40, 56)), 840, zlib.crc32(kind.encode())):
        try:
            header = read_header(data)
        except DataError:
            continue
        if header.height * header.width < 1 << 20:
            planes, pixels = decode_planes(data, header), pixels_or_none(data, header.channels)
            assert planes is None or pixels is not None
            refused += pixels is None
            accepted += planes is not None
    assert min(refused, accepted) > 30


def test_a_truncated_frame_stops_a_resize_and_is_named(tmp_path, modify):
    data = saved(photo(80, 80))
    source = write_dataset(tmp_path, {"image": F.Image(shape=(80, 80, 3))}, {"train": [{"image": data[:-9]}]})
    with pytest.raises(DataError, match="key image: the JPEG image is corrupt or truncated"):
        modify(source, "resize_and_jpeg_encode")


def with_sound_crcs(data):
    """As a faulty writer would leave it."""
    chunks, position = [data[:8]], 8
    while position + 12 <= len(data):
        end = position + 8 + struct.unpack_from(">I", data, position)[0]
        chunks += (data[position:end], struct.pack(">I", zlib.crc32(data[position + 4 : end])))
        position = end + 4
    return b"".join(chunks)


def test_chunks_beside_the_pixels_change_no_verdict_on_a_thread(monkeypatch):
    pixels = photo(200, 260)
    plain = saved(pixels, file_format="png")
    between = 33 + 12 + struct.unpack_from(">I", plain, 33)[0]
    assert plain[between + 4 : between + 8] == b"IDAT"

    def with_chunk(kind, content, at):
        return with_sound_crcs(
            plain[:at] + struct.pack(">I", len(content)) + kind + content + bytes(4) + plain[at:]
        )

    usual = {
        b"tEXt": b"Software\0x",
        b"pHYs": bytes(9),
        b"gAMA": b"\0\0\xb1\x8f",
        b"tIME": bytes(7),
        b"prVt": b"",
    }
    for kind, content in usual.items():
        for at in (33, len(plain) - 12):
            np.testing.assert_array_equal(
                plain_png_pixels(with_chunk(kind, content, at), pixels.shape, 8), pixels
            )
    kinds = [*usual, *b"zTXt iTXt iCCP sRGB cHRM sBIT bKGD cICP mDCV cLLI eXIf tRNS acTL PLTE IHDR".split()]
    files = [
        with_chunk(kind, content, at)
        for kind in kinds
        for content in (b"", b"\xff" * 6, b"a\0\1\7\xff\0\0\xff", b"\1\1\1\0")
        for at in (33, between, len(plain) - 12)
    ]
    expected = list(map(pixels_or_none, files))
    monkeypatch.setattr(decode, "is_on_helper_thread", lambda: True)
    assert [n for n, data in enumerate(files) if not np.array_equal(pixels_or_none(data), expected[n])] == []


def test_decoding_a_png_on_a_thread_changes_no_verdict_and_no_pixel(monkeypatch):
    pixels = photo(200, 260)
    sound = saved(pixels, file_format="png")
    assert plain_png_pixels(sound, pixels.shape, 8) is not None
    monkeypatch.setattr(decode, "is_on_helper_thread", lambda: True)
    np.testing.assert_array_equal(decode_image(sound, 3, U8), pixels)
    damaged = list(corruptions(sound, 168, 0))
    scanlines = b"".join(b"\0" + row.tobytes() for row in pixels)
    damaged += (
        sound[:33] + struct.pack(">I", len(stream)) + b"IDAT" + stream + bytes(4) + sound[-12:]
        for stream in map(zlib.compress, (b"\5" + scanlines[1:], scanlines[:-1], scanlines + bytes(781)))
    )
    damaged += map(with_sound_crcs, damaged[:])
    quick = list(map(pixels_or_none, damaged))
    monkeypatch.undo()
    for data, result in zip(damaged, quick, strict=True):
        np.testing.assert_array_equal(result, pixels_or_none(data))
    assert sum(result is None for result in quick) > 200


@pytest.mark.parametrize(
    "error",
    [MemoryError(), ValueError("Insufficient memory (case 4)"), ValueError("Memory allocation failure")],
)
def test_lack_of_memory_is_not_damage(monkeypatch, error):
    def fail(*_, **__):
        raise error

    data = saved(photo(16, 16))
    monkeypatch.setattr(simplejpeg, "decode_jpeg", fail)
    with pytest.raises(MemoryError):
        decode_image(data, 3, U8)


def test_a_library_that_does_not_load_is_not_damage(monkeypatch):
    data = saved(photo(16, 16), file_format="png")
    monkeypatch.setitem(sys.modules, "kornia_rs", None)
    with pytest.raises(ImportError):
        decode_image(data, 3, U8)


UNDER_A_LIMIT = """
import resource, sys, numpy as np, kornia_rs, PIL.Image
from rlds_dataset_mod.images.decode import decode_image, decode_planes, read_header
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
for file in sys.argv[1:]:
    data = open(file, "rb").read()
    for spare in (4, 30, 46):
        resource.setrlimit(resource.RLIMIT_AS, (used + (spare << 20), -1))
        try:
            decode_planes(data, read_header(data)) or decode_image(data, 3, np.dtype("u1"))
            print("decoded")
        except MemoryError:
            print("no memory")
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_large_sound_picture_under_a_real_limit_is_not_damage(tmp_path):
    if resource.getrlimit(resource.RLIMIT_AS)[1] != -1:
        pytest.skip("the address space is limited already")
    pixels = np.full((3000, 4000, 3), 99, np.uint8)
    files = {"a.jpg": KINDS["420"](pixels), "b.jpg": KINDS["progressive"](pixels)}
    files["c.png"] = saved(pixels, file_format="png", compress_level=1)
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    command = [sys.executable, "-c", UNDER_A_LIMIT, *(tmp_path / name for name in files)]
    run = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert run.returncode == 0, run.stderr
    # With 46 MB to spare the pixels fit, and the progressive decoder's own buffers do not.
    assert run.stdout.splitlines()[:7] == ["no memory"] * 2 + ["decoded"] + ["no memory"] * 4
