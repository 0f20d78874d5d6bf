"""Numbers the episodes, frames and tasks of all parts, and writes the dataset's tables."""

from __future__ import annotations

import itertools
import json
import math
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from rlds_dataset_mod.console import warn
from rlds_dataset_mod.errors import listed
from rlds_dataset_mod.formats.lerobot.encoding import EncodedEpisode
from rlds_dataset_mod.formats.lerobot.export import Export
from rlds_dataset_mod.formats.lerobot.layout import (
    FILES_IN_CHUNK,
    GLOBAL_COLUMNS,
    TASK,
    V3,
    VIDEO_PATHS,
    file_numbers,
)
from rlds_dataset_mod.formats.lerobot.output_folder import OutputFolder, ParquetSeries
from rlds_dataset_mod.formats.lerobot.parts import CAMERA, FRAMES, read_part
from rlds_dataset_mod.formats.lerobot.rlds_files import EXTRAS_INDEX, EXTRAS_LENGTH, EXTRAS_PATH
from rlds_dataset_mod.formats.lerobot.statistics import summarise
from rlds_dataset_mod.formats.lerobot.table_writers import NumberedEpisode, V2Writer, V3Writer
from rlds_dataset_mod.formats.sink import Assembly, Part

_EXTRAS_IN_ROW_GROUP, _EXTRAS_ROW_GROUP_BYTES = 100, 16 << 20


def write_dataset_files(
    parts: Mapping[str, Sequence[Part]], assembly: Assembly, folder: OutputFolder, export: Export
) -> tuple[dict[str, int], int, bytes]:
    """Returns the episodes in each split, the number of frames, and the content of info.json."""
    # lerobot takes episodes from the start when asked for a few, so `train` comes first.
    splits = sorted(parts, key=lambda split: split != "train")
    in_order = [part for split in splits for part in parts[split]]
    records = [part for part in in_order if FRAMES in part.facts]
    videos = {f.key: [part for part in in_order if part.facts.get(CAMERA) == f.key] for f in export.cameras}
    frames = sum(part.facts[FRAMES] for part in records)

    numbering = _Numbering(export)
    writer = V3Writer(folder, export, videos, frames) if export.version == V3 else V2Writer(folder, export)
    with writer, _ExtrasWriter(folder, EXTRAS_PATH) as extras:
        for part in records:
            for encoded in read_part(assembly.location_of(part), part, export):
                episode = numbering.next(encoded)
                writer.add(episode)
                if encoded.extras is not None:
                    extras.add(episode, encoded.extras)
        writer.finish(list(numbering.tasks))
        extras.flush()
    path = VIDEO_PATHS[export.version]
    for camera, files in videos.items():
        folder.place({path.format(video_key=camera, **file_numbers(n)): part for n, part in enumerate(files)})

    episodes = {split: sum(p.episodes for p in parts[split] if FRAMES in p.facts) for split in splits}
    info = export.info(episodes, frames, len(numbering.tasks))
    if len(info["splits"]) > 1:
        ranges = listed(f"{split} is {episodes}" for split, episodes in info["splits"].items())
        warn(
            "lerobot trains on every episode, whatever its split. Give it the episodes of one "
            f"({ranges}), or convert only that one with --splits."
        )
    # Not sorted: policies take the cameras in the order of the features.
    return episodes, frames, json.dumps(info, indent=4).encode() + b"\n"


class _Numbering:
    def __init__(self, export: Export) -> None:
        self._export = export
        self._episodes = self._frames = 0
        self.tasks: dict[str, int] = {}
        widths = (math.prod(export.stat_shapes[key]) for key in export.local_stat_keys)
        bounds = itertools.pairwise(itertools.accumulate(widths, initial=0))
        self._stat_columns = dict(zip(export.local_stat_keys, itertools.starmap(slice, bounds), strict=True))

    def next(self, encoded: EncodedEpisode) -> NumberedEpisode:
        texts, length = encoded.steps.column(TASK).to_pylist(), len(encoded.steps)
        numbers = {
            "episode_index": np.full(length, self._episodes),
            "index": self._frames + np.arange(length),
            "task_index": np.array([self.tasks.setdefault(text, len(self.tasks)) for text in texts]),
        }
        summaries = summarise(np.column_stack([numbers[key] for key in GLOBAL_COLUMNS]), self._export.version)
        stats = {key: encoded.stats[:, columns] for key, columns in self._stat_columns.items()}
        stats |= {key: summaries[:, [position]] for position, key in enumerate(GLOBAL_COLUMNS)}
        columns = dict(zip(encoded.steps.schema.names, encoded.steps.columns, strict=True))
        episode = NumberedEpisode(
            self._episodes, self._frames, pa.table(columns | numbers), list(dict.fromkeys(texts)), stats
        )
        self._episodes += 1
        self._frames += length
        return episode


class _ExtrasWriter(ParquetSeries):
    def __init__(self, folder: OutputFolder, path: str) -> None:
        super().__init__(folder, path)
        self._rows: list[pa.RecordBatch] = []
        self._lengths: list[int] = []
        self._end = self._bytes = 0

    def add(self, episode: NumberedEpisode, row: pa.RecordBatch) -> None:
        self._rows.append(row)
        self._lengths.append(len(episode.steps))
        self._end, self._bytes = episode.number + 1, self._bytes + row.nbytes
        if self._end % _EXTRAS_IN_ROW_GROUP == 0 or self._bytes > _EXTRAS_ROW_GROUP_BYTES:
            self.flush()

    def flush(self) -> None:
        if not self._rows:
            return
        first = self._end - len(self._rows)
        table = pa.Table.from_batches(self._rows)
        table = table.add_column(0, EXTRAS_INDEX, [np.arange(first, self._end)])
        # A file is named by the chunk of its first episode.
        self.write(first - first % FILES_IN_CHUNK, table.add_column(1, EXTRAS_LENGTH, [self._lengths]))
        self._rows, self._lengths, self._bytes = [], [], 0
