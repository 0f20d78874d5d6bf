"""One camera of one episode as a video or as image files, with its statistics."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import av
import numpy as np

from rlds_dataset_mod.episodes.cell import Cell
from rlds_dataset_mod.episodes.cell_map import map_cells
from rlds_dataset_mod.errors import DataError
from rlds_dataset_mod.formats.lerobot.decoding import original_file
from rlds_dataset_mod.formats.lerobot.layout import V3, DeclaredFeature
from rlds_dataset_mod.formats.lerobot.pictures import decode_embedded, embed, video_frame
from rlds_dataset_mod.formats.lerobot.writing import statistics
from rlds_dataset_mod.formats.lerobot.writing.export import Export
from rlds_dataset_mod.formats.lerobot.writing.video_copying import CannotCopy, copy_video, has_format
from rlds_dataset_mod.formats.lerobot.writing.video_files import Video
from rlds_dataset_mod.formats.lerobot.writing.video_writing import encode_video

_SAMPLED_FRAMES = 32
_SAMPLED_FRAMES_OF_A_COPY = 10  # They are decoded for nothing else.


class EncodedCamera(NamedTuple):
    stored: Video | list[bytes]
    summary: np.ndarray
    pixels: np.ndarray  # A few for each step, for the dataset's quantiles.
    encoded_because: str = ""


def encode_camera(
    cells: Sequence[Cell], feature: DeclaredFeature, export: Export, known: np.ndarray, seed: int
) -> EncodedCamera:
    """`known` are the source's statistics, with NaN for those that are absent or outdated."""
    channels, is_known = export.shapes[feature.key][0], np.isfinite(known).all()
    samples: dict[int, np.ndarray] = {}
    steps = set() if is_known else statistics.sampled_steps(len(cells), _SAMPLED_FRAMES)
    stored: Video | list[bytes]
    reason = ""
    if feature.dtype == "image":
        stored = list(map_cells(partial(_image_file, feature=feature, export=export), cells))
        for step in sorted(steps):
            try:
                samples[step] = statistics.sampled_pixels(decode_embedded(stored[step], feature), channels)
            except DataError as error:
                raise DataError(f"step {step}, key {feature.leaf.key}: {error}") from None
    else:
        settings = export.video_settings[feature.key]

        def frames() -> Iterator[np.ndarray | av.VideoFrame]:
            for step, frame in enumerate(map_cells(partial(_frame, feature=feature, export=export), cells)):
                if step in steps:
                    pixels = frame if isinstance(frame, np.ndarray) else cells[step].value()
                    samples[step] = statistics.sampled_pixels(pixels, channels)
                yield frame

        try:
            stored = copy_video(cells, settings, export.version, export.rate)
        except CannotCopy as cause:
            stored, reason = encode_video(frames, feature, settings, export.rate), str(cause)
        else:
            count = 0 if is_known else _SAMPLED_FRAMES_OF_A_COPY
            for step in sorted(statistics.sampled_steps(len(cells), count)):
                samples[step] = statistics.sampled_pixels(cells[step].value(), channels)

    kept = len(cells) * statistics.KEPT_PIXELS_A_FRAME if export.version == V3 else 0
    if is_known:
        pixels = statistics.pixels_like(known, kept) if kept else np.empty((0, channels), np.float32)
        return EncodedCamera(stored, known, pixels, reason)
    rows = np.concatenate(list(samples.values()))
    summary = statistics.completed(known, statistics.summarise(rows, export.version, len(cells)))
    return EncodedCamera(
        stored, summary, rows[np.random.default_rng(seed).integers(len(rows), size=kept)], reason
    )


def _image_file(cell: Cell, feature: DeclaredFeature, export: Export) -> bytes:
    is_same_kind = export.original and export.original.version == export.version
    return (is_same_kind and original_file(cell)) or embed(cell, feature, export.version)


def _frame(cell: Cell, feature: DeclaredFeature, export: Export) -> np.ndarray | av.VideoFrame:
    """A video's frame that no mod changes does not go through RGB."""
    frame = cell.unedited_frame()
    if frame and has_format(frame.clip.stream, export.video_settings[feature.key]):
        decoded = frame.clip.decode(frame.time)
        if (decoded.height, decoded.width, decoded.format.name) == (
            *feature.shape[:2],
            frame.clip.stream.pixel_format,
        ):
            return decoded
    return video_frame(cell, feature)
