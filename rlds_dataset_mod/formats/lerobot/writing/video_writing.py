"""Encodes an episode's frames."""

from __future__ import annotations

import io
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from fractions import Fraction
from functools import partial

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from rlds_dataset_mod.errors import RldsModError
from rlds_dataset_mod.formats.lerobot.layout import DeclaredFeature
from rlds_dataset_mod.formats.lerobot.writing.video_files import (
    Video,
    delay_of,
    open_stream,
    read_packets,
    stream_parameters,
)
from rlds_dataset_mod.formats.lerobot.writing.video_settings import VideoSettings
from rlds_dataset_mod.images.video import DepthScale, stored_bits

Frames = Iterable[np.ndarray | av.VideoFrame]  # Pixels, or decoded frames in the video's own pixel format.

# A little better and larger than lerobot's AV1. A constant quantiser follows that more evenly than CRF does.
_X264_QUANTISER = 27
_X264_TUNING = "ipratio=1.78:chroma-qp-offset=-5:trellis=1"
# `stitchable` gives every episode the same headers, so that they can share a file.
_X264_JOINABLE = "bframes=0:stitchable=1"
_X265_JOINABLE = "bframes=0:open-gop=0:pools=none:frame-threads=1:log-level=error"
_LEROBOT_CRF, _LEROBOT_AV1_PRESET = 30, "12"
# Quicker presets of SVT-AV1 repeat a block whose brightness has not changed, whatever its colour does.
_QUICKEST_AV1_PRESET_FOR_COLOURS = 10
# Mean changes, in levels of 255. Looser limits would send ordinary footage to the slower preset.
_SAME_BRIGHTNESS, _OTHER_COLOUR = 3, 32
_UNSTATED_RANGE, _UNSTATED_MATRIX = 0, 2
_MAX_DEPTH_CODE = 4095


class _ColourChangesAlone(Exception):
    pass


def encode_video(
    frames: Callable[[], Frames], feature: DeclaredFeature, settings: VideoSettings, rate: Fraction
) -> Video:
    """`frames` may be called twice."""
    os.environ.setdefault("SVT_LOG", "1")  # Or SVT-AV1 prints its settings for every episode.
    preset = settings.preset or _LEROBOT_AV1_PRESET
    if settings.codec == "av1" and int(preset) > _QUICKEST_AV1_PRESET_FOR_COLOURS:
        try:
            return _encode(_watching_colours(_converted(frames(), settings)), feature, settings, rate)
        except _ColourChangesAlone:
            settings = replace(settings, preset=str(_QUICKEST_AV1_PRESET_FOR_COLOURS))
    return _encode(_converted(frames(), settings), feature, settings, rate)


def _encoder(settings: VideoSettings, bit_rate: int) -> tuple[str, dict[str, str]]:
    """Each has one thread: the workers fill the cores, and the bytes do not depend on the machine."""
    codec, is_lossless = settings.codec, settings.is_lossless
    crf = _LEROBOT_CRF if settings.crf is None else settings.crf
    if codec == "av1":
        options = {"preset": settings.preset or _LEROBOT_AV1_PRESET, "crf": str(round(crf))}
        return "libsvtav1", options | {"svtav1-params": "lp=1" + ":lossless=1" * is_lossless}
    if codec == "vp9":
        return "libvpx-vp9", {"lossless": "1"} if is_lossless else {"crf": str(round(crf)), "b": "0"}
    if codec not in ("h264", "hevc"):  # FFmpeg's own, such as the MPEG-4 that OpenCV writes.
        return codec, {"b": str(bit_rate), "qmax": "4"}

    if is_lossless:
        quality = "qp=0" if codec == "h264" else "lossless=1"
    elif bit_rate:  # The limit keeps a still first episode from spoiling the others.
        quality = f"bitrate={max(bit_rate // 1000, 1)}:qpmax={_X264_QUANTISER}"
    elif settings.crf is not None:
        quality = f"crf={crf:g}"
    else:
        quality = f"qp={_X264_QUANTISER if settings.quantiser is None else settings.quantiser}"
    if codec == "hevc":
        return "libx265", {
            "preset": settings.preset or "medium",
            "x265-params": f"{quality}:{_X265_JOINABLE}",
        }
    if quality == f"qp={_X264_QUANTISER}":
        tuned = f"{quality}:{_X264_TUNING}:{_X264_JOINABLE}"
        return "libx264", {"preset": "superfast", "tune": "psnr", "x264-params": tuned}
    return "libx264", {"preset": settings.preset or "medium", "x264-params": f"{quality}:{_X264_JOINABLE}"}


@contextmanager
def _scheduling_restored() -> Iterator[None]:
    """Under root, SVT-AV1 gives its caller real-time priority for good, which starves other processes."""
    if sys.platform != "linux":
        yield
        return
    policy, priority = os.sched_getscheduler(0), os.sched_getparam(0)
    try:
        yield
    finally:
        if os.sched_getscheduler(0) != policy:
            os.sched_setscheduler(0, policy, priority)


