"""An episode as LeRobot's rows, videos and statistics, before it has its place in the dataset."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from rlds_dataset_mod.console import warn
from rlds_dataset_mod.episodes.cell import Cell
from rlds_dataset_mod.episodes.cell_map import map_cells
from rlds_dataset_mod.episodes.episode import Episode
from rlds_dataset_mod.episodes.leaf import Leaf
from rlds_dataset_mod.errors import DataError, RldsModError
from rlds_dataset_mod.formats.lerobot import statistics
from rlds_dataset_mod.formats.lerobot.arrays import IMAGE_TYPE, to_column
from rlds_dataset_mod.formats.lerobot.export import Export
from rlds_dataset_mod.formats.lerobot.layout import GLOBAL_COLUMNS, TASK, DeclaredFeature
from rlds_dataset_mod.formats.lerobot.pictures import WrongSize, decode_embedded, embed, video_frame
from rlds_dataset_mod.formats.lerobot.rlds_files import extras_row
from rlds_dataset_mod.formats.lerobot.video_writing import MAX_FILE_SECONDS, encode_video


@dataclass(frozen=True)
class EncodedEpisode:
    steps: pa.RecordBatch  # As `staged_schema` says.
    stats: np.ndarray  # A row for each statistic, and the columns of every feature side by side.
    extras: pa.RecordBatch | None
    videos: dict[str, bytes]


def pixels_key(camera: str) -> str:
    return f"pixels/{camera}"


def staged_schema(export: Export) -> pa.Schema:
    """The data's columns that a task can fill alone, the task as text, and some pixels for the quantiles."""
    fields = [field for field in export.data_schema if field.name not in GLOBAL_COLUMNS]
    for feature in export.keys.features:
        if feature.is_picture:
            size = statistics.KEPT_PIXELS_A_FRAME * export.stat_shapes[feature.key][0]
            fields.append(pa.field(pixels_key(feature.key), pa.list_(pa.float32(), size)))
    return pa.schema([*fields, pa.field(TASK, pa.string())])


def encode_episode(episode: Episode, export: Export) -> EncodedEpisode | None:
    """None for an episode without steps."""
    episode.check_aligned()
    length = episode.num_steps
    if not length:
        warn("episodes without steps are left out, as LeRobot cannot hold them.")
        return None
    frames = np.arange(length)
    numbers: dict[str, np.ndarray] = {
        "timestamp": np.asarray(frames / export.fps, np.float32),
        "frame_index": frames,
    }
    if export.cameras and length > MAX_FILE_SECONDS * export.fps:
        warn(f"lerobot 0.6.1 cannot find every frame of the episodes that last over {MAX_FILE_SECONDS:,} s.")
    columns = {key: to_column(values) for key, values in numbers.items()}
    columns[TASK] = pa.array(_tasks(episode, export, length), pa.string())
    videos = {}
    for feature in export.keys.features:
        key, column = feature.key, episode.column(feature.leaf)
        if feature.dtype == "string":
            columns[key] = pa.array(_decoded(np.ravel(column.flat_values()), feature.leaf), pa.string())
        elif not feature.is_picture:
            numbers[key] = np.asarray(column.flat_values()).reshape(length, *feature.shape)
            columns[key] = to_column(numbers[key])
        else:
            try:
                stored, numbers[key] = _encode_pictures(column.cells(), feature, export)
            except WrongSize as size:
                raise RldsModError(
                    f"In split {episode.split}, episode {episode.index}, a frame of {feature.leaf.key} is "
                    f"{size}. LeRobot needs one size for each camera: add --mods=resize_and_jpeg_encode."
                ) from None
            if isinstance(stored, bytes):
                videos[key] = stored
            else:
                columns[key] = stored
            random = np.random.default_rng(episode.index)
            kept = random.integers(len(numbers[key]), size=length * statistics.KEPT_PIXELS_A_FRAME)
            columns[pixels_key(key)] = to_column(numbers[key][kept].reshape(length, -1))
    summaries = []
    for key in export.local_stat_keys:
        rows = numbers[key].reshape(-1, math.prod(export.stat_shapes[key]))
        summaries.append(statistics.summarise(rows, export.version))
        if not np.isfinite(summaries[-1]).all():
            warn(f"{key} holds NaN or infinite values, so its statistics cannot be used to normalise it.")
    schema = staged_schema(export)
    return EncodedEpisode(
        steps=pa.RecordBatch.from_arrays([columns[name] for name in schema.names], schema=schema),
        stats=np.hstack(summaries),
        extras=extras_row(episode, export.keys.extras) if export.keys.extras else None,
        videos=videos,
    )


def _encode_pictures(
    cells: Sequence[Cell], feature: DeclaredFeature, export: Export
) -> tuple[bytes | pa.Array, np.ndarray]:
    """A video or a column of images, and a sample of the pixels."""
    sampled, samples = statistics.sampled_steps(len(cells)), []
    channels = export.stat_shapes[feature.key][0]

    def frames() -> Iterator[np.ndarray]:
        for step, pixels in enumerate(map_cells(partial(video_frame, feature=feature), cells)):
            if step in sampled:
                samples.append(statistics.sampled_pixels(pixels, channels))
            yield pixels

    if feature.dtype == "video":
        video = encode_video(frames(), feature, export.codec, export.rate)
        return video, np.concatenate(samples)
    files = list(map_cells(partial(embed, feature=feature, version=export.version), cells))
    for step in sorted(sampled):
        try:
            samples.append(statistics.sampled_pixels(decode_embedded(files[step], feature), channels))
        except DataError as error:
            raise DataError(f"step {step}, key {feature.leaf.key}: {error}") from None
    return pa.array([(file, None) for file in files], IMAGE_TYPE), np.concatenate(samples)


def _tasks(episode: Episode, export: Export, length: int) -> list[str]:
    leaf = export.keys.instruction
    if leaf is None:
        return [export.default_task] * length
    values = np.asarray(episode.column(leaf).flat_values())
    stored = values.tolist() if leaf.is_text else [bytes(row[row != 0].astype(np.uint8)) for row in values]
    tasks = [text or export.default_task for text in _decoded(stored, leaf)]
    return tasks if leaf.per_step else tasks * length


def _decoded(stored: Sequence[bytes] | np.ndarray, leaf: Leaf) -> list[str]:
    try:
        return [text.decode() for text in stored]
    except UnicodeDecodeError:
        warn(f"{leaf.key} holds bytes that are not UTF-8, which LeRobot cannot; they are written as \\xNN.")
        return [text.decode(errors="backslashreplace") for text in stored]
