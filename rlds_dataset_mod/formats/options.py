"""The settings that only some formats have."""

from __future__ import annotations

from dataclasses import dataclass

from rlds_dataset_mod.errors import RldsModError, listed

VIDEO_CHOICES = ("h264", "av1", "none")
MIN_FPS, MAX_FPS = 0.01, 10_000


@dataclass(frozen=True, kw_only=True)
class FormatOptions:
    # For reading HDF5. An export to LeRobot also takes the instruction.
    instruction: str | None = None
    bgr_jpeg: bool = False
    # For writing.
    to: str = "rlds"
    fps: float | None = None
    video: str | None = None

    def __post_init__(self) -> None:
        if self.video not in (None, *VIDEO_CHOICES):
            raise RldsModError(f"--video must be one of {listed(VIDEO_CHOICES)}, not {self.video!r}.")
        if self.video and self.to == "rlds":
            raise RldsModError("--video applies only with --to=lerobot or --to=lerobot-v2.1.")
        if self.fps is not None and not MIN_FPS <= self.fps <= MAX_FPS:
            raise RldsModError(f"--fps must be from {MIN_FPS} to {MAX_FPS}, not {self.fps}.")
