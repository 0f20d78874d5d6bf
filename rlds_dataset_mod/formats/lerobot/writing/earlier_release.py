"""Continues an export that release 0.2.0 began. Nothing else needs this module."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from rlds_dataset_mod.episodes.leaf import Leaf, Role
from rlds_dataset_mod.episodes.schema import Schema
from rlds_dataset_mod.formats.lerobot.arrays import to_column
from rlds_dataset_mod.formats.lerobot.layout import POSITION_COLUMNS, V3
from rlds_dataset_mod.formats.lerobot.rlds_files import episode_check, extras_schema, side_schema
from rlds_dataset_mod.formats.lerobot.writing.blocks import (
    LENGTH,
    STATS,
    Block,
    as_rows,
    place_key,
    read_triples,
)
from rlds_dataset_mod.formats.lerobot.writing.encoding import pixels_key
from rlds_dataset_mod.formats.lerobot.writing.export import Export
from rlds_dataset_mod.formats.lerobot.writing.key_map import KeyMap, map_keys
from rlds_dataset_mod.formats.lerobot.writing.original import Original
from rlds_dataset_mod.formats.lerobot.writing.parts import CAMERA
from rlds_dataset_mod.formats.lerobot.writing.statistics import KEPT_PIXELS_A_FRAME, stat_names
from rlds_dataset_mod.formats.sink import Assembly, Part
from rlds_dataset_mod.storage import Location

VIDEO_EPISODES = (
    "video_episodes"  # Marks its parts. For each camera, the episodes in each of the task's videos.
)
_MASK_OR_DEPTH = re.compile(r"depth|mask|segment|(^|[^a-z])seg([^a-z]|$)", re.IGNORECASE)
_INSTRUCTION_NAMES = ("language_instruction", "natural_language_instruction", "instruction", "task")


def earlier_original(original: Original) -> Original:
    """0.2.0 took keys and names from a LeRobot source, but stored its features as any other source's."""
    features = {
        key: source._replace(declaration=source.declaration | {"dtype": "image"})
        if source.declaration["dtype"] == "video"
        else source
        for key, source in original.features.items()
        if key == source.leaf.key
    }
    order = {key: entry for key, entry in original.info["features"].items() if key not in POSITION_COLUMNS}
    return Original("", {"features": order}, features, original.task_key, frozenset(), pa.schema([]), {})


def earlier_keys(schema: Schema, version: str, codec: str, original: Original | None) -> KeyMap:
    """0.2.0 went by names alone."""
    texts = [
        leaf
        for leaf in schema.leaves.values()
        if len(leaf.levels) == leaf.per_step
        and ((leaf.is_text and not leaf.shape) or (leaf.dtype, leaf.shape) == (np.int32, (512,)))
    ]
    instruction = next((leaf for leaf in texts if original and leaf.key == original.task_key), None) or min(
        (leaf for leaf in texts if leaf.path[-1] in _INSTRUCTION_NAMES),
        key=lambda leaf: (not leaf.is_text, _INSTRUCTION_NAMES.index(leaf.path[-1]), not leaf.per_step),
        default=None,
    )

    def role(leaf: Leaf) -> Role:
        return (
            "instruction" if leaf is instruction else "mask" if _MASK_OR_DEPTH.search(leaf.key) else "camera"
        )

    stated = schema.replace(*(leaf.replace(role=role(leaf)) for leaf in schema.leaves.values()))
    keys = map_keys(stated, version, codec, original)
    keys.features = [dataclasses.replace(f, dtype="string") if f.indexes_tasks else f for f in keys.features]
    return keys


def upgraded(parts: Sequence[Part], assembly: Assembly, export: Export) -> list[Part]:
    """Gives its parts the facts that today's have. A task wrote its videos, and then its records."""
    result, videos = [], dict[str, list[int]]()
    for part in parts:
        facts, task = part.facts, int(part.file.partition("-")[0])
        if "task" in facts or (CAMERA in facts and export.version != V3):
            pass
        elif CAMERA in facts:
            facts = facts | {"task": task, "number": len(videos.setdefault(facts[CAMERA], []))}
            videos[facts[CAMERA]].append(part.episodes)
        else:
            facts = facts | {
                "task": task,
                "bytes": part.size,
                "blocks": part.episodes,
                VIDEO_EPISODES: videos,
            }
            blocks = read_blocks(assembly.location_of(part), dataclasses.replace(part, facts=facts), export)
            facts["tasks"] = list(dict.fromkeys(text for block in blocks for text in block.tasks(export)))
            videos = {}
        result.append(dataclasses.replace(part, facts=facts))
    return result


def read_blocks(location: Location, part: Part, export: Export) -> Iterator[Block]:
    """Its records hold one episode each, without their schemas."""
    features, data = export.keys.features, export.data_schema
    fields = [data.field(f.key) for f in features if f.dtype != "video"]
    fields += [data.field("timestamp"), data.field("frame_index")]
    for key in export.pictures:
        fields.append(
            pa.field(pixels_key(key), pa.list_(pa.float32(), KEPT_PIXELS_A_FRAME * export.shapes[key][0]))
        )
    of_steps, of_extras = pa.schema([*fields, ("task_index", pa.string())]), extras_schema(export.keys.extras)
    numeric = [f.key for f in features if not f.is_picture and not f.leaf.is_text]
    videos = {
        camera: iter([(number, position) for number, count in enumerate(counts) for position in range(count)])
        for camera, counts in part.facts[VIDEO_EPISODES].items()
    }
    starts = dict.fromkeys(videos, 0)
    for stored_steps, stored_stats, stored_extras in read_triples(location, part):
        steps = pa.table(pa.ipc.read_record_batch(stored_steps, of_steps))
        stats = np.frombuffer(stored_stats, "<f8").reshape(len(stat_names(export.version)) - 1, -1)
        stats = np.vstack([stats, np.full(stats.shape[1], len(steps))])
        episodes = {LENGTH: [len(steps)], STATS: to_column(stats.reshape(1, -1))}
        for camera, places in videos.items():
            number, position = next(places)
            start = starts[camera] if position else 0
            episodes[place_key(camera)] = to_column(np.array([[number, start]]))
            starts[camera] = start + len(steps)
        extras = pa.ipc.read_record_batch(stored_extras, of_extras).columns if of_extras else []
        check = pa.array([episode_check({key: as_rows(steps[key], 1) for key in numeric})], pa.uint64())
        side_rows = pa.table([[""], [""], check, *extras], schema=side_schema(export.keys.extras))
        yield Block(steps, pa.table(episodes), side_rows)
