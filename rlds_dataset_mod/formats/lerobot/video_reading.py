"""Finds an episode's frames in a video without decoding any."""

from __future__ import annotations

import math
from fractions import Fraction
from functools import cached_property
from typing import NamedTuple

import av
import numpy as np

from rlds_dataset_mod.console import warn
from rlds_dataset_mod.errors import DataError, RldsModError
from rlds_dataset_mod.formats.lerobot.layout import DeclaredFeature
from rlds_dataset_mod.formats.lerobot.stored_file import OpenFile, StoredFile
from rlds_dataset_mod.images.keyframes import is_whole_picture
from rlds_dataset_mod.images.video import PACKET, Clip, DepthScale, VideoStream, packet_checksum, stored_bits

# Times in the tables are rounded, and some writers let them drift, so the nearest frame is the one meant.
_TOLERANCE_IN_FRAMES = 0.45


class VideoForm(NamedTuple):
    height: int
    width: int
    bits: int
    is_grey: bool


class VideoRange(NamedTuple):
    """The seconds of a file that belong to one episode."""

    file: StoredFile
    start: float
    end: float


class Packets(NamedTuple):
    rows: np.ndarray
    data: dict[int, bytes]  # By offset.


class CameraClip(Clip):
    """One camera in one episode, with its packets in memory. `times` has that of each step's frame."""

    def __init__(
        self,
        stream: VideoStream,
        packets: Packets,
        times: list[int],
        file: StoredFile,
        camera: str,
        episode_index: int,
    ) -> None:
        super().__init__(stream, packets.rows, lambda offset, size: packets.data[offset])
        self.times, self.file, self.camera, self.episode_index = times, file, camera, episode_index
        self.contents = list(packets.data.values())


class VideoFile:
    def __init__(self, file: StoredFile, reads_ahead: bool = False) -> None:
        self._stored, self._file = file, OpenFile(file, reads_ahead)
        self._container: av.container.InputContainer | None = None

    def close(self) -> None:
        if self._container is not None:
            self._container.close()
        self._file.close()

    @cached_property
    def stream(self) -> av.VideoStream:
        with self._file.parsing():
            # The format is named, since FFmpeg would follow a playlist to other files and hosts.
            self._container = self._container or av.open(self._file, "r", "mp4", metadata_errors="ignore")
            if not self._container.streams.video:
                raise DataError("it holds no video")
        stream = self._container.streams.video[0]
        if stream.codec_context is None:
            raise RldsModError(f"{self._file.location}: this build of PyAV has no decoder for its codec.")
        return stream

    def form(self) -> VideoForm | None:
        context = self.stream.codec_context
        if not (pixels := context.format):
            return None
        return VideoForm(context.height, context.width, stored_bits(pixels), len(pixels.components) < 3)

    def clip(
        self,
        camera: DeclaredFeature,
        depth_scale: DepthScale | None,
        episode_index: int,
        seconds: VideoRange,
        timestamps: np.ndarray,
        fps: float,
        match: str | None,
    ) -> CameraClip:
        """A frame for each of an episode's `timestamps`. `match` is the flag --match_frames."""
        stream = self.stream
        tolerance = _TOLERANCE_IN_FRAMES / max(fps, float(stream.average_rate or 0))
        with self._file.parsing():
            packets, times = self._matched(camera.key, seconds, timestamps, tolerance, match)
        context = stream.codec_context
        described = VideoStream(
            file=str(self._file.location),
            codec=context.codec.canonical_name,
            decoder=context.name,
            extradata=context.extradata or b"",
            time_base=self._time_base,
            pixel_format=context.pix_fmt or "",
            shape=camera.shape,
            dtype=camera.leaf.dtype.name,
            depth_scale=depth_scale,
            colour_matrix=int(context.colorspace),
            colour_range=int(context.color_range),
        )
        return CameraClip(described, packets, times.tolist(), self._stored, camera.key, episode_index)

    @cached_property
    def _time_base(self) -> Fraction:
        unit = self.stream.time_base
        assert unit is not None
        return Fraction(unit.numerator, unit.denominator)

    def _matched(
        self, camera: str, seconds: VideoRange, timestamps: np.ndarray, tolerance: float, match: str | None
    ) -> tuple[Packets, np.ndarray]:
        unit, rows = float(self._time_base), len(timestamps)
        start, end, wanted = seconds.start - tolerance, seconds.end - tolerance, seconds.start + timestamps

        def in_episode(packets: Packets) -> np.ndarray:
            times = np.sort(packets.rows["time"])
            return times[(start <= times * unit) & (times * unit < end)]

        is_found = np.abs(timestamps) < 1e9
        if match != "position" and is_found.all():
            packets = self._packets(wanted[0] + tolerance, max(end, wanted[-1] + tolerance))
            times = np.sort(packets.rows["time"])
            shown = np.append(times * unit, math.inf)
            nearest = np.searchsorted(shown, wanted - tolerance)
            is_found = (np.abs(shown[nearest] - wanted) <= tolerance) & (wanted < end)
            is_found[1:] &= np.diff(nearest) > 0
            if is_found.all():
                _warn_of_spare_frames(camera, len(in_episode(packets)), rows)
                return packets, times[nearest]
        packets = self._packets(seconds.start + tolerance, end)
        times = in_episode(packets)
        if match is None and len(times) == rows:
            warn(
                f"some timestamps do not fall on the frames of {camera}. There is one frame for each row, so "
                "they are matched by position; --match_frames=time refuses such episodes."
            )
        elif match != "position" or len(times) < rows:
            step = len(times) if match == "position" else int(is_found.argmin())
            cure = "; --match_frames=position takes the frames in their order" * (len(times) >= rows)
            raise DataError(
                f"it has no frame for step {step}, at {wanted[step]:.3f} s "
                f"(it holds {len(times)} frames of this episode, and the table has {rows} rows{cure})"
            )
        _warn_of_spare_frames(camera, len(times), rows)
        return packets, times[:rows]

    def _packets(self, first: float, last: float) -> Packets:
        """From a keyframe at or before second `first`, until all frames before `last` are there."""
        stream, container, unit, target = self.stream, self._container, float(self._time_base), first
        assert container is not None
        codec, extradata = stream.codec_context.codec.canonical_name, stream.codec_context.extradata or b""
        while True:
            container.seek(max(round(target / unit), 0), stream=stream)
            rows: list[tuple[int, ...]] = []
            contents, is_empty = {}, True
            for packet in container.demux(stream):
                time, decode_time, offset = packet.pts, packet.dts or 0, packet.pos
                if time is None or offset is None or packet.is_corrupt or decode_time * unit >= last:
                    break
                data, is_empty = bytes(packet), False
                is_keyframe = packet.is_keyframe and is_whole_picture(codec, extradata, data)
                if rows or is_keyframe or target <= 0:
                    contents[offset], timing = data, (time, decode_time, packet.duration or 0)
                    rows.append((offset, len(data), *timing, is_keyframe, packet_checksum(data)))
            # Seeking goes by decoding times, which run ahead where frames are stored out of order.
            if is_empty or (rows and rows[0][2] * unit <= first) or target <= 0:
                return Packets(np.array(rows, PACKET), contents)
            target -= max(first - target, 1)


def _warn_of_spare_frames(camera: str, frames: int, rows: int) -> None:
    if frames > rows:
        warn(f"videos of {camera} hold frames that no row of the tables refers to; those are left out.")
