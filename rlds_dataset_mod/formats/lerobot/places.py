"""A frame of a video is a few packets, which can be read and decoded without opening the MP4."""

from __future__ import annotations

import posixpath
from collections.abc import Callable
from functools import partial

import numpy as np

from rlds_dataset_mod.episodes.cell import Cell
from rlds_dataset_mod.episodes.column import Column
from rlds_dataset_mod.formats.places import ColumnPlace, Places, PlaceTable
from rlds_dataset_mod.formats.source import StoredEpisode
from rlds_dataset_mod.images.video import Clip, VideoFrame, VideoStream


class VideoPlaces(Places):
    def locate(self, stored: StoredEpisode, column: Column) -> PlaceTable | None:
        cells = () if isinstance(column.items, np.ndarray) else column.items
        frames = [cell.stored for cell in cells if isinstance(cell.stored, VideoFrame)]
        if not frames:
            return None
        clip = frames[0].clip
        # Only the end of its path, so that the table does not depend on where the dataset lies.
        folder = posixpath.dirname(posixpath.commonprefix([clip.stream.file, self.shard.location.url]))
        return {
            "stream": clip.stream._replace(file=clip.stream.file.removeprefix(folder)).to_json(),
            "packets": clip.packets,
            "times": np.array([frame.time for frame in frames], np.int64),
        }

    def reader(self, place: ColumnPlace) -> Callable[[int], Cell]:
        if place.table is None:
            return super().reader(place)
        stream, times = VideoStream.from_json(place.table["stream"]), place.table["times"]
        files = self.shard.files()
        (file,) = (file for file in files if file.url.endswith(stream.file))
        read = partial(file.read_range, files[file] or 0)
        clip = Clip(stream._replace(file=file.url), place.table["packets"], read)
        return lambda position: Cell(VideoFrame(clip, int(times[position])), place.leaf, position)
