"""The LeRobot datasets that an output is made from, and should resemble."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from rlds_dataset_mod.episodes.leaf import Json, Leaf
from rlds_dataset_mod.episodes.schema import Schema
from rlds_dataset_mod.errors import RldsModError, listed
from rlds_dataset_mod.formats.lerobot.layout import STATS_FILE, V3
from rlds_dataset_mod.formats.lerobot.shards import LeRobotShard
from rlds_dataset_mod.formats.lerobot.source import LeRobotSource
from rlds_dataset_mod.formats.lerobot.stored_file import OpenFile
from rlds_dataset_mod.formats.sink import Touched
from rlds_dataset_mod.images.video import Clip, VideoFrame
from rlds_dataset_mod.storage.json_files import read_json

_SHARDS_TO_TRY = 8


class SourceFeature(NamedTuple):
    key: str  # In LeRobot.
    declaration: Json  # Its entry in info.json.
    leaf: Leaf  # As it was read.


@dataclass(frozen=True)
class Original:
    """Of a merge, it is mostly the first source."""

    version: str
    info: Json
    features: dict[str, SourceFeature]  # By the output's key, which is another if a mod renamed the feature.
    task_key: str | None
    derived_keys: frozenset[str]  # Those that reading added, and that writing therefore leaves out.
    episode_columns: pa.Schema  # Unusual ones in the table of episodes. Version 2.1 has no types for them.
    stats: Json  # Its stats.json.


def find_original(
    sources: Sequence[LeRobotSource],
    schema: Schema,
    touched: Touched,
    version: str,
    warn: Callable[[str], None],
) -> Original:
    first = sources[0]
    source_keys = {key: touched.source_keys.get(key, key) for key in schema.leaves}
    stored_keys, declared = first.stored_keys, first.declared["features"]
    features = {
        key: SourceFeature(stored_keys[old], declared[stored_keys[old]], first.schema.leaves[old])
        for key, old in source_keys.items()
        if old in stored_keys
    }
    columns = _episode_columns(sources, version)
    if left := sorted({name for source in sources for name in source.episode_columns} - {*columns.names}):
        warn(f"these columns of the table of episodes are not carried over: {listed(left)}.")
    if columns.names and touched.step_filters:
        warn(
            f"these columns of the table of episodes are copied as they are: {listed(columns.names)}. "
            "If they number steps, they are out of date wherever a mod drops some."
        )
    stats = {}
    if len(sources) == 1 and first.version == version:
        with suppress(RldsModError):  # They are computed in any case.
            stats = read_json(first.folder / STATS_FILE)
    return Original(
        version=first.version,
        info=first.declared,
        features=features,
        task_key=next((key for key, old in source_keys.items() if old == first.task_key), None),
        derived_keys=frozenset(schema.leaves).intersection(*(source.derived_keys for source in sources)),
        episode_columns=columns,
        stats=stats,
    )


def first_clips(source: LeRobotSource, leaves: Sequence[Leaf]) -> dict[str, Clip]:
    """For each of these cameras, its video in the first episode that is sound."""
    clips: dict[str, Clip] = {}
    shards = (shard for shards in source.splits.values() for shard in shards if shard.size and shard.episodes)
    for shard in itertools.islice(shards, _SHARDS_TO_TRY):
        for stored in shard.read(0, min(shard.episodes, _SHARDS_TO_TRY)) if leaves else ():
            for leaf in leaves:
                with suppress(RldsModError):  # The run itself reports damage, or skips it.
                    if isinstance(
                        frame := stored.open(source.schema).column(leaf).cells()[0].stored, VideoFrame
                    ):
                        clips.setdefault(leaf.key, frame.clip)
            if len(clips) == len(leaves):
                return clips
    return clips


def _episode_columns(sources: Sequence[LeRobotSource], version: str) -> pa.Schema:
    names = [name for name in sources[0].episode_columns if all(name in s.episode_columns for s in sources)]
    if not names or any(source.version != version for source in sources):
        return pa.schema([])
    if version != V3:
        return pa.schema([(name, pa.null()) for name in names])
    shards = (shard for source in sources for shards in source.splits.values() for shard in shards)
    schemas = []
    for table in dict.fromkeys(e.table for s in shards if isinstance(s, LeRobotShard) for e in s.entries):
        with OpenFile(table) as file:
            schemas.append(pa.schema([field for field in pq.read_schema(file) if field.name in names]))
    try:
        return pa.unify_schemas(schemas, promote_options="permissive")
    except pa.ArrowException:
        return pa.schema([])
