"""Takes an episode's video from its source packet by packet, where that gives exactly the same frames."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from fractions import Fraction
from functools import lru_cache, partial

import av
import numpy as np

from rlds_dataset_mod.episodes.cell import Cell
from rlds_dataset_mod.formats.lerobot.layout import V3
from rlds_dataset_mod.formats.lerobot.stored_file import StoredFile
from rlds_dataset_mod.formats.lerobot.video_reading import CameraClip, VideoFile
from rlds_dataset_mod.formats.lerobot.writing.video_files import Packet, Video, delay_of, stream_parameters
from rlds_dataset_mod.formats.lerobot.writing.video_settings import VideoSettings
from rlds_dataset_mod.images.keyframes import resets_decoder
from rlds_dataset_mod.images.video import Clip, VideoFrame, VideoStream

# lerobot takes a frame only if it lies this near the time that it asks for.
_TOLERANCE_SECONDS = 5e-5


class CannotCopy(Exception):
    """Its message follows "because"."""


def has_format(stream: VideoStream, settings: VideoSettings) -> bool:
    """Whether its decoded frames mean what those of a video with these settings do."""
    return (stream.pixel_format, stream.depth_scale) == (settings.pixel_format, settings.depth_scale)


def copy_video(cells: Sequence[Cell], settings: VideoSettings, version: str, rate: Fraction) -> Video:
    frames = [frame for cell in cells if (frame := cell.unedited_frame())]
    if len(frames) < len(cells):
        is_edited = isinstance(cells[0].stored, VideoFrame | np.ndarray) or cells[0].edits
        raise CannotCopy("a mod changed its frames" if is_edited else "the source has images")
    clip, times = frames[0].clip, np.array([frame.time for frame in frames])
    stream = clip.stream
    if stream.codec != settings.codec:
        raise CannotCopy(f"the source has {stream.codec}")
    if not has_format(stream, settings):
        raise CannotCopy("the sources differ in their pixel format or scale of depth")
    if not isinstance(clip, CameraClip) or any(frame.clip is not clip for frame in frames):
        raise CannotCopy("its frames come from several videos")

    stored_times = clip.packets["time"]
    stop = int(np.flatnonzero(np.isin(stored_times, times))[-1]) + 1
    start = _independent_start(clip, times.min(), stop)
    shown = np.sort(stored_times[start:stop])
    first = int(np.searchsorted(shown, times[0]))
    if not np.array_equal(shown[first : first + len(times)], times):
        raise CannotCopy("its steps are not consecutive frames")
    if version != V3 and len(shown) > len(times):
        raise CannotCopy(f"version {version} needs a cut at a keyframe")
    positions = np.searchsorted(shown, stored_times[start:stop]).tolist()
    packets = [
        Packet(clip.data(number), position, bool(clip.packets["is_keyframe"][number]))
        for number, position in enumerate(positions, start)
    ]
    parameters = _parameters(clip.file) if version == V3 else ""
    video = Video(packets, first, delay_of(packets), parameters, partial(_opened, clip.file))
    lateness = shown * float(stream.time_base) - np.arange(len(shown)) / float(rate)
    if version != V3 and np.abs(lateness).max() < _TOLERANCE_SECONDS:
        with video.template() as source:
            if source.frames == len(packets) and len(source.container.streams) == 1:
                return dataclasses.replace(video, file=clip.file.location.read_bytes())
    return video


@lru_cache(maxsize=256)
def _parameters(file: StoredFile) -> str:
    with _opened(file) as stream:
        return stream_parameters(stream)


@contextmanager
def _opened(file: StoredFile) -> Iterator[av.VideoStream]:
    with closing(VideoFile(file)) as video:
        yield video.stream


def _independent_start(clip: Clip, time: int, stop: int) -> int:
    """The last packet up to the frame at `time` that can follow any other video."""
    codec, extradata, times = clip.stream.codec, clip.stream.extradata, clip.packets["time"][:stop]
    for number in np.flatnonzero(clip.packets["is_keyframe"][:stop] & (times <= time))[::-1].tolist():
        # In an open group of pictures, frames after the keyframe lean on those before it.
        if times[number] == times[number:].min() and resets_decoder(codec, extradata, clip.data(number)):
            return number
    raise CannotCopy("it does not begin at a keyframe that stands alone")
