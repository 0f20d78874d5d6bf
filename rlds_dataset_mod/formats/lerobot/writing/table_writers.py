"""Numbers a run of episodes and writes its tables. Runs are independent, so workers can share them."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from rlds_dataset_mod.episodes.leaf import Json
from rlds_dataset_mod.formats.lerobot import layout
from rlds_dataset_mod.formats.lerobot.arrays import to_lists
from rlds_dataset_mod.formats.lerobot.layout import V2, V3
from rlds_dataset_mod.formats.lerobot.rlds_files import EXTRAS_INDEX, EXTRAS_LENGTH
from rlds_dataset_mod.formats.lerobot.writing import earlier_release, statistics
from rlds_dataset_mod.formats.lerobot.writing.blocks import (
    LENGTH,
    OWN,
    STATS,
    Block,
    VideoPlace,
    as_rows,
    place_key,
    read_blocks,
)
from rlds_dataset_mod.formats.lerobot.writing.encoding import pixels_key
from rlds_dataset_mod.formats.lerobot.writing.export import Export
from rlds_dataset_mod.formats.lerobot.writing.output_folder import OutputFolder, ParquetSeries
from rlds_dataset_mod.formats.lerobot.writing.statistics import Totals
from rlds_dataset_mod.formats.sink import Part
from rlds_dataset_mod.storage import Location

_EPISODES_IN_ROW_GROUP = 200


class TablePart(NamedTuple):
    location: Location
    part: Part
    tasks: dict[str, int]  # The task_index of each of its texts.
    videos: dict[str, dict[int, VideoPlace]]  # Where each of its task's videos begins, by camera.


@dataclass
class Run:
    """Consecutive parts. In version 3.0 they become one file of data and one of episodes."""

    number: int
    first_episode: int
    first_frame: int
    parts: list[TablePart] = field(default_factory=list)


@dataclass
class WrittenRun:
    """What is left for the files that all runs share."""

    files: dict[str, Json] = field(default_factory=dict)
    totals: dict[str, Totals] = field(default_factory=dict)
    side_rows: list[pa.Table] = field(default_factory=list)
    lines: dict[str, list[bytes]] = field(default_factory=dict)  # By the name of a file of version 2.1.


class _NumberedBlock(NamedTuple):
    block: Block
    numbers: np.ndarray  # Each episode's episode_index.
    bounds: np.ndarray  # Each one's first row in the block, and the end of the last.
    first_frame: int
    data: pa.Table
    tasks: list[list[str]]
    stats: dict[str, np.ndarray]  # The episodes' summaries, one after the other.


def write_run(location: Location, export: Export, total_frames: int, run: Run) -> WrittenRun:
    folder, written = OutputFolder(location), WrittenRun()
    totals: dict[str, list[Totals]] = {}
    episode, frame = run.first_episode, run.first_frame
    with (
        _V3Tables(folder, export, run.number) if export.version == V3 else _V2Tables(folder, export) as tables
    ):
        for part in run.parts:
            for block in _blocks(part, export):
                numbered = _numbered(block, part.tasks, episode, frame, export)
                tables.add(numbered, part)
                for key, piece in _totals(numbered, export, total_frames):
                    totals.setdefault(key, []).append(piece)
                side_rows = block.side_rows.add_column(0, EXTRAS_LENGTH, block.episodes[LENGTH])
                written.side_rows.append(side_rows.add_column(0, EXTRAS_INDEX, [numbered.numbers]))
                episode, frame = episode + len(block.episodes), frame + len(block.steps)
        written.lines = tables.finish()
    written.files, written.totals = folder.files, {key: Totals.joined(of) for key, of in totals.items()}
    return written


def _blocks(part: TablePart, export: Export) -> Iterator[Block]:
    if earlier_release.VIDEO_EPISODES in part.part.facts:
        return earlier_release.read_blocks(part.location, part.part, export)
    return read_blocks(part.location, part.part)


def _numbered(
    block: Block, tasks: dict[str, int], episode: int, frame: int, export: Export
) -> _NumberedBlock:
    lengths = block.episodes[LENGTH].to_numpy()
    numbers, bounds = np.arange(episode, episode + len(lengths)), np.append(0, lengths.cumsum())
    columns = {"episode_index": numbers.repeat(lengths), "index": np.arange(frame, frame + bounds[-1])}
    for key in ("task_index", *export.annotations):
        coded = block.steps[key].combine_chunks().dictionary_encode()
        columns[key] = np.array([tasks[text] for text in coded.dictionary.to_pylist()])[
            coded.indices.to_numpy()
        ]

    summaries = as_rows(block.episodes[STATS], 1).reshape(
        len(lengths), len(statistics.stat_names(export.version)), -1
    )
    stats = {key: summaries[:, :, place] for key, place in export.stat_columns.items()}
    for key, values in columns.items():
        stats[key] = statistics.summarise_episodes(values, bounds, export.version)[:, :, None]

    texts = {number: text for text, number in tasks.items()}
    indexes = columns["task_index"].tolist()
    of_episodes = [
        [texts[number] for number in dict.fromkeys(indexes[start:stop])]
        for start, stop in zip(bounds.tolist(), bounds[1:].tolist(), strict=False)
    ]
    schema = export.data_schema
    data = pa.table(
        [columns[key] if key in columns else block.steps[key] for key in schema.names], schema.names
    )
    # lerobot 0.3.3 knows an image only by this.
    images = {key: {"_type": "Image"} for key in export.pictures if key in schema.names}
    data = data.cast(schema).replace_schema_metadata(
        {"huggingface": json.dumps({"info": {"features": images}})}
    )
    return _NumberedBlock(block, numbers, bounds, frame, data, of_episodes, stats)


def _totals(numbered: _NumberedBlock, export: Export, total_frames: int) -> Iterator[tuple[str, Totals]]:
    frames = range(numbered.first_frame, numbered.first_frame + len(numbered.data))
    for key, shape in export.shapes.items():
        if key in export.pictures and export.version == V3:
            rows = as_rows(numbered.block.steps[pixels_key(key)], shape[0])
            moments = statistics.pooled(numbered.stats[key], np.diff(numbered.bounds))
        elif key in export.declared and key not in export.pictures:
            rows = as_rows(numbered.data[key], math.prod(shape))
            moments = statistics.summarise(rows, V2, len(frames))
        else:
            continue
        yield key, Totals.of(moments, rows, frames, total_frames)


class _V2Tables(ExitStack):
    def __init__(self, folder: OutputFolder, export: Export) -> None:
        super().__init__()
        self._export, self._data = export, self.enter_context(ParquetSeries(folder, layout.DATA_PATHS[V2]))
        self._episodes, self._stats = list[bytes](), list[bytes]()

    def add(self, numbered: _NumberedBlock, part: TablePart) -> None:
        shapes, episodes = self._export.stat_shapes, numbered.block.episodes
        for row, number in enumerate(numbered.numbers.tolist()):
            start, stop = numbered.bounds[row : row + 2].tolist()
            self._data.write(number, numbered.data.slice(start, stop - start))
            own = json.loads(episodes[OWN][row].as_py()) if self._export.episode_columns else {}
            entry = {"episode_index": number, "tasks": numbered.tasks[row], "length": stop - start}
            self._episodes.append(json_line(entry | own))
            stats = {key: statistics.as_json(numbered.stats[key][row], shapes[key], V2) for key in shapes}
            self._stats.append(json_line({"episode_index": number, "stats": stats}))

    def finish(self) -> dict[str, list[bytes]]:
        return {layout.V2_EPISODES_FILE: self._episodes, layout.V2_STATS_FILE: self._stats}


class _V3Tables(ExitStack):
    def __init__(self, folder: OutputFolder, export: Export, number: int) -> None:
        super().__init__()
        self._export, self._number = export, number
        self._data = self.enter_context(ParquetSeries(folder, layout.DATA_PATHS[V3]))
        self._episodes = self.enter_context(ParquetSeries(folder, layout.EPISODES_PATH))
        self._rows: list[pa.Table] = []
        self._stats: list[dict[str, np.ndarray]] = []

    def add(self, numbered: _NumberedBlock, part: TablePart) -> None:
        self._data.write(self._number, numbered.data)
        episodes, lengths = numbered.block.episodes, np.diff(numbered.bounds)
        own_file, frames = np.full(len(lengths), self._number), numbered.first_frame + numbered.bounds
        rows = {"episode_index": numbered.numbers, "tasks": numbered.tasks, "length": lengths}
        rows |= _file_columns("data", own_file)
        rows |= {"dataset_from_index": frames[:-1], "dataset_to_index": frames[1:]}
        rate = self._export.rate
        for camera in self._export.video_settings:
            in_task = as_rows(episodes[place_key(camera)], 2)
            files, starts = np.array([part.videos[camera][number] for number in in_task[:, 0].tolist()]).T
            rows |= _file_columns(f"videos/{camera}", files)
            for side, frame in (("from", starts + in_task[:, 1]), ("to", starts + in_task[:, 1] + lengths)):
                rows[f"videos/{camera}/{side}_timestamp"] = frame * rate.denominator / rate.numerator
        rows |= _file_columns(layout.EPISODES_FOLDER, own_file)
        if names := self._export.episode_columns.names:
            rows |= dict(zip(names, episodes[OWN].flatten(), strict=True))
        self._rows.append(pa.table(rows))
        self._stats.append(numbered.stats)
        if sum(map(len, self._rows)) >= _EPISODES_IN_ROW_GROUP:
            self._write_episodes()

    def finish(self) -> dict[str, list[bytes]]:
        self._write_episodes()
        return {}

    def _write_episodes(self) -> None:
        if not self._rows:
            return
        rows = pa.concat_tables(self._rows)
        columns = dict(zip(rows.column_names, rows.columns, strict=True))
        for key, shape in self._export.stat_shapes.items():
            *summaries, counts = np.concatenate([stats[key] for stats in self._stats]).swapaxes(0, 1)
            for name, values in zip(statistics.stat_names(V3), summaries, strict=False):
                columns[f"stats/{key}/{name}"] = to_lists(values.reshape(len(rows), *shape))
            columns[f"stats/{key}/{statistics.COUNT}"] = to_lists(counts[:, :1].astype(np.int64))
        self._episodes.write(self._number, pa.table(columns))
        self._rows, self._stats = [], []


def _file_columns(prefix: str, files: np.ndarray) -> dict[str, np.ndarray]:
    chunks, in_chunk = np.divmod(files, layout.FILES_IN_CHUNK)
    return {f"{prefix}/chunk_index": chunks, f"{prefix}/file_index": in_chunk}


def json_line(fields: Json) -> bytes:
    return json.dumps(fields).encode() + b"\n"
