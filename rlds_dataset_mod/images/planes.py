"""A picture as a JPEG holds it: a plane of luma, and two of chroma that may have half its resolution.

Scaling the planes, rather than RGB, halves the samples, converts no colours and keeps the chroma sharp.
"""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

Size = tuple[int, int]

MIN_SIDE = 8  # Under this, FFmpeg shortens its filter.
# By whether chroma is halved down and across.
_PIXEL_FORMATS = {
    (True, True): "yuv420p",
    (False, True): "yuv422p",
    (True, False): "yuv440p",
    (False, False): "yuv444p",
}
# FFmpeg's SWS_ flags, since PyAV combines them by name only from version 18.
_AREA, _LANCZOS, _ACCURATE_ROUNDING, _BIT_EXACT = 0x20, 0x200, 0x40000, 0x80000
_NEUTRAL_CHROMA = 128


class Planes(NamedTuple):
    """`chroma` is Cb and Cr, or empty for grey.

    Only an even side is ever halved, so that every plane covers exactly the same area.
    """

    luma: np.ndarray
    chroma: tuple[np.ndarray, ...] = ()

    @property
    def size(self) -> Size:
        return self.luma.shape[0], self.luma.shape[1]

    @property
    def shape(self) -> tuple[int, int, int]:
        """That of the picture as pixels."""
        return (*self.size, 1 + len(self.chroma))

    def resized(self, size: Size, halves_chroma: bool = True) -> Planes:
        """By antialiased Lanczos3."""
        halves_chroma = halves_chroma and size[0] % 2 == size[1] % 2 == 0
        source_format = _PIXEL_FORMATS[self._halved()] if self.chroma else "gray"
        target_format = _PIXEL_FORMATS[halves_chroma, halves_chroma] if self.chroma else "gray"
        if (size, target_format) == (self.size, source_format):
            return self
        scale = _scaler(threading.get_ident(), self.size, source_format, size, target_format)
        luma, *chroma = scale((self.luma, *self.chroma))
        return Planes(luma, tuple(chroma))

    def flipped(self, axes: tuple[int, ...]) -> Planes:
        return Planes(np.flip(self.luma, axes), tuple(np.flip(plane, axes) for plane in self.chroma))

    def window(self, top: int, left: int, height: int, width: int) -> Planes:
        """A crop where the box lies inside the picture; what lies outside is black."""
        box = (top, left, height, width)
        if box == (0, 0, *self.size):
            return self
        down, across = self._halved()
        if (down and (top % 2 or height % 2)) or (across and (left % 2 or width % 2)):
            return self.resized(self.size, halves_chroma=False).window(*box)
        chroma_box = (top >> down, left >> across, height >> down, width >> across)
        chroma = tuple(window(plane, *chroma_box, fill=_NEUTRAL_CHROMA) for plane in self.chroma)
        return Planes(window(self.luma, *box), chroma)

    def _halved(self) -> tuple[bool, bool]:
        rows, columns = self.chroma[0].shape if self.chroma else self.size
        return rows < self.size[0], columns < self.size[1]


def window(pixels: np.ndarray, top: int, left: int, height: int, width: int, fill: int = 0) -> np.ndarray:
    """That box of the first two axes, with `fill` where it lies outside them."""
    inside = pixels[max(top, 0) : top + height, max(left, 0) : left + width]
    if inside.shape[:2] == (height, width):
        return inside
    padded = np.full((height, width, *pixels.shape[2:]), fill, pixels.dtype)
    padded[max(-top, 0) :, max(-left, 0) :][: inside.shape[0], : inside.shape[1]] = inside
    return padded


@functools.lru_cache(maxsize=256)
def _scaler(
    thread: int, source_size: Size, source_format: str, size: Size, target_format: str
) -> Callable[[tuple[np.ndarray, ...]], list[np.ndarray]]:
    """Kept, because making the filters costs more than applying them; one a thread, because it has state."""
    import av
    from av.video.reformatter import VideoReformatter

    reformat = VideoReformatter().reformat
    # Where chroma is only halved, it is averaged as in libjpeg. Lanczos would ring at the edge of padding.
    kernel = _AREA if (size, target_format) == (source_size, "yuv420p") else _LANCZOS
    options: dict[str, Any] = {"interpolation": kernel | _ACCURATE_ROUNDING | _BIT_EXACT}
    if int(av.__version__.partition(".")[0]) >= 17:  # From then on it starts a thread for each core.
        options["threads"] = 1

    def scale(planes: tuple[np.ndarray, ...]) -> list[np.ndarray]:
        frame = av.VideoFrame(source_size[1], source_size[0], source_format)
        for view, plane in zip(_views(frame), planes, strict=True):
            view[...] = plane
        return _views(reformat(frame, size[1], size[0], target_format, **options))

    return scale


def _views(frame: Any) -> list[np.ndarray]:
    return [
        np.ndarray((plane.height, plane.width), np.uint8, plane, strides=(plane.line_size, 1))
        for plane in frame.planes
    ]
