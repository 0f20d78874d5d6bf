"""The codec and the quality of a camera's videos: the export's own, or those of a LeRobot source."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace

import numpy as np

from rlds_dataset_mod.episodes.leaf import Json
from rlds_dataset_mod.images.video import Clip, DepthScale

# x264 and x265 write their settings into the stream as text.
_STATED_CRF = re.compile(rb" rc=crf\b[ -~]*? crf=([0-9]+(?:\.[0-9]+)?)")
_STATED_QP = re.compile(rb" rc=cqp\b[ -~]*? qp=([0-9]+)")
_USUAL_KEYFRAME_INTERVAL = 250


@dataclass(frozen=True)
class VideoSettings:
    codec: str
    pixel_format: str = "yuv420p"
    # Trainers read single frames at random, so every other frame is a keyframe, as in lerobot's own files.
    keyframe_interval: int = 2
    crf: float | None = None
    quantiser: int | None = None
    preset: str | None = None
    # The bits in a frame of the source and its pixels, which stand for a quality that is not stated.
    frame_size: tuple[float, int] | None = None
    is_lossless: bool = False
    depth_scale: DepthScale | None = None

    def fitted_to(self, shape: tuple[int, ...]) -> VideoSettings:
        """x264 and x265 cannot halve the colours of a picture with an odd side."""
        if self.codec in ("h264", "hevc") and (shape[0] % 2 or shape[1] % 2):
            return replace(self, pixel_format=re.sub("42[02]", "444", self.pixel_format))
        return self

    def bits_a_frame(self, shape: tuple[int, ...]) -> float | None:
        if self.frame_size is None or self.is_lossless or (self.crf, self.quantiser) != (None, None):
            return None
        bits, pixels = self.frame_size
        return bits * (shape[0] * shape[1] / pixels) ** 0.75  # A smaller picture has more detail in a pixel.


def settings_like(clip: Clip, info: Json) -> VideoSettings:
    """From an episode's video, and from the `info` in which newer versions of lerobot state the quality."""
    stream = clip.stream
    headers = stream.extradata + clip.data(0)[:4096]
    crf, quantiser = _STATED_CRF.search(headers), _STATED_QP.search(headers)
    gaps = np.diff(np.flatnonzero(clip.packets["is_keyframe"]))
    interval = gaps.max() if len(gaps) else _USUAL_KEYFRAME_INTERVAL if len(clip.packets) > 2 else 2
    stated = {name: info.get(f"video.{name}") for name in ("g", "crf", "preset")}
    return VideoSettings(
        codec=stream.codec,
        pixel_format=stream.pixel_format,
        keyframe_interval=stated["g"] if isinstance(stated["g"], int) and stated["g"] > 0 else int(interval),
        crf=float(crf[1]) if crf else stated["crf"] if isinstance(stated["crf"], int | float) else None,
        quantiser=int(quantiser[1]) if quantiser else None,
        # A graphics card's encoder has presets of its own.
        preset=str(stated["preset"]) if _is_preset(stream.codec, str(stated["preset"])) else None,
        frame_size=(8 * float(clip.packets["size"].mean()), stream.shape[0] * stream.shape[1]),
        is_lossless=b" lossless" in headers,
        depth_scale=stream.depth_scale,
    )


def _is_preset(codec: str, preset: str) -> bool:
    named = r"(ultra|super|very)?fast|faster|medium|slow|slower|veryslow"
    return bool(re.fullmatch(r"[0-9]|1[0-3]" if codec == "av1" else named, preset))
