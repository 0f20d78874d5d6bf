"""What a task leaves: videos, and parts that hold the rest of its episodes in blocks."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import TypedDict

from rlds_dataset_mod.formats.lerobot.layout import FILES_IN_CHUNK, V3
from rlds_dataset_mod.formats.lerobot.writing.blocks import VideoPlace, make_block, write_block
from rlds_dataset_mod.formats.lerobot.writing.encoding import EncodedEpisode
from rlds_dataset_mod.formats.lerobot.writing.export import Export
from rlds_dataset_mod.formats.lerobot.writing.video_files import MAX_FILE_SECONDS, Mp4Writer, Video, as_file
from rlds_dataset_mod.formats.sink import Part, PartFiles

CAMERA = "camera"  # Only a video's facts have it.
# A block becomes a row group, all of which a reader decodes to get one episode.
_BLOCK_FRAMES, _BLOCK_BYTES = 2048, 1 << 20
_MAX_OPEN_VIDEOS = 4  # Of one camera, whose sources' encoders had different settings.


class VideoFacts(TypedDict):
    """Of a part of version 3.0. In 2.1, a video is one episode's, and only its camera is known."""

    camera: str
    task: int
    number: int  # Among the task's videos of this camera and split.
    frames: int
    delay: int
    parameters: str


class TableFacts(TypedDict):
    task: int
    frames: int
    blocks: int
    bytes: int  # Of the columns that the dataset gets.
    tasks: list[str]
    encoded_because: dict[str, dict[str, int]]  # For each camera, how many episodes had each reason.


@contextmanager
def write_parts(files: PartFiles, export: Export) -> Iterator[Callable[[EncodedEpisode | None], None]]:
    with ExitStack() as stack:
        tables = stack.enter_context(_TableParts(files, export))
        cameras = {f.key: stack.enter_context(_VideoParts(files, f.key, export)) for f in export.cameras}

        def write(episode: EncodedEpisode | None) -> None:
            if episode:
                tables.add(episode, {key: cameras[key].add(video) for key, video in episode.videos.items()})

        yield write
        for videos in cameras.values():
            videos.finish()
        tables.finish()


def has_room(frames: int, size: int, export: Export) -> bool:
    """Whether one video file may hold this much."""
    return size <= export.max_video_bytes and frames <= MAX_FILE_SECONDS * export.rate


class _TableParts(ExitStack):
    _facts: TableFacts

    def __init__(self, files: PartFiles, export: Export) -> None:
        super().__init__()
        self._files, self._export = files, export
        self._episodes: list[EncodedEpisode] = []
        self._places: list[dict[str, VideoPlace]] = []
        self._frames = self._bytes = 0
        self._part: Part | None = None

    def add(self, episode: EncodedEpisode, places: dict[str, VideoPlace]) -> None:
        episode.videos = {}  # They are written, and would only take memory.
        self._episodes.append(episode)
        self._places.append(places)
        self._frames += episode.length
        self._bytes += episode.column_bytes() + episode.side_row.nbytes
        held = self._bytes + len(self._episodes) * episode.stats.nbytes
        if self._frames >= _BLOCK_FRAMES or held >= min(_BLOCK_BYTES, self._export.max_data_bytes):
            self._write_block()

    def finish(self) -> None:
        self._write_block()
        self._end_part()

    def _write_block(self) -> None:
        if not self._episodes:
            return
        if self._part and (
            self._part.episodes >= FILES_IN_CHUNK
            or self._facts["bytes"] + self._bytes > self._export.max_data_bytes
        ):
            self._end_part()
        if self._part is None:
            self._part, self._file = self.enter_context(self._files.create())
            self._facts = TableFacts(
                task=self._files.task, frames=0, blocks=0, bytes=0, tasks=[], encoded_because={}
            )
        block, facts = make_block(self._episodes, self._places, self._export), self._facts
        write_block(self._file, block)
        self._part.episodes += len(self._episodes)
        facts["frames"] += self._frames
        facts["bytes"] += self._bytes
        facts["blocks"] += 1
        facts["tasks"] = list(dict.fromkeys([*facts["tasks"], *block.tasks(self._export)]))
        for camera in self._places[0]:
            reasons = Counter(episode.encoded_because[camera] for episode in self._episodes)
            facts["encoded_because"][camera] = dict(reasons + Counter(facts["encoded_because"].get(camera)))
        self._episodes, self._places, self._frames, self._bytes = [], [], 0, 0

    def _end_part(self) -> None:
        if self._part:
            self._part.facts, self._part = dict(self._facts), None
            self.close()


@dataclass
class _OpenVideo:
    writer: Mp4Writer
    number: int
    episodes: int = 0


class _VideoParts(ExitStack):
    """Writes one camera's episodes end to end, into as few parts as the limits on a file allow."""

    def __init__(self, files: PartFiles, camera: str, export: Export) -> None:
        super().__init__()
        self._files, self._camera, self._export = files, camera, export
        self._open: dict[tuple[str, int], _OpenVideo] = {}
        self._begun = 0

    def add(self, video: Video) -> VideoPlace:
        if self._export.version != V3:
            with self._files.create() as (part, file):
                file.write(as_file(video, self._export.rate))
                part.episodes, part.facts = 1, {CAMERA: self._camera}
            return VideoPlace(0, 0)
        kind = video.parameters, video.delay
        if (last := self._open.get(kind)) and not has_room(
            last.writer.frames + len(video.packets), last.writer.size + video.size, self._export
        ):
            self._end(kind)
        if kind not in self._open:
            if len(self._open) == _MAX_OPEN_VIDEOS:
                self._end(next(iter(self._open)))
            writer = self.enter_context(Mp4Writer(self._export.rate, video.delay))
            with video.template() as template:
                writer.start(template)
            self._open[kind] = _OpenVideo(writer, self._begun)
            self._begun += 1
        current = self._open[kind]
        place = VideoPlace(current.number, current.writer.frames + video.first)
        current.writer.add(video.packets)
        current.episodes += 1
        return place

    def finish(self) -> None:
        for kind in list(self._open):
            self._end(kind)

    def _end(self, kind: tuple[str, int]) -> None:
        video = self._open.pop(kind)
        facts = VideoFacts(
            camera=self._camera,
            task=self._files.task,
            number=video.number,
            frames=video.writer.frames,
            parameters=kind[0],
            delay=kind[1],
        )
        with self._files.create() as (part, file):
            video.writer.finish(file)
            part.episodes, part.facts = video.episodes, dict(facts)
