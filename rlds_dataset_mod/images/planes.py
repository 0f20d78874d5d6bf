"""A picture as a JPEG holds it: a plane of luma, and two of chroma that may have half its resolution.

Scaling the planes, rather than RGB, halves the samples, converts no colours and keeps the chroma sharp.
"""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    import av

Size = tuple[int, int]

MIN_SIDE = 8  # Under this, FFmpeg shortens its filter.
# FFmpeg's pixel formats, by whether chroma is halved down and across.
_FORMATS = {
    (True, True): "yuv420p",
    (False, True): "yuv422p",
    (True, False): "yuv440p",
    (False, False): "yuv444p",
}
# FFmpeg's SWS_ flags, since PyAV combines them by name only from version 18.
_AREA, _LANCZOS, _ACCURATE_ROUNDING, _BIT_EXACT = 0x20, 0x200, 0x40000, 0x80000
_NEUTRAL_CHROMA = 128


class Planes:
    """`chroma` is Cb and Cr, or empty for grey.

    Only an even side is ever halved, so that every plane covers exactly the same area.
    """

    def __init__(self, luma: np.ndarray, *chroma: np.ndarray) -> None:
        self.luma, self.chroma = luma, chroma
        height, width = luma.shape
        self.size: Size = (height, width)
        self.format = _FORMATS[chroma[0].shape[0] < height, chroma[0].shape[1] < width] if chroma else "gray"

    def resized(self, size: Size, halves_chroma: bool = True) -> Planes:
        """By antialiased Lanczos3."""
        halves_chroma = halves_chroma and size[0] % 2 == size[1] % 2 == 0
        new_format = _FORMATS[halves_chroma, halves_chroma] if self.chroma else "gray"
        if size == self.size and new_format == self.format:
            return self

        def scale() -> Planes:
            return _of_this_thread.scaler(self.size, self.format, size, new_format)(self)

        if new_format == "yuv420p":
            return _Pending(size, scale, lambda: self.resized(size, halves_chroma=False))
        return scale()

    def flipped(self, axes: tuple[int, ...]) -> Planes:
        return Planes(*(np.flip(plane, axes) for plane in (self.luma, *self.chroma)))

    def window(self, top: int, left: int, height: int, width: int) -> Planes:
        """A crop where the box lies inside the picture; what lies outside is black."""
        box = (top, left, height, width)
        if box == (0, 0, *self.size):
            return self
        down, across = self.format in ("yuv420p", "yuv440p"), self.format in ("yuv420p", "yuv422p")
        if (down and (top % 2 or height % 2)) or (across and (left % 2 or width % 2)):
            return self.resized(self.size, halves_chroma=False).window(*box)
        chroma_box = (top >> down, left >> across, height >> down, width >> across)
        chroma = (window(plane, *chroma_box, fill=_NEUTRAL_CHROMA) for plane in self.chroma)
        return Planes(window(self.luma, *box), *chroma)


class _Pending(Planes):
    """A resize that waits until its samples are read.

    It then halves the chroma, as the encoder needs, unless an edit since has needed the chroma whole.
    """

    def __init__(self, size: Size, halved: Callable[[], Planes], whole: Callable[[], Planes]) -> None:
        self.size, self.format = size, "yuv420p"
        self._halved, self._whole = halved, whole

    def __getattr__(self, name: str) -> np.ndarray | tuple[np.ndarray, ...]:
        """Called for the first use of `luma` or `chroma`."""
        planes = self._halved()
        self.luma, self.chroma = planes.luma, planes.chroma
        return getattr(planes, name)

    def resized(self, size: Size, halves_chroma: bool = True) -> Planes:
        return self if halves_chroma and size == self.size else self._whole().resized(size, halves_chroma)

    def flipped(self, axes: tuple[int, ...]) -> Planes:
        return _Pending(self.size, lambda: self._halved().flipped(axes), lambda: self._whole().flipped(axes))

    def window(self, top: int, left: int, height: int, width: int) -> Planes:
        box = (top, left, height, width)
        if any(side % 2 for side in box):
            return self._whole().window(*box)
        return _Pending(box[2:], lambda: self._halved().window(*box), lambda: self._whole().window(*box))


def window(pixels: np.ndarray, top: int, left: int, height: int, width: int, fill: int = 0) -> np.ndarray:
    """That box of the first two axes, with `fill` where it lies outside them."""
    inside = pixels[max(top, 0) : top + height, max(left, 0) : left + width]
    if inside.shape[:2] == (height, width):
        return inside
    padded = np.full((height, width, *pixels.shape[2:]), fill, pixels.dtype)
    padded[max(-top, 0) :, max(-left, 0) :][: inside.shape[0], : inside.shape[1]] = inside
    return padded


def _scaler(old_size: Size, old_format: str, size: Size, new_format: str) -> Callable[[Planes], Planes]:
    import av
    from av.video.reformatter import VideoReformatter

    # Where chroma is only halved, it is averaged as in libjpeg. Lanczos would ring at the edge of padding.
    kernel = _AREA if (size, new_format) == (old_size, "yuv420p") else _LANCZOS
    flags = kernel | _ACCURATE_ROUNDING | _BIT_EXACT
    options: dict[str, Any] = {"format": av.VideoFormat(new_format), "interpolation": flags}
    if int(av.__version__.partition(".")[0]) >= 17:  # From then on it starts a thread for each core.
        options["threads"] = 1
    frame = av.VideoFrame(old_size[1], old_size[0], old_format)
    inputs = _views(frame)
    reformat = functools.partial(VideoReformatter().reformat, frame, size[1], size[0], **options)

    def scale(planes: Planes) -> Planes:
        for view, plane in zip(inputs, (planes.luma, *planes.chroma), strict=True):
            view[...] = plane
        return Planes(*_views(reformat()))

    return scale


def _views(frame: av.VideoFrame) -> list[np.ndarray]:
    return [
        np.ndarray((plane.height, plane.width), np.uint8, plane, strides=(plane.line_size, 1))  # type: ignore[arg-type]
        for plane in frame.planes
    ]


class _Scalers(threading.local):
    """A scaler costs more to make than to use, and has buffers of its own, so each thread keeps a few."""

    def __init__(self) -> None:
        self.scaler = functools.lru_cache(maxsize=8)(_scaler)


_of_this_thread = _Scalers()
