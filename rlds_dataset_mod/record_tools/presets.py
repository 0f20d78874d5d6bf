"""The two folder layouts that have a script of their own."""

from __future__ import annotations

from pathlib import Path

from rlds_dataset_mod.record_tools.fields import (
    DECODED_EXTENSIONS,
    IMAGE_EXTENSIONS,
    JSON_EXTENSIONS,
    FileBytes,
    JsonFloats,
    Pixels,
)
from rlds_dataset_mod.record_tools.packer import Layout
from rlds_dataset_mod.record_tools.pairing import Folder

_FRAMES = ("frameA", "frameB", "frameC", "amplified")


def segmentation(images: Path, labels: Path, suffixes: tuple[str, str], outputs: list[Path]) -> Layout:
    image = FileBytes("image", Folder(images, IMAGE_EXTENSIONS, suffixes[0]))
    return Layout([image, FileBytes("gt", Folder(labels, IMAGE_EXTENSIONS, suffixes[1]))], outputs)


def three_frames(split: Path, color: bool, output: Path) -> Layout:
    frames = [Pixels(name, Folder(split / name, DECODED_EXTENSIONS), 3 if color else 1) for name in _FRAMES]
    factor = JsonFloats("amplification_factor", Folder(split / "meta", JSON_EXTENSIONS))
    return Layout([*frames, factor], [output], "zlib", one_size=True)
