"""Write the data and the metadata of each version, an episode at a time."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from rlds_dataset_mod.episodes.leaf import Json
from rlds_dataset_mod.formats.lerobot import layout
from rlds_dataset_mod.formats.lerobot.arrays import to_lists
from rlds_dataset_mod.formats.lerobot.encoding import pixels_key
from rlds_dataset_mod.formats.lerobot.export import MAX_DATA_MEGABYTES, Export
from rlds_dataset_mod.formats.lerobot.layout import TASK, V2, V3, file_numbers
from rlds_dataset_mod.formats.lerobot.output_folder import OutputFolder, ParquetSeries
from rlds_dataset_mod.formats.lerobot.statistics import DatasetStatistics, as_json, stat_names
from rlds_dataset_mod.formats.sink import Part
from rlds_dataset_mod.storage.json_files import dump_json

_EPISODES_IN_ROW_GROUP = 100
# A parquet writer holds the description of every row group until its file ends.
_MAX_EPISODES_IN_FILE = 1000
# lerobot looks a task up in the index of a pandas table, and without this gives its number as the task.
_TASKS_AS_PANDAS_INDEX = {
    "index_columns": [TASK],
    "column_indexes": [],
    "columns": [
        {"name": name, "field_name": name, "pandas_type": kind, "numpy_type": dtype, "metadata": None}
        for name, kind, dtype in (("task_index", "int64", "int64"), (TASK, "unicode", "object"))
    ],
}


class NumberedEpisode(NamedTuple):
    number: int
    first_frame: int  # In the whole dataset.
    steps: pa.Table  # The data's columns, and the staged ones.
    tasks: list[str]
    stats: dict[str, np.ndarray]


class TableWriter(ExitStack):
    def __init__(self, folder: OutputFolder, export: Export) -> None:
        super().__init__()
        self.folder, self.export = folder, export
        self.data = self.enter_context(ParquetSeries(folder, layout.DATA_PATHS[export.version]))
        images = {f.key: {"_type": "Image"} for f in export.keys.features if f.dtype == "image"}
        # lerobot 0.3.3 knows an image only by this.
        self._metadata = {"huggingface": json.dumps({"info": {"features": images}})}

    def write_steps(self, file_number: int, episode: NumberedEpisode) -> None:
        table = episode.steps.select(self.export.data_schema.names)
        self.data.write(file_number, table.replace_schema_metadata(self._metadata))


class V2Writer(TableWriter):
    def __init__(self, folder: OutputFolder, export: Export) -> None:
        super().__init__(folder, export)
        self._episodes = self.enter_context(folder.create(layout.V2_EPISODES_FILE))
        self._stats = self.enter_context(folder.create(layout.V2_STATS_FILE))

    def add(self, episode: NumberedEpisode) -> None:
        self.write_steps(episode.number, episode)
        length, shapes = len(episode.steps), self.export.stat_shapes
        self._episodes.write(_line(episode_index=episode.number, tasks=episode.tasks, length=length))
        stats = {key: as_json(summary, shapes[key], length, V2) for key, summary in episode.stats.items()}
        self._stats.write(_line(episode_index=episode.number, stats=stats))

    def finish(self, tasks: Sequence[str]) -> None:
        with self.folder.create(layout.TASKS_FILES[V2]) as file:
            for number, task in enumerate(tasks):
                file.write(_line(task_index=number, task=task))
        self.folder.write(layout.MODALITY_FILE, dump_json(self.export.modality()))


class V3Writer(TableWriter):
    """Each data file has a file of episodes with the same number."""

    def __init__(
        self, folder: OutputFolder, export: Export, videos: dict[str, list[Part]], total_frames: int
    ) -> None:
        super().__init__(folder, export)
        self._episodes = self.enter_context(ParquetSeries(folder, layout.EPISODES_PATH))
        self._totals = {
            key: DatasetStatistics(shape, total_frames) for key, shape in export.stat_shapes.items()
        }
        self._video_files = {camera: _file_of_each_episode(parts) for camera, parts in videos.items()}
        self._frames_in_video = dict.fromkeys(videos, 0)
        self._file_number = self._episodes_in_file = 0
        self._pending: list[tuple[Json, dict[str, np.ndarray]]] = []

    def add(self, episode: NumberedEpisode) -> None:
        if self._episodes_in_file == _MAX_EPISODES_IN_FILE or self.data.size >= MAX_DATA_MEGABYTES << 20:
            self._write_pending()
            self._file_number, self._episodes_in_file = self._file_number + 1, 0
        self.write_steps(self._file_number, episode)
        self._episodes_in_file += 1
        self._pending.append((self._row(episode), episode.stats))
        if len(self._pending) == _EPISODES_IN_ROW_GROUP:
            self._write_pending()
        staged = set(episode.steps.column_names)
        for key, summary in episode.stats.items():
            column = episode.steps[pixels_key(key) if pixels_key(key) in staged else key].chunk(0)
            while column.type.num_fields:
                column = column.flatten()
            rows = column.to_numpy(zero_copy_only=False).reshape(-1, summary.shape[1])
            self._totals[key].add(summary, rows, len(episode.steps))

    def finish(self, tasks: Sequence[str]) -> None:
        self._write_pending()
        table = pa.table({"task_index": np.arange(len(tasks)), TASK: pa.array(tasks, pa.string())})
        metadata = {"pandas": json.dumps(_TASKS_AS_PANDAS_INDEX)}
        with ParquetSeries(self.folder, layout.TASKS_FILES[V3]) as file:
            file.write(0, table.replace_schema_metadata(metadata))
        self.folder.write(layout.STATS_FILE, dump_json({k: s.as_json() for k, s in self._totals.items()}))

    def _row(self, episode: NumberedEpisode) -> Json:
        length = len(episode.steps)
        row: Json = {"episode_index": episode.number, "tasks": episode.tasks, "length": length}
        row |= _place("data", self._file_number) | _place(layout.EPISODES_FOLDER, self._file_number)
        row |= {"dataset_from_index": episode.first_frame, "dataset_to_index": episode.first_frame + length}
        for camera, files in self._video_files.items():
            number, is_first = next(files)
            start = 0 if is_first else self._frames_in_video[camera]
            self._frames_in_video[camera] = start + length
            row |= _place(f"videos/{camera}", number)
            row[f"videos/{camera}/from_timestamp"] = float(start / self.export.rate)
            row[f"videos/{camera}/to_timestamp"] = float((start + length) / self.export.rate)
        return row

    def _write_pending(self) -> None:
        if not self._pending:
            return
        rows, stats = zip(*self._pending, strict=True)
        columns = {name: pa.array([row[name] for row in rows]) for name in rows[0]}
        counts = to_lists(np.array([[row["length"]] for row in rows]))
        for key, shape in self.export.stat_shapes.items():
            summaries = np.stack([of_episode[key] for of_episode in stats], axis=1)
            for name, values in zip(stat_names(V3), summaries, strict=True):
                columns[f"stats/{key}/{name}"] = to_lists(values.reshape(len(rows), *shape))
            columns[f"stats/{key}/count"] = counts
        self._episodes.write(self._file_number, pa.table(columns))
        self._pending.clear()


def _file_of_each_episode(parts: Sequence[Part]) -> Iterator[tuple[int, bool]]:
    """The file's number, and whether the episode is its first."""
    for number, part in enumerate(parts):
        for position in range(part.episodes):
            yield number, position == 0


def _place(prefix: str, file_number: int) -> dict[str, int]:
    numbers = file_numbers(file_number)
    return {f"{prefix}/{name}": numbers[name] for name in ("chunk_index", "file_index")}


def _line(**fields: Any) -> bytes:
    return json.dumps(fields).encode() + b"\n"
