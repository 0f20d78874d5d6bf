"""Encodes an episode's frames as an MP4 file, and joins such files without encoding them again."""

from __future__ import annotations

import io
import os
import shutil
import tempfile
from collections.abc import Iterable
from contextlib import ExitStack
from fractions import Fraction
from typing import Any

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from rlds_dataset_mod.episodes.leaf import Json
from rlds_dataset_mod.errors import RldsModError
from rlds_dataset_mod.formats.lerobot.layout import DeclaredFeature
from rlds_dataset_mod.formats.sink import PartFiles

MAX_FILE_MEGABYTES = 200
# lerobot 0.6.1 compares times in float32, which fails for some frames past 1,024 seconds.
MAX_FILE_SECONDS = 1000
# Trainers read single frames at random, so every other frame is a keyframe, as in lerobot's own files.
_KEYFRAME_INTERVAL = 2
# A little better and larger than lerobot's AV1. A constant quantiser follows that more evenly than CRF does,
# and `stitchable` gives every episode the same headers, so that they can be joined.
_X264 = "qp=27:ipratio=1.78:chroma-qp-offset=-5:trellis=1:bframes=0:stitchable=1"
# Each encoder has one thread: the workers fill the cores, and the bytes do not depend on the machine.
_ENCODERS = {
    "h264": ("libx264", {"preset": "superfast", "tune": "psnr", "x264-params": _X264}),
    "av1": ("libsvtav1", {"preset": "12", "crf": "30", "svtav1-params": "lp=1"}),
}


def pixel_format(codec: str, feature: DeclaredFeature) -> str:
    has_odd_side = feature.shape[0] % 2 or feature.shape[1] % 2
    return "yuv444p" if codec == "h264" and has_odd_side else "yuv420p"


def encode_video(frames: Iterable[np.ndarray], feature: DeclaredFeature, codec: str, rate: Fraction) -> bytes:
    encoder, options = _ENCODERS[codec]
    os.environ.setdefault("SVT_LOG", "1")  # Or SVT-AV1 prints its settings for every episode.
    file, converter = io.BytesIO(), VideoReformatter()
    try:
        with av.open(file, "w", format="mp4") as container:
            stream: Any = container.add_stream(encoder, rate, options=dict(options))
            stream.height, stream.width = feature.shape[:2]
            stream.pix_fmt = pixel_format(codec, feature)
            stream.codec_context.gop_size, stream.codec_context.thread_count = _KEYFRAME_INTERVAL, 1
            for number, pixels in enumerate(frames):
                frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24")
                frame = converter.reformat(frame, format=stream.pix_fmt, interpolation="AREA")
                frame.pts, frame.time_base = number, 1 / rate
                _mux(container, stream.encode(frame))
            _mux(container, stream.encode(None))
    except MemoryError:
        raise
    except (av.FFmpegError, av.codec.codec.UnknownCodecError) as error:
        raise RldsModError(
            f"PyAV's {encoder} cannot encode {feature.leaf.key}, of {feature.shape[0]}x{feature.shape[1]} "
            f"at {float(rate):g} frames a second ({error}). Choose another --video."
        ) from None
    return file.getvalue()


def _mux(container: Any, packets: Iterable[av.Packet]) -> None:
    for packet in packets:
        packet.duration = 1  # Without it, a file ends where its last frame begins.
        container.mux(packet)


def video_info(feature: DeclaredFeature, codec: str, fps: float) -> Json:
    """The `info` of a video feature in info.json, less the key that says whether it is depth."""
    height, width, channels = feature.shape
    settings = {"height": height, "width": width, "channels": channels, "fps": fps, "codec": codec}
    settings["pix_fmt"] = pixel_format(codec, feature)
    return {**{f"video.{name}": value for name, value in settings.items()}, "has_audio": False}


class VideoJoiner(ExitStack):
    """Writes one camera's episodes end to end, into as few parts as the limits on a file allow."""

    def __init__(self, files: PartFiles, facts: Json, rate: Fraction) -> None:
        super().__init__()
        self._files, self._facts, self._rate = files, facts, rate
        self._output: Any = None
        self._episodes = self._frames = self._bytes = 0

    def add(self, video: bytes, frames: int) -> None:
        is_full = self._bytes + len(video) > MAX_FILE_MEGABYTES << 20
        if is_full or self._frames + frames > MAX_FILE_SECONDS * self._rate:
            self.finish()
        with av.open(io.BytesIO(video), "r", format="mp4") as episode:
            stream: Any = episode.streams.video[0]
            if self._output is None:
                # The MP4 writer goes back to its start, which a part cannot.
                self._scratch = self.enter_context(tempfile.NamedTemporaryFile(suffix=".mp4"))  # noqa: SIM115
                self._output = self.enter_context(
                    av.open(self._scratch.name, "w", options={"movflags": "faststart"})
                )
                self._stream = self._output.add_stream_from_template(stream, opaque=True)
            # From the count of frames, since summed durations drift.
            shift = round(self._frames / self._rate / stream.time_base)
            for packet in episode.demux(stream):
                if packet.pts is not None and packet.dts is not None:
                    packet.pts, packet.dts = packet.pts + shift, packet.dts + shift
                    packet.stream = self._stream
                    self._output.mux(packet)
        self._episodes += 1
        self._frames += frames
        self._bytes += len(video)

    def finish(self) -> None:
        """Makes a part of what has been added since the last one."""
        if self._output is None:
            return
        self._output.close()
        with self._files.create() as (part, file):
            shutil.copyfileobj(self._scratch, file)
            part.episodes, part.facts = self._episodes, self._facts
        self.close()
        self._output = None
        self._episodes = self._frames = self._bytes = 0
