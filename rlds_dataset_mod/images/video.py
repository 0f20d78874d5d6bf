"""Frames that are places in a video, and are decoded only when asked for."""

from __future__ import annotations

import enum
import functools
import threading
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import xxhash

from rlds_dataset_mod.errors import DataError, RldsModError
from rlds_dataset_mod.images.decode import ImageHeader
from rlds_dataset_mod.images.keyframes import resets_decoder

if TYPE_CHECKING:
    import av
    from av.video.reformatter import VideoReformatter

# Times are in units of the stream's `time_base`. `time` is when the packet's frame is shown.
PACKET = np.dtype(
    [
        ("offset", "<i8"),
        ("size", "<i4"),
        ("time", "<i8"),
        ("decode_time", "<i8"),
        ("duration", "<i8"),
        ("is_keyframe", "?"),
        ("checksum", "<u8"),
    ]
)
packet_checksum = xxhash.xxh3_64_intdigest

_MAX_DEPTH_CODE = 4095
# Threads ask for frames nearly in order, and H.264 may give this many at once.
_KEPT_FRAMES = 16


class _Start(enum.Enum):
    """The keyframe at which decoding starts."""

    NEAREST = enum.auto()
    FIRST = enum.auto()
    # A strict decoder takes the lack of the frames before an open keyframe for damage.
    FIRST_LENIENT = enum.auto()


class DepthScale(NamedTuple):
    """How a depth video's 12-bit values stand for metres."""

    least: float
    most: float
    shift: float
    is_logarithmic: bool


class VideoStream(NamedTuple):
    """What decoding a file's packets takes, and the pictures that they should give."""

    file: str
    codec: str
    decoder: str
    extradata: bytes
    time_base: Fraction
    pixel_format: str
    shape: tuple[int, ...]  # Height, width and channels.
    dtype: str
    depth_scale: DepthScale | None = None
    # What the container states, for packets that do not. The defaults are FFmpeg's "unspecified".
    colour_matrix: int = 2
    colour_range: int = 0

    def to_json(self) -> dict[str, Any]:
        return self._asdict() | {"extradata": self.extradata.hex(), "time_base": str(self.time_base)}

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> VideoStream:
        return cls(**content)._replace(
            extradata=bytes.fromhex(content["extradata"]),
            time_base=Fraction(content["time_base"]),
            shape=tuple(content["shape"]),
            depth_scale=content["depth_scale"] and DepthScale(*content["depth_scale"]),
        )


class Clip:
    """Consecutive packets of a video, from a keyframe on. `read(offset, size)` gives the bytes of one.

    Frames may be asked for in any order and on any thread. In rising order, each is decoded once.
    """

    def __init__(self, stream: VideoStream, packets: np.ndarray, read: Callable[[int, int], bytes]) -> None:
        self.stream, self.packets, self._read = stream, packets, read
        self._lock = threading.Lock()
        self._decoder: av.VideoCodecContext | None = None
        self._start = _Start.NEAREST  # The last that gave a frame.
        self._fed = range(0)  # The packets that the decoder has had.
        self._recent: deque[av.VideoFrame] = deque(maxlen=_KEPT_FRAMES)

    def data(self, packet: int) -> bytes:
        offset, size, *_, checksum = self.packets[packet].item()
        data = self._read(offset, size)
        if packet_checksum(data) != checksum:
            raise DataError(f"{self.stream.file} has changed at byte {offset:,}")
        return data

    def packet_at(self, time: int) -> int:
        return int((self.packets["time"] == time).argmax())

    def decode(self, time: int) -> av.VideoFrame:
        import av

        with self._lock:
            for start in self._starts(time):
                try:
                    frame = self._recent_frame(time) or self._decode_until(time, start)
                    if frame is not None and not frame.is_corrupt:
                        self._start = start
                        return frame
                    cause = "the frame cannot be decoded"
                except (MemoryError, DataError):
                    self._decoder = None
                    raise
                except av.FFmpegError as error:
                    cause = error.strerror or str(error)
                self._decoder = None
                self._recent.clear()
        seconds = float(time * self.stream.time_base)
        raise DataError(f"{self.stream.file} is corrupt near {seconds:.3f} s ({cause})")

    def _starts(self, time: int) -> Iterator[_Start]:
        """The next is tried only if the last may have failed on sound packets."""
        yield self._start
        if self._start is _Start.NEAREST and self._is_open(self._fed.start):
            yield _Start.FIRST
        if self._start is not _Start.FIRST_LENIENT and self._is_open(self._fed.start):
            yield _Start.FIRST_LENIENT

    def _is_open(self, keyframe: int) -> bool:
        """Whether later packets may refer to frames before it, as H.264's do unless it is an IDR picture."""
        codec, extradata = self.stream.codec, self.stream.extradata
        return codec == "h264" and not resets_decoder(codec, extradata, self.data(keyframe))

    def keyframe_for(self, time: int) -> int:
        # By time, since a frame that is stored after a keyframe but shown before it needs the earlier one.
        keyframes = np.flatnonzero(self.packets["is_keyframe"] & (self.packets["time"] <= time))
        return int(keyframes[-1]) if len(keyframes) else 0

    def _recent_frame(self, time: int) -> av.VideoFrame | None:
        return next((frame for frame in reversed(self._recent) if frame.pts == time), None)

    def _decode_until(self, time: int, start: _Start) -> av.VideoFrame | None:
        import av

        first = self.keyframe_for(time) if start is _Start.NEAREST else 0
        has_passed = bool(self._recent) and (self._recent[-1].pts or 0) > time
        if self._decoder is None or has_passed or not self._fed.start <= first <= self._fed.stop:
            self._recent.clear()
            self._decoder, self._fed = (
                _new_decoder(self.stream, start is not _Start.FIRST_LENIENT),
                range(first, first),
            )
        decoder = self._decoder
        while self._decoder and self._recent_frame(time) is None:
            number, times = self._fed.stop, self.packets["time"]
            if number == len(times):
                self._decoder = None
                self._recent.extend(decoder.decode(None))
                break
            self._fed = range(self._fed.start, number + 1)
            # One that is shown before the first keyframe refers to frames that the decoder has not had.
            if times[number] >= times[self._fed.start]:
                data = self.data(number)
                packet = av.Packet(len(data))  # FFmpeg's own buffer has the padding that decoders read into.
                packet.update(data)
                packet.pts = int(times[number])
                self._recent.extend(decoder.decode(packet))
        return self._recent_frame(time)


