"""Consecutive episodes as Arrow tables. Fixed costs are then paid for a block, and not for each episode."""

from __future__ import annotations

import itertools
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from rlds_dataset_mod.errors import DataError, RldsModError
from rlds_dataset_mod.formats.lerobot.arrays import IMAGE_TYPE, to_column
from rlds_dataset_mod.formats.lerobot.layout import V3
from rlds_dataset_mod.formats.lerobot.writing.encoding import EncodedEpisode
from rlds_dataset_mod.formats.lerobot.writing.export import Export
from rlds_dataset_mod.formats.sink import Part
from rlds_dataset_mod.records.framing import ByteSink, RecordReader, write_record
from rlds_dataset_mod.storage import Location

LENGTH, STATS, OWN = "length", "stats", "own"


class VideoPlace(NamedTuple):
    file: int
    frame: int


class Block(NamedTuple):
    # The data's columns that a task can fill, those that index the tasks as text, and some pixels.
    steps: pa.Table
    # LENGTH, STATS, the source's OWN columns, and for each camera its VideoPlace among the task's videos.
    episodes: pa.Table
    side_rows: pa.Table

    def tasks(self, export: Export) -> list[str]:
        """In the order in which they are first used."""
        columns = (self.steps[key].unique().to_pylist() for key in ("task_index", *export.annotations))
        return list(dict.fromkeys(itertools.chain.from_iterable(columns)))


def make_block(
    episodes: Sequence[EncodedEpisode], places: Sequence[Mapping[str, VideoPlace]], export: Export
) -> Block:
    steps = {}
    for key, first in episodes[0].columns.items():
        pieces = [episode.columns[key] for episode in episodes]
        if isinstance(first, np.ndarray):
            steps[key] = to_column(np.concatenate(pieces))
        elif key in export.pictures:
            steps[key] = pa.array([(file, None) for files in pieces for file in files], IMAGE_TYPE)
        else:
            steps[key] = pa.array(itertools.chain.from_iterable(pieces), pa.string())
    rows = {
        LENGTH: pa.array([episode.length for episode in episodes]),
        STATS: to_column(np.array([episode.stats.ravel() for episode in episodes])),
    }
    for camera in places[0]:
        rows[place_key(camera)] = to_column(np.array([place[camera] for place in places]))
    if columns := export.episode_columns:
        own = [episode.own_columns for episode in episodes]
        rows[OWN] = (
            pa.array(own, pa.struct(columns)) if export.version == V3 else pa.array(map(json.dumps, own))
        )
    side_rows = pa.Table.from_batches([episode.side_row for episode in episodes]).combine_chunks()
    return Block(pa.table(steps), pa.table(rows), side_rows)


def place_key(camera: str) -> str:
    return f"videos/{camera}"


def as_rows(column: pa.ChunkedArray, width: int) -> np.ndarray:
    """The numbers of a column of a block, whatever lists they lie in."""
    values = column.combine_chunks()
    while values.type.num_fields:
        values = values.flatten()
    return values.to_numpy(zero_copy_only=False).reshape(-1, width)


def write_block(file: ByteSink, block: Block) -> None:
    for table in block:
        content = pa.BufferOutputStream()
        with pa.ipc.new_stream(content, table.schema) as writer:
            writer.write_table(table)
        write_record(file, [memoryview(content.getvalue()).cast("B")])


def read_blocks(location: Location, part: Part) -> Iterator[Block]:
    for records in read_triples(location, part):
        yield Block(*(pa.ipc.open_stream(record).read_all() for record in records))


def read_triples(location: Location, part: Part) -> Iterator[list[pa.Buffer]]:
    with location.open(part.size, read_ahead_to=part.size) as stream:
        reader = RecordReader(stream, str(location), size=part.size)
        try:
            while (first := reader.read()) is not None:
                yield [pa.py_buffer(record or b"") for record in (first, reader.read(), reader.read())]
        except DataError:
            raise changed_part(location) from None


def changed_part(location: Location) -> RldsModError:
    location.remove()
    return RldsModError(
        f"{location} changed after it was written; the disk may be failing. "
        "Run the same command to write it again."
    )