@_scheduling_restored()
def _encode(
    frames: Iterator[av.VideoFrame], feature: DeclaredFeature, settings: VideoSettings, rate: Fraction
) -> Video:
    encoder, options = _encoder(settings, round((settings.bits_a_frame(feature.shape) or 0) * rate))
    tick, file = 1 / rate, io.BytesIO()
    try:
        with av.open(file, "w", format="mp4") as container:
            stream = container.add_stream(encoder, rate, options=options)
            assert isinstance(stream, av.VideoStream)
            stream.height, stream.width = feature.shape[:2]
            stream.pix_fmt, context = settings.pixel_format, stream.codec_context
            context.gop_size, context.thread_count = settings.keyframe_interval, 1
            try:
                for count, frame in enumerate(frames, 1):
                    if count == 1:
                        context.color_range, context.colorspace = frame.color_range, frame.colorspace
                    frame.pts, frame.time_base = count - 1, tick
                    _mux(container, stream.encode(frame))
            except _ColourChangesAlone:
                stream.encode(None)  # Or SVT-AV1 prints an error.
                raise
            _mux(container, stream.encode(None))
    except MemoryError:
        raise
    except (av.FFmpegError, av.codec.codec.UnknownCodecError) as error:
        raise RldsModError(
            f"PyAV's {encoder} cannot encode {feature.leaf.key}, of {feature.shape[0]}x{feature.shape[1]} "
            f"at {float(rate):g} frames a second ({error}). Choose another --video."
        ) from None
    content = file.getvalue()
    # The file has the packets in another form than the encoder gave them.
    with _opened(content) as written:
        packets, parameters = list(read_packets(written, rate)), stream_parameters(written)
    if len(packets) != count:
        raise RldsModError(f"PyAV's {encoder} gave {len(packets)} of the {count} frames of {feature.key}.")
    return Video(packets, 0, delay_of(packets), parameters, partial(_opened, content), content)


def _opened(content: bytes) -> AbstractContextManager[av.VideoStream]:
    return open_stream(io.BytesIO(content))


def _mux(container: av.container.OutputContainer, packets: Iterable[av.Packet]) -> None:
    for packet in packets:
        packet.duration = 1  # Without it, a file ends where its last frame begins.
        container.mux_one(packet)


def _converted(frames: Frames, settings: VideoSettings) -> Iterator[av.VideoFrame]:
    converter = VideoReformatter()
    for pixels in frames:
        if isinstance(pixels, av.VideoFrame):
            yield _copy_of(pixels)
        elif pixels.shape[2] == 1 and pixels.dtype != np.uint8:
            yield _frame_of_levels(pixels[..., 0], settings)
        else:
            form = "gray" if pixels.shape[2] == 1 else "rgb24" if pixels.dtype == np.uint8 else "rgb48le"
            array = np.ascontiguousarray(pixels[..., 0] if form == "gray" else pixels)
            frame = converter.reformat(
                av.VideoFrame.from_ndarray(array, form), format=settings.pixel_format, interpolation="AREA"
            )
            frame.color_range, frame.colorspace = _UNSTATED_RANGE, _UNSTATED_MATRIX
            yield frame


def _rows(frame: av.VideoFrame, plane: int, dtype: str = "u1") -> np.ndarray:
    """A plane's own memory, with the padding at the end of each row."""
    stored = frame.planes[plane]
    return np.frombuffer(stored, dtype).reshape(stored.height, -1)  # type: ignore[call-overload]


def _copy_of(decoded: av.VideoFrame) -> av.VideoFrame:
    """The decoder's own frame is shared, and would tell the encoder where the source had keyframes."""
    frame = av.VideoFrame(decoded.width, decoded.height, decoded.format.name)
    frame.color_range, frame.colorspace = decoded.color_range, decoded.colorspace
    for plane in range(len(frame.planes)):
        source, target = _rows(decoded, plane), _rows(frame, plane)
        width = min(source.shape[1], target.shape[1])
        target[:, :width] = source[:, :width]
    return frame


def _frame_of_levels(values: np.ndarray, settings: VideoSettings) -> av.VideoFrame:
    frame = av.VideoFrame(values.shape[1], values.shape[0], settings.pixel_format)
    bits, levels = stored_bits(frame.format), values
    if settings.depth_scale:
        levels = _depth_codes(values if values.dtype.kind == "f" else values / 1000, settings.depth_scale)
    if levels.max() >> bits:
        raise RldsModError(
            f"A mod gave a camera the value {levels.max()}, which its video of {bits} bits cannot hold. "
            "Add --video=none to store images."
        )
    dtype = "u1" if bits <= 8 else ">u2" if frame.format.is_big_endian else "<u2"
    _rows(frame, 0, dtype)[:, : frame.width] = levels
    for plane in range(1, len(frame.planes)):
        _rows(frame, plane, dtype)[:] = 1 << (bits - 1)
    return frame


def _depth_codes(metres: np.ndarray, scale: DepthScale) -> np.ndarray:
    """As lerobot stores depth, which clips it to the scale's range."""
    shifted = np.nan_to_num(metres.astype(np.float64)).clip(scale.least, scale.most) + scale.shift
    ends = np.add([scale.least, scale.most], scale.shift)
    if scale.is_logarithmic:
        shifted, ends = np.log(shifted), np.log(ends)
    return np.rint((shifted - ends[0]) / (ends[1] - ends[0]) * _MAX_DEPTH_CODE).astype(np.uint16)


def _watching_colours(frames: Iterator[av.VideoFrame]) -> Iterator[av.VideoFrame]:
    """Raises where a whole block of a frame has another colour than before, and the same brightness."""
    before = None
    for frame in frames:
        if frame.format.name == "yuv420p" and min(frame.height, frame.width) >= 16:
            # Four by four samples in each block of 16 by 16 pixels.
            rows, columns = frame.height // 16, frame.width // 16
            planes = (_rows(frame, n)[::step, ::step] for n, step in enumerate((4, 2, 2)))
            samples = np.stack([plane[: 4 * rows, : 4 * columns] for plane in planes]).astype(np.int16)
            if before is not None:
                change = np.abs(samples - before).reshape(3, rows, 4, columns, 4).sum((2, 4)) / 16
                if ((change[0] < _SAME_BRIGHTNESS) & (change[1] + change[2] > _OTHER_COLOUR)).any():
                    raise _ColourChangesAlone
            before = samples
        yield frame
