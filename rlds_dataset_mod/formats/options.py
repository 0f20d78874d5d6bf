"""The settings that only some formats have."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class FormatOptions:
    # For reading HDF5.
    instruction: str | None = None
    bgr_jpeg: bool = False
    # For writing.
    to: str = "rlds"
    fps: float | None = None
    video: str | None = None
