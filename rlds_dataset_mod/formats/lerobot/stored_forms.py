"""Looks at a few stored episodes, for what info.json does not say."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np

from rlds_dataset_mod.episodes.leaf import STRING
from rlds_dataset_mod.errors import DataError, RldsModError
from rlds_dataset_mod.formats.lerobot.layout import ANNOTATION_PREFIX, MODALITY_FILE
from rlds_dataset_mod.formats.lerobot.metadata import EpisodeEntry, Metadata
from rlds_dataset_mod.formats.lerobot.pictures import EmbeddedForm, describe_embedded
from rlds_dataset_mod.formats.lerobot.table_reading import EpisodeTable, read_values
from rlds_dataset_mod.formats.lerobot.video_reading import VideoFile, VideoForm
from rlds_dataset_mod.storage.json_files import read_json

T = TypeVar("T")

_EPISODES_TO_TRY = 8


@dataclass
class FirstEpisodes:
    """Passes over damage, which whoever reads the episode reports."""

    metadata: Metadata
    entries: Sequence[EpisodeEntry]
    cameras: list[str]
    tasks: dict[int, bytes]

    def image(self, key: str) -> EmbeddedForm | None:
        for files in self._columns(key, STRING):
            with suppress(DataError):
                return describe_embedded(files[0])
        return None

    def video(self, key: str) -> VideoForm | None:
        position = self.cameras.index(key)
        files = dict.fromkeys(entry.videos[position].file for entry in self.entries)
        for file in _spread([file for file in files if file.size]):
            with suppress(DataError), closing(VideoFile(file)) as video:
                if form := video.form():
                    return form
        return None

    def indexes_tasks(self, key: str) -> bool:
        """As modality.json says. Where it does not name a column of annotations, as the values suggest."""
        if key in self._annotations or not key.startswith(ANNOTATION_PREFIX):
            return key in self._annotations
        columns = self._columns(key, np.dtype(np.int64))
        return all(set(values.tolist()) <= self.tasks.keys() for values in columns)

    @cached_property
    def _annotations(self) -> set[str]:
        file = self.metadata.file(MODALITY_FILE)
        # Only GR00T needs the file, so one of another shape is no reason to refuse the dataset.
        with suppress(RldsModError, AttributeError, TypeError):
            named = (file.size and read_json(file.location).get("annotation")) or {}
            return {(of or {}).get("original_key") or ANNOTATION_PREFIX + name for name, of in named.items()}
        return set()

    def _columns(self, key: str, dtype: np.dtype) -> Iterator[np.ndarray]:
        for entry in _spread([entry for entry in self.entries if entry.data.size]):
            with suppress(DataError), closing(EpisodeTable(entry.data, "episode_index", (key,))) as table:
                yield read_values(table.rows(entry.number, entry.length), key, dtype)


def _spread(items: list[T]) -> list[T]:
    return items[:: max(len(items) // _EPISODES_TO_TRY, 1)]
