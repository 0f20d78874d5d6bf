"""The files and keys of a LeRobot dataset, which reading and writing share."""

from __future__ import annotations

from dataclasses import dataclass

from rlds_dataset_mod.episodes.leaf import Leaf

V3, V2 = "v3.0", "v2.1"
FILES_IN_CHUNK = 1000
DATA_PATHS = {
    V3: "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet",
    V2: "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet",
}
VIDEO_PATHS = {
    V3: "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4",
    V2: "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4",
}
TASKS_FILES = {V3: "meta/tasks.parquet", V2: "meta/tasks.jsonl"}
EPISODES_FOLDER = "meta/episodes"
EPISODES_PATH = EPISODES_FOLDER + "/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
STATS_FILE = "meta/stats.json"
V2_EPISODES_FILE = "meta/episodes.jsonl"
V2_STATS_FILE = "meta/episodes_stats.jsonl"
MODALITY_FILE = "meta/modality.json"

CAMERA_PREFIX = "observation.images."
ANNOTATION_PREFIX = "annotation."  # GR00T's columns of indexes into the tasks.
VECTOR_KEYS = ("action", "observation.state")  # They stay vectors even with one number.
TASK = "task"
# Every dataset declares these. The last three count across the whole dataset.
GLOBAL_COLUMNS = ("episode_index", "index", "task_index")
POSITION_COLUMNS = {"timestamp": "float32", "frame_index": "int64", **dict.fromkeys(GLOBAL_COLUMNS, "int64")}
INSTRUCTION_KEY = "steps/language_instruction"


@dataclass(frozen=True)
class DeclaredFeature:
    """An entry of info.json's `features`, and the step feature that has the same values."""

    key: str
    dtype: str  # "video", "image", "string" or the name of a NumPy type.
    shape: tuple[int, ...]  # For a picture, always height, width and channels.
    leaf: Leaf

    @property
    def is_picture(self) -> bool:
        return self.dtype in ("video", "image")

    @property
    def indexes_tasks(self) -> bool:
        """Whether it is stored as indexes into the tasks, and read as their text."""
        return self.leaf.is_text and self.dtype != "string"


def file_numbers(number: int) -> dict[str, int]:
    """The fields that the paths of either version have for the file or episode of this number."""
    chunk, file = divmod(number, FILES_IN_CHUNK)
    return {"chunk_index": chunk, "file_index": file, "episode_chunk": chunk, "episode_index": number}