@dataclass(slots=True)
class VideoFrame:
    clip: Clip
    time: int

    @property
    def packet(self) -> int:
        return self.clip.packet_at(self.time)

    @property
    def header(self) -> ImageHeader:
        stream = self.clip.stream
        height, width, channels = stream.shape
        return ImageHeader(stream.codec, height, width, channels, np.dtype(stream.dtype).itemsize)

    def fingerprint(self) -> bytes:
        """Equal for two frames that are decoded from the same packets, wherever those lie."""
        return self.clip.packets["checksum"][self.clip.keyframe_for(self.time) : self.packet + 1].tobytes()

    def pixels(self) -> np.ndarray:
        """(height, width, channels). One channel of more than 8 bits holds the stored levels."""
        stream, frame = self.clip.stream, self._decoded()
        if stream.depth_scale:
            codes = _first_plane(_converted(frame, "gray12le"), "<u2")
            return _depths(stream.depth_scale, stream.dtype).take(codes)[..., None]
        if stream.shape[2] == 3:
            return _converted(frame, "rgb24" if stream.dtype == "uint8" else "rgb48le").to_ndarray()
        if stream.dtype == "uint8":
            return _converted(frame, "gray").to_ndarray()[..., None]
        stored = "u1" if stored_bits(frame.format) <= 8 else ">u2" if frame.format.is_big_endian else "<u2"
        return _first_plane(frame, stored).astype(np.uint16)[..., None]

    def _decoded(self) -> av.VideoFrame:
        stream, frame = self.clip.stream, self.clip.decode(self.time)
        height, width, _ = stream.shape
        if (frame.height, frame.width) != (height, width):
            raise DataError(f"a frame is {frame.height}x{frame.width}, where the camera has {height}x{width}")
        if stream.dtype == "uint8" and (bits := stored_bits(frame.format)) > 8:
            raise RldsModError(
                f"{stream.file} has {bits} bits a sample, where the camera's first video has 8. "
                "Convert the two kinds of episode separately, with --splits."
            )
        return frame


def stored_bits(pixel_format: av.VideoFormat) -> int:
    return pixel_format.components[0].bits


def _new_decoder(stream: VideoStream, is_strict: bool) -> av.VideoCodecContext:
    import av

    decoder: Any = av.CodecContext.create(stream.decoder, "r")
    # Otherwise the decoder paints over damage.
    decoder.options = {"err_detect": "crccheck+explode"} if is_strict else {}
    decoder.extradata, decoder.thread_count = stream.extradata or None, 1
    decoder.colorspace, decoder.color_range = stream.colour_matrix, stream.colour_range
    # FFV1's packets do not state their size.
    decoder.height, decoder.width = stream.shape[:2]
    return decoder


def _first_plane(frame: av.VideoFrame, dtype: str) -> np.ndarray:
    plane: Any = frame.planes[0]
    strides = (plane.line_size, np.dtype(dtype).itemsize)
    return np.ndarray((plane.height, plane.width), dtype, plane, strides=strides)


def _converted(frame: av.VideoFrame, pixel_format: str) -> av.VideoFrame:
    import av
    from av.video.reformatter import ColorRange, Colorspace

    if frame.format.name == pixel_format:
        return frame
    # From version 17 it starts a thread for each core.
    options: dict[str, Any] = {"threads": 1} if int(av.__version__.partition(".")[0]) >= 17 else {}
    # PyAV 15 heeds a frame's range only if it is passed, and its matrix only if the output's differs.
    # RGB has no matrix, so one is named that no video uses.
    return _converter(threading.get_ident(), frame.format.name, frame.height, pixel_format).reformat(
        frame,
        format=pixel_format,
        src_color_range=frame.color_range,
        dst_color_range=ColorRange.JPEG,
        dst_colorspace=Colorspace.FCC,
        **options,
    )


@functools.lru_cache(maxsize=64)
def _converter(*thread_and_formats: object) -> VideoReformatter:
    """One costs more to set up than to use, and cannot be shared by threads."""
    from av.video.reformatter import VideoReformatter

    return VideoReformatter()


@functools.cache
def _depths(scale: DepthScale, dtype: str) -> np.ndarray:
    """The depth for each value: whole millimetres for an integer type, and otherwise metres."""
    spaced = np.geomspace if scale.is_logarithmic else np.linspace
    metres = spaced(scale.least + scale.shift, scale.most + scale.shift, _MAX_DEPTH_CODE + 1) - scale.shift
    return (metres if dtype == "float32" else np.rint(metres * 1000).clip(0, 65535)).astype(dtype)
