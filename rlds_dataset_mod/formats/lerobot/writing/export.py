"""What is settled about an export before it starts, and the info.json that follows from it."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

import numpy as np
import pyarrow as pa

from rlds_dataset_mod.episodes.leaf import Json
from rlds_dataset_mod.formats.lerobot import layout
from rlds_dataset_mod.formats.lerobot.arrays import IMAGE_TYPE, column_type
from rlds_dataset_mod.formats.lerobot.layout import GLOBAL_COLUMNS, POSITION_COLUMNS, V3, DeclaredFeature
from rlds_dataset_mod.formats.lerobot.writing.key_map import KeyMap
from rlds_dataset_mod.formats.lerobot.writing.original import Original
from rlds_dataset_mod.formats.lerobot.writing.statistics import stat_shape
from rlds_dataset_mod.formats.lerobot.writing.video_settings import VideoSettings

# lerobot's own limits on a file of version 3.0.
_MEGABYTES = {"data_files_size_in_mb": 100, "video_files_size_in_mb": 200}
_ONLY_IN_V2 = ("total_videos", "total_chunks")


def as_number(rate: Fraction) -> float:
    return int(rate) if rate.denominator == 1 else float(rate)


@dataclass(frozen=True)
class Export:
    version: str
    rate: Fraction
    robot: str | None
    keys: KeyMap
    declared: Json  # The `features` of info.json.
    video_settings: dict[str, VideoSettings]  # By the camera's key.
    default_task: str
    original: Original | None

    @cached_property
    def fps(self) -> float:
        return as_number(self.rate)

    @cached_property
    def cameras(self) -> list[DeclaredFeature]:
        return [feature for feature in self.keys.features if feature.dtype == "video"]

    @cached_property
    def pictures(self) -> list[str]:
        return [feature.key for feature in self.keys.features if feature.is_picture]

    @cached_property
    def annotations(self) -> list[str]:
        return [feature.key for feature in self.keys.features if feature.indexes_tasks]

    @cached_property
    def global_keys(self) -> list[str]:
        """The columns whose numbers count across the whole dataset, so that no task can know them."""
        return [*GLOBAL_COLUMNS, *self.annotations]

    @cached_property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """That of one statistic, for every feature that is not text."""
        shapes = {f.key: stat_shape(f, self.version) for f in self.keys.features if f.dtype != "string"}
        return shapes | dict.fromkeys(POSITION_COLUMNS, (1,))

    @cached_property
    def stat_shapes(self) -> dict[str, tuple[int, ...]]:
        """Of the features whose statistics lerobot gets."""
        return {
            key: shape
            for key, shape in self.shapes.items()
            # It refuses to merge statistics under such a key unless they are shaped as a camera's.
            if key in self.declared and (key in self.pictures or "image" not in key)
        }

    @cached_property
    def stat_columns(self) -> dict[str, slice]:
        """The statistics that a task computes, and their places when they lie side by side."""
        keys = [key for key in self.shapes if key in self.stat_shapes or key == "frame_index"]
        keys = [key for key in keys if key not in self.global_keys]
        bounds = itertools.pairwise(
            itertools.accumulate((math.prod(self.shapes[k]) for k in keys), initial=0)
        )
        return dict(zip(keys, itertools.starmap(slice, bounds), strict=True))

    @cached_property
    def data_schema(self) -> pa.Schema:
        return pa.schema(
            [(key, _column_type(entry)) for key, entry in self.declared.items() if entry["dtype"] != "video"]
        )

    @cached_property
    def episode_columns(self) -> pa.Schema:
        return self.original.episode_columns if self.original else pa.schema([])

    @cached_property
    def max_data_bytes(self) -> int:
        return round(self._megabytes["data_files_size_in_mb"] * 2**20)

    @cached_property
    def max_video_bytes(self) -> int:
        return round(self._megabytes["video_files_size_in_mb"] * 2**20)

    @cached_property
    def _megabytes(self) -> dict[str, float]:
        stated = self.original.info if self.original else {}
        return {
            key: size if isinstance(size := stated.get(key), int | float) and 0 < size < 1e6 else usual
            for key, usual in _MEGABYTES.items()
        }

    def info(self, splits: dict[str, int], frames: int, tasks: int) -> Json:
        """`splits` has the number of episodes in each, in their order."""
        ranges, episodes = {}, 0
        for split, count in splits.items():
            if count:
                ranges[split] = f"{episodes}:{episodes + count}"
            episodes += count
        chunks = -(-episodes // layout.FILES_IN_CHUNK)
        of_v2 = dict(zip(_ONLY_IN_V2, (episodes * len(self.cameras), chunks), strict=True))
        stated = self.original.info if self.original else {}
        outdated = _ONLY_IN_V2 if self.version == V3 else _MEGABYTES
        return {key: value for key, value in stated.items() if key not in outdated} | {
            "codebase_version": self.version,
            "robot_type": self.robot,
            "fps": stated["fps"] if stated.get("fps") == self.fps else self.fps,
            "total_episodes": episodes,
            "total_frames": frames,
            "total_tasks": tasks,
            **(self._megabytes if self.version == V3 else of_v2),
            "chunks_size": layout.FILES_IN_CHUNK,
            "splits": ranges,
            "data_path": layout.DATA_PATHS[self.version],
            "video_path": layout.VIDEO_PATHS[self.version] if self.cameras else None,
            "features": self.declared,
        }


def _column_type(declaration: Json) -> pa.DataType:
    if declaration["dtype"] == "image":
        return IMAGE_TYPE
    if declaration["dtype"] == "string":
        return pa.string()
    return column_type(np.dtype(declaration["dtype"]), declaration["shape"])
