"""Every kind of JPEG that a dataset may hold, written by Pillow."""

import io

from PIL import Image


def saved(pixels, mode="RGB", file_format="jpeg", **options):
    file = io.BytesIO()
    Image.fromarray(pixels).convert(mode).save(file, file_format, **{"quality": 95, **options})
    return file.getvalue()


KINDS = {
    "420": lambda pixels: saved(pixels, subsampling="4:2:0"),
    "422": lambda pixels: saved(pixels, subsampling="4:2:2"),
    "444": lambda pixels: saved(pixels, subsampling="4:4:4"),
    "coarse": lambda pixels: saved(pixels, quality=60),
    "fine": lambda pixels: saved(pixels, quality=100, subsampling="4:4:4"),
    "progressive": lambda pixels: saved(pixels, progressive=True),
    "optimised": lambda pixels: saved(pixels, optimize=True),
    "restarts": lambda pixels: saved(pixels, restart_marker_blocks=3),
    "no_jfif": lambda pixels: b"\xff\xd8" + saved(pixels)[20:],
    "padded": lambda pixels: saved(pixels)[:-2] + bytes(20) + b"\xff\xd9",
    "grey": lambda pixels: saved(pixels, "L"),
    "cmyk": lambda pixels: saved(pixels, "CMYK"),
    "rgb_coded": lambda pixels: saved(pixels, keep_rgb=True, subsampling="4:4:4"),
}
NOT_PLANAR = {"cmyk", "rgb_coded"}
