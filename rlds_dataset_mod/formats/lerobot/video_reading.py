"""Finds an episode's frames in a video without decoding any, and decodes them when they are needed."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import av
import numpy as np
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter

from rlds_dataset_mod.console import warn
from rlds_dataset_mod.episodes.leaf import Json
from rlds_dataset_mod.errors import DataError, RldsModError
from rlds_dataset_mod.formats.lerobot.stored_file import OpenFile, StoredFile

# Times in the tables are rounded, and some writers let them drift, so the nearest frame is the one meant.
_TOLERANCE_IN_FRAMES = 0.45
_MAX_DEPTH_CODE = 4095


class DepthScale(NamedTuple):
    """How a depth video's 12-bit values stand for metres."""

    least: float
    most: float
    shift: float
    is_logarithmic: bool

    @classmethod
    def from_info(cls, info: Json) -> DepthScale:
        """With lerobot's defaults for what a feature's `info` leaves out."""
        numbers = {"video.depth_min": 0.01, "video.depth_max": 10, "video.shift": 3.5}
        least, most, shift = (float(info.get(key, default)) for key, default in numbers.items())
        return cls(least, most, shift, bool(info.get("video.use_log", True)))

    def table(self, dtype: np.dtype) -> np.ndarray:
        """The depth for each value: whole millimetres for an integer type, and otherwise metres."""
        spaced = np.geomspace if self.is_logarithmic else np.linspace
        metres = spaced(self.least + self.shift, self.most + self.shift, _MAX_DEPTH_CODE + 1) - self.shift
        return (metres if dtype.kind == "f" else np.rint(metres * 1000).clip(0, 65535)).astype(dtype)


@dataclass(frozen=True)
class Clip:
    """The packets that an episode's frames need, from the keyframe before the first."""

    file: str
    decoder: str
    extradata: bytes | None
    packets: list[tuple[bytes, int]]  # Each with its presentation time.
    wanted: list[int]  # The presentation time of each step's frame, rising.

    def frames(self, pixel_format: str) -> Iterator[np.ndarray]:
        decoder: Any = av.CodecContext.create(self.decoder, "r")
        # Otherwise the decoder paints over damage.
        decoder.options = {"err_detect": "crccheck+explode"}
        decoder.extradata, decoder.thread_count = self.extradata, 1
        converter, step = VideoReformatter(), 0
        try:
            for packet in self._packets():
                for frame in decoder.decode(packet):
                    if step < len(self.wanted) and frame.pts == self.wanted[step] and not frame.is_corrupt:
                        yield _pixels(_converted(frame, pixel_format, converter))
                        step += 1
        except MemoryError:
            raise
        except av.FFmpegError as error:
            raise DataError(f"{self.file} is corrupt near step {step} ({error.strerror})") from None
        if step < len(self.wanted):
            raise DataError(f"{self.file} is corrupt: the frame of step {step} cannot be decoded")

    def _packets(self) -> Iterator[av.Packet | None]:
        for data, time in self.packets:
            packet = av.Packet(len(data))  # FFmpeg's own buffer has the padding that decoders read into.
            packet.update(data)
            packet.pts = time
            yield packet
        yield None


def _converted(frame: av.VideoFrame, pixel_format: str, converter: VideoReformatter) -> av.VideoFrame:
    if frame.format.name == pixel_format:
        return frame
    # PyAV 15 heeds a frame's range only if it is passed, and its matrix only if the output's differs.
    # RGB has no matrix, so one is named that no video uses.
    return converter.reformat(
        frame,
        format=pixel_format,
        src_color_range=frame.color_range,
        dst_color_range=ColorRange.JPEG,
        dst_colorspace=Colorspace.FCC,
    )


def _pixels(frame: av.VideoFrame) -> np.ndarray:
    if frame.format.name != "gray12le":
        return frame.to_ndarray()
    # PyAV 14 makes no array of this format.
    return np.frombuffer(bytes(frame.planes[0]), "<u2").reshape(frame.height, -1)[:, : frame.width]


class VideoFile:
    def __init__(self, file: StoredFile, fps: float) -> None:
        self._file, self._fps = OpenFile(file, reads_ahead=True), fps
        self._container: Any = None

    def close(self) -> None:
        if self._container is not None:
            self._container.close()
        self._file.close()

    def clip(self, camera: str, times: np.ndarray, start: float, end: float) -> Clip:
        """The frames at `times`, of an episode that lasts from second `start` to `end` of the file."""
        with self._file.parsing():
            # The format is named, since FFmpeg would follow a playlist to other files and hosts.
            self._container = self._container or av.open(self._file, format="mp4", metadata_errors="ignore")
            if not self._container.streams.video:
                raise DataError("it holds no video")
            stream = self._container.streams.video[0]
            if stream.codec_context is None:
                raise RldsModError(f"{self._file.location}: this build of PyAV has no decoder for its codec.")
            tolerance = _TOLERANCE_IN_FRAMES / max(self._fps, float(stream.average_rate or 0))
            packets = self._packets(
                stream, times[0] + tolerance, max(end, times[-1] + 2 * tolerance) - tolerance
            )
            stamps = np.sort([time for _, time in packets] or [0])
            seconds = stamps * float(stream.time_base) if packets else np.array([math.inf])
            nearest = np.minimum(np.searchsorted(seconds, times - tolerance), len(seconds) - 1)
            present = int(((start - tolerance <= seconds) & (seconds < end - tolerance)).sum())
            is_found = (np.abs(seconds[nearest] - times) <= tolerance) & (times < end - tolerance)
            is_found[1:] &= np.diff(nearest) > 0
            if not is_found.all():
                step = int(is_found.argmin())
                raise DataError(
                    f"it has no frame for step {step}, at {times[step]:.3f} s "
                    f"(it holds {present} frames of this episode, and the table has {len(times)} rows)"
                )
        if present > len(times):
            warn(f"videos of {camera} hold frames that no row of the tables refers to; those are left out.")
        context = stream.codec_context
        return Clip(
            str(self._file.location), context.name, context.extradata, packets, stamps[nearest].tolist()
        )

    def _packets(self, stream: Any, first: float, last: float) -> list[tuple[bytes, int]]:
        """From a keyframe at or before second `first`, until all frames before `last` are there."""
        unit, target = float(stream.time_base), first
        while True:
            self._container.seek(max(round(target / unit), 0), stream=stream)
            packets: list[tuple[bytes, int]] = []
            for packet in self._container.demux(stream):
                if packet.pts is None or packet.is_corrupt or packet.dts * unit >= last:
                    break
                packets.append((bytes(packet), packet.pts))
            # Seeking goes by decoding times, which run ahead where frames are stored out of order.
            if not packets or packets[0][1] * unit <= first or target <= 0:
                return packets
            target -= max(first - target, 1)
