"""What is settled about an export before it starts, and the info.json that follows from it."""

from __future__ import annotations

from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

import numpy as np
import pyarrow as pa

from rlds_dataset_mod.episodes.leaf import Json
from rlds_dataset_mod.formats.lerobot import layout
from rlds_dataset_mod.formats.lerobot.arrays import IMAGE_TYPE, column_type
from rlds_dataset_mod.formats.lerobot.key_map import KeyMap
from rlds_dataset_mod.formats.lerobot.layout import GLOBAL_COLUMNS, POSITION_COLUMNS, V3, DeclaredFeature
from rlds_dataset_mod.formats.lerobot.statistics import stat_shape
from rlds_dataset_mod.formats.lerobot.video_writing import MAX_FILE_MEGABYTES, video_info

MAX_DATA_MEGABYTES = 100


@dataclass(frozen=True)
class Export:
    version: str
    codec: str  # "none" where pictures lie in the tables.
    rate: Fraction
    keys: KeyMap
    default_task: str
    earlier: Json  # The info.json of a LeRobot source, which has names and units that RLDS has no place for.

    @property
    def fps(self) -> float:
        return int(self.rate) if self.rate.denominator == 1 else float(self.rate)

    @cached_property
    def cameras(self) -> list[DeclaredFeature]:
        return [feature for feature in self.keys.features if feature.dtype == "video"]

    @cached_property
    def stat_shapes(self) -> dict[str, tuple[int, ...]]:
        shapes = {feature.key: stat_shape(feature, self.version) for feature in self.keys.features}
        return {key: shape for key, shape in shapes.items() if shape} | dict.fromkeys(POSITION_COLUMNS, (1,))

    @cached_property
    def local_stat_keys(self) -> list[str]:
        """Those whose statistics a task can compute alone."""
        return [key for key in self.stat_shapes if key not in GLOBAL_COLUMNS]

    @cached_property
    def data_schema(self) -> pa.Schema:
        fields = [(f.key, _column_type(f)) for f in self.keys.features if f.dtype != "video"]
        return pa.schema([*fields, *POSITION_COLUMNS.items()])

    def info(self, splits: dict[str, int], frames: int, tasks: int) -> Json:
        """`splits` has the number of episodes in each, in their order."""
        ranges, episodes = {}, 0
        for split, count in splits.items():
            if count:
                ranges[split] = f"{episodes}:{episodes + count}"
            episodes += count
        features = {feature.key: self._declaration(feature) for feature in self.keys.features}
        # Policies take the cameras in this order, so a LeRobot source keeps its own.
        features = {
            key: features[key] for key in self.earlier.get("features", ()) if key in features
        } | features
        for key, dtype in POSITION_COLUMNS.items():
            features[key] = {"dtype": dtype, "shape": [1], "names": None}
        if self.version == V3:
            of_version = {
                "data_files_size_in_mb": MAX_DATA_MEGABYTES,
                "video_files_size_in_mb": MAX_FILE_MEGABYTES,
            }
        else:
            chunks = -(-episodes // layout.FILES_IN_CHUNK)
            of_version = {"total_videos": episodes * len(self.cameras), "total_chunks": chunks}
        return {
            "codebase_version": self.version,
            "robot_type": self.earlier.get("robot_type"),
            "fps": self.fps,
            "total_episodes": episodes,
            "total_frames": frames,
            "total_tasks": tasks,
            **of_version,
            "chunks_size": layout.FILES_IN_CHUNK,
            "splits": ranges,
            "data_path": layout.DATA_PATHS[self.version],
            "video_path": layout.VIDEO_PATHS[self.version] if self.cameras else None,
            "features": features,
        }

    def modality(self) -> Json:
        """GR00T's modality.json. Nothing tells which numbers are a gripper's, so each vector is one group."""
        vectors = {f.key: {"start": 0, "end": f.shape[0]} for f in self.keys.features if len(f.shape) == 1}
        groups = {"state": "observation.state", "action": "action"}
        return {
            **{name: {name: vectors[key]} if key in vectors else {} for name, key in groups.items()},
            "video": {
                f.key.removeprefix(layout.CAMERA_PREFIX): {"original_key": f.key} for f in self.cameras
            },
            "annotation": {"human.task_description": {"original_key": "task_index"}},
        }

    def _declaration(self, feature: DeclaredFeature) -> Json:
        earlier = self.earlier.get("features", {}).get(feature.key, {})
        declared: Json = {"dtype": feature.dtype, "shape": list(feature.shape), "names": None}
        if not feature.is_picture:
            keeps_names = earlier.get("shape") == declared["shape"]
            return declared | {"names": earlier.get("names") if keeps_names else None}
        # Without these names, training takes the first axis for the channels.
        declared["names"] = ["height", "width", "channels"]
        depth_key = "is_depth_map" if self.version == V3 else "video.is_depth_map"
        if feature.dtype == "video":
            declared["info"] = video_info(feature, self.codec, self.fps) | {depth_key: False}
        elif feature.leaf.dtype != np.uint8:
            unit = (earlier.get("info") or {}).get("depth_unit")
            declared["info"] = {"is_depth_map": True} | ({"depth_unit": unit} if unit else {})
        return declared


def _column_type(feature: DeclaredFeature) -> pa.DataType:
    if feature.dtype == "image":
        return IMAGE_TYPE
    return pa.string() if feature.dtype == "string" else column_type(feature.leaf.dtype, feature.shape)
