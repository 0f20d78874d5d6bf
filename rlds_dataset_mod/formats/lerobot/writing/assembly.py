"""Gives the episodes, frames and tasks of all parts their numbers, and writes the dataset's files."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import partial

import numpy as np
import pyarrow as pa

from rlds_dataset_mod.episodes.leaf import Json
from rlds_dataset_mod.formats.lerobot import layout
from rlds_dataset_mod.formats.lerobot.layout import FILES_IN_CHUNK, TASK, V2, V3
from rlds_dataset_mod.formats.lerobot.rlds_files import EXTRAS_INDEX, EXTRAS_PATH
from rlds_dataset_mod.formats.lerobot.writing import earlier_release, statistics
from rlds_dataset_mod.formats.lerobot.writing.export import Export
from rlds_dataset_mod.formats.lerobot.writing.output_folder import OutputFolder, ParquetSeries
from rlds_dataset_mod.formats.lerobot.writing.parts import CAMERA
from rlds_dataset_mod.formats.lerobot.writing.statistics import Totals
from rlds_dataset_mod.formats.lerobot.writing.table_writers import Run, TablePart, json_line, write_run
from rlds_dataset_mod.formats.lerobot.writing.video_assembly import assemble_videos
from rlds_dataset_mod.formats.sink import Assembly, Part
from rlds_dataset_mod.storage.json_files import dump_json

# A parquet writer holds the description of every row group until its file ends.
_MAX_BLOCKS_IN_FILE = 1000
_SIDE_ROWS_IN_GROUP, _SIDE_GROUP_BYTES = 100, 16 << 20
# lerobot looks a task up in the index of a pandas table, and without this gives its number as the task.
_TASKS_AS_PANDAS_INDEX = {
    "index_columns": [TASK],
    "column_indexes": [],
    "columns": [
        {"name": name, "field_name": name, "pandas_type": kind, "numpy_type": dtype, "metadata": None}
        for name, kind, dtype in (("task_index", "int64", "int64"), (TASK, "unicode", "object"))
    ],
}


def write_dataset_files(
    parts: Mapping[str, Sequence[Part]], assembly: Assembly, folder: OutputFolder, export: Export
) -> tuple[dict[str, int], Json]:
    """Returns the episodes in each split, and the content of info.json."""
    # lerobot takes episodes from the start when asked for a few, so `train` comes first.
    splits = sorted(parts, key=lambda split: split != "train")
    in_order = earlier_release.upgraded([part for split in splits for part in parts[split]], assembly, export)
    places = assemble_videos([part for part in in_order if CAMERA in part.facts], assembly, folder, export)

    tasks: dict[str, int] = {}
    tables = [
        TablePart(
            assembly.location_of(part),
            part,
            {text: tasks.setdefault(text, len(tasks)) for text in part.facts["tasks"]},
            places.get((part.split, part.facts["task"]), {}),
        )
        for part in in_order
        if CAMERA not in part.facts
    ]
    frames = sum(table.part.facts["frames"] for table in tables)
    totals: dict[str, list[Totals]] = {}
    with ExitStack() as stack:
        side_table = stack.enter_context(_SideTable(folder, EXTRAS_PATH))
        names = (layout.V2_EPISODES_FILE, layout.V2_STATS_FILE) if export.version == V2 else ()
        shared = {name: stack.enter_context(folder.create(name)) for name in names}
        for run in assembly.map(partial(write_run, assembly.folder, export, frames), _runs(tables, export)):
            folder.files |= run.files
            for key, piece in run.totals.items():
                totals.setdefault(key, []).append(piece)
            for name, lines in run.lines.items():
                shared[name].write(b"".join(lines))
            side_table.add(pa.concat_tables(run.side_rows))
    _write_tasks(list(tasks), folder, export)
    folder.write(layout.STATS_FILE, dump_json(dict(_dataset_statistics(totals, export, frames))))
    episodes = {split: sum(t.part.episodes for t in tables if t.part.split == split) for split in splits}
    return episodes, export.info(episodes, frames, len(tasks))


def _runs(tables: Sequence[TablePart], export: Export) -> list[Run]:
    runs: list[Run] = []
    episodes = frames = size = blocks = 0
    for table in tables:
        facts = table.part.facts
        size, blocks = size + facts["bytes"], blocks + facts["blocks"]
        is_full = size > export.max_data_bytes or blocks > _MAX_BLOCKS_IN_FILE
        # Version 2.1 has a file for each episode, which is slow enough to share among workers early.
        if (
            not runs
            or is_full
            or (export.version == V2 and episodes - runs[-1].first_episode >= FILES_IN_CHUNK)
        ):
            runs.append(Run(len(runs), episodes, frames))
            size, blocks = facts["bytes"], facts["blocks"]
        runs[-1].parts.append(table)
        episodes, frames = episodes + table.part.episodes, frames + facts["frames"]
    return runs


def _write_tasks(tasks: Sequence[str], folder: OutputFolder, export: Export) -> None:
    if export.version == V2:
        lines = (json_line({"task_index": number, TASK: task}) for number, task in enumerate(tasks))
        folder.write(layout.TASKS_FILES[V2], b"".join(lines))
        return
    table = pa.table({"task_index": np.arange(len(tasks)), TASK: pa.array(tasks, pa.string())})
    with ParquetSeries(folder, layout.TASKS_FILES[V3]) as file:
        file.write(0, table.replace_schema_metadata({"pandas": json.dumps(_TASKS_AS_PANDAS_INDEX)}))


def _dataset_statistics(
    totals: dict[str, list[Totals]], export: Export, frames: int
) -> Iterator[tuple[str, Json]]:
    original = export.original
    stored = original.stats if original and original.info.get("total_frames") == frames else {}
    for key, pieces in totals.items():
        shape, summary = export.shapes[key], Totals.joined(pieces).summary()
        summary = statistics.kept_if_true(statistics.from_json(stored.get(key), shape, V3), summary)
        entry = statistics.as_json(summary, shape, V3)
        if export.version == V2:
            # Only GR00T reads this file. It wants every column, and takes each entry for a vector of values.
            del entry[statistics.COUNT]
        if export.version == V2 or key in export.stat_shapes:
            yield key, entry


class _SideTable(ParquetSeries):
    def add(self, rows: pa.Table) -> None:
        most = max(min(_SIDE_GROUP_BYTES * len(rows) // rows.nbytes, _SIDE_ROWS_IN_GROUP), 1)
        first = rows[EXTRAS_INDEX][0].as_py()
        start = 0
        while start < len(rows):
            # A file is named by the chunk of its episodes.
            in_chunk = (first + start) % FILES_IN_CHUNK
            count = min(most, FILES_IN_CHUNK - in_chunk)
            self.write(first + start - in_chunk, rows.slice(start, count))
            start += count
