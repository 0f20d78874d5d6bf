"""The settings that only some formats have."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from rlds_dataset_mod.errors import RldsModError
from rlds_dataset_mod.flags import check_flags, flag

VIDEO_CHOICES = ("h264", "av1", "none")
MIN_FPS, MAX_FPS = 0.01, 10_000
RLDS, SAME = "rlds", "same"


@dataclass(frozen=True, kw_only=True)
class FormatOptions:
    # For reading.
    instruction: str | None = flag(None, str, "For episodes that have none, from HDF5 or to LeRobot.")
    bgr_jpeg: bool = flag(False, bool, "The JPEGs in the HDF5 files have red and blue swapped.")
    hdf5_episodes: str | None = flag(None, str, "The HDF5 groups that are episodes, as in traj_*.")
    hdf5_keys: Sequence[str] = flag((), list, "Where HDF5 episodes hold a feature, as in action=actions.")
    match_frames: str | None = flag(None, ("time", "position"), "How LeRobot rows find their video frames.")
    # For writing.
    to: str = flag(RLDS, str, "The output's format: rlds (the default), lerobot, lerobot-v2.1 or same.")
    fps: float | None = flag(
        None, float, "The output's steps a second. Default: the source's, after the mods."
    )
    video: str | None = flag(None, VIDEO_CHOICES, "How LeRobot stores cameras. Default: h264.")

    def __post_init__(self) -> None:
        check_flags(self)
        if self.video and self.to == RLDS:
            raise RldsModError("--video applies only with --to=lerobot, --to=lerobot-v2.1 or --to=same.")
        if self.fps is not None and not MIN_FPS <= self.fps <= MAX_FPS:
            raise RldsModError(f"--fps must be from {MIN_FPS} to {MAX_FPS}, not {self.fps}.")
