"""An episode as LeRobot's rows, videos and statistics, before it has its place in the dataset."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from rlds_dataset_mod.console import warn
from rlds_dataset_mod.episodes.cell import Cell
from rlds_dataset_mod.episodes.column import Column
from rlds_dataset_mod.episodes.episode import Episode
from rlds_dataset_mod.episodes.leaf import Json, Leaf
from rlds_dataset_mod.errors import RldsModError
from rlds_dataset_mod.formats.lerobot.layout import V3, DeclaredFeature
from rlds_dataset_mod.formats.lerobot.pictures import WrongSize
from rlds_dataset_mod.formats.lerobot.rlds_files import side_row
from rlds_dataset_mod.formats.lerobot.shards import EpisodeColumns
from rlds_dataset_mod.formats.lerobot.writing import statistics
from rlds_dataset_mod.formats.lerobot.writing.cameras import encode_camera
from rlds_dataset_mod.formats.lerobot.writing.export import Export
from rlds_dataset_mod.formats.lerobot.writing.source_rows import read_source_row
from rlds_dataset_mod.formats.lerobot.writing.video_files import MAX_FILE_SECONDS, Video

_PIXELS = "pixels/"


@dataclass
class EncodedEpisode:
    length: int
    stats: np.ndarray  # A summary of the export's `stat_columns`.
    side_row: pa.RecordBatch = field(init=False)
    # By the keys of a block's steps: an array with the steps first, or a list of texts or of files.
    columns: dict[str, np.ndarray | list[str] | list[bytes]] = field(default_factory=dict)
    own_columns: Json = field(default_factory=dict)  # Those of the source's table of episodes.
    videos: dict[str, Video] = field(default_factory=dict)
    encoded_because: dict[str, str] = field(default_factory=dict)  # For each video. Empty if it was copied.

    def column_bytes(self) -> int:
        return sum(
            column.nbytes if isinstance(column, np.ndarray) else sum(map(len, column))
            for key, column in self.columns.items()
            if not key.startswith(_PIXELS)
        )


def pixels_key(camera: str) -> str:
    return _PIXELS + camera


def encode_episode(episode: Episode, export: Export) -> EncodedEpisode | None:
    """None for an episode without steps."""
    keys = export.keys
    leaves = [*(feature.leaf for feature in keys.features), *filter(None, [keys.instruction])]
    columns = {leaf.key: episode.column(leaf) for leaf in leaves}
    lengths = {len(column) for column in columns.values() if column.leaf.per_step}
    if len(lengths) != 1 or any(leaf.per_step for leaf in keys.extras):
        episode.check_aligned()  # Only then, as it reads every column again.
        lengths = {episode.num_steps}
    (length,) = lengths
    if not length:
        warn("episodes without steps are left out, as LeRobot cannot hold them.")
        return None
    if export.cameras and export.version == V3 and length > MAX_FILE_SECONDS * export.fps:
        warn(f"lerobot 0.6.1 cannot find every frame of the episodes that last over {MAX_FILE_SECONDS:,} s.")
    width = max(place.stop for place in export.stat_columns.values())
    encoded = EncodedEpisode(length, np.empty((len(statistics.stat_names(export.version)), width)))
    stored_stats: dict[str, Json] = {}
    if export.original and isinstance(episode.store, EpisodeColumns):
        stored_stats, encoded.own_columns = read_source_row(episode.store.entry, export.episode_columns.names)

    frames = np.arange(length)
    numbers = {"timestamp": (frames / export.fps).astype(export.declared["timestamp"]["dtype"])}
    numbers["frame_index"] = frames
    encoded.columns["task_index"] = _tasks(
        columns[keys.instruction.key] if keys.instruction else None, export, length
    )
    for feature in keys.features:
        column = columns[feature.leaf.key]
        if feature.leaf.is_text:
            encoded.columns[feature.key] = _decoded(np.ravel(column.flat_values()), feature.leaf)
        elif feature.is_picture:
            _add_camera(encoded, episode, column.cells(), feature, export, stored_stats)
        else:
            numbers[feature.key] = np.asarray(column.flat_values()).reshape(length, *feature.shape)
    # A constant column keeps its moments when steps go, but not the count by which lerobot weighs them.
    _add_statistics(encoded, numbers, export, stored_stats if _has_all_steps(episode, length) else {})
    encoded.columns.update(numbers)
    encoded.side_row = side_row(episode, export.keys.extras, numbers)
    return encoded


def _add_camera(
    encoded: EncodedEpisode,
    episode: Episode,
    cells: Sequence[Cell],
    feature: DeclaredFeature,
    export: Export,
    stats: dict[str, Json],
) -> None:
    key = feature.key
    stored = stats.get(cells[0].leaf.alias or "") if _is_as_stored(episode, feature.leaf, cells) else None
    known = statistics.from_json(stored, export.shapes[key], export.version)
    try:
        camera = encode_camera(cells, feature, export, known, episode.index)
    except WrongSize as size:
        raise RldsModError(
            f"In split {episode.split}, episode {episode.index}, a frame of {feature.leaf.key} is "
            f"{size}. LeRobot needs one size for each camera: add --mods=resize_and_jpeg_encode."
        ) from None
    encoded.stats[:, export.stat_columns[key]] = camera.summary
    if isinstance(camera.stored, Video):
        encoded.videos[key], encoded.encoded_because[key] = camera.stored, camera.encoded_because
    else:
        encoded.columns[key] = camera.stored
    if export.version == V3:
        encoded.columns[pixels_key(key)] = camera.pixels.reshape(len(cells), -1)


def _has_all_steps(episode: Episode, length: int) -> bool:
    return isinstance(episode.store, EpisodeColumns) and length == episode.store.entry.length


def _is_as_stored(episode: Episode, leaf: Leaf, cells: Sequence[Cell]) -> bool:
    """Whether a camera has all the frames that it has in a LeRobot source, and no others."""
    if not _has_all_steps(episode, len(cells)):
        return False
    return not episode.is_assigned(leaf) or all(
        cell.step == step and cell.unedited_frame() for step, cell in enumerate(cells)
    )


def _add_statistics(
    encoded: EncodedEpisode, numbers: dict[str, np.ndarray], export: Export, stored_stats: dict[str, Json]
) -> None:
    places, version, length = export.stat_columns, export.version, encoded.length
    rows = {key: numbers[key].reshape(-1, math.prod(export.shapes[key])) for key in places if key in numbers}
    # All at once, since NumPy's fixed costs are most of a short episode's export.
    vectors = [key for key in rows if len(rows[key]) == length]
    summary = statistics.summarise(np.hstack([rows[key] for key in vectors], dtype=float), version, length)
    start = 0
    for key in rows:
        if key in vectors:
            own, start = summary[:, start : start + rows[key].shape[1]], start + rows[key].shape[1]
        else:
            own = statistics.summarise(rows[key], version, length)
        if stored := stored_stats.get(key):
            own = statistics.kept_if_true(statistics.from_json(stored, export.shapes[key], version), own)
        encoded.stats[:, places[key]] = own
    if not (is_finite := np.isfinite(encoded.stats)).all():
        for key in (key for key, place in places.items() if not is_finite[:, place].all()):
            warn(f"{key} holds NaN or infinite values, so its statistics cannot be used to normalise it.")


def _tasks(instruction: Column | None, export: Export, length: int) -> list[str]:
    if instruction is None:
        return [export.default_task] * length
    leaf, values = instruction.leaf, np.asarray(instruction.flat_values())
    stored = values.tolist() if leaf.is_text else [bytes(row[row != 0].astype(np.uint8)) for row in values]
    tasks = [text or export.default_task for text in _decoded(stored, leaf)]
    return tasks if leaf.per_step else tasks * length


def _decoded(stored: Sequence[bytes] | np.ndarray, leaf: Leaf) -> list[str]:
    try:
        return [text.decode() for text in stored]
    except UnicodeDecodeError:
        warn(f"{leaf.key} holds bytes that are not UTF-8, which LeRobot cannot; they are written as \\xNN.")
        return [text.decode(errors="backslashreplace") for text in stored]
