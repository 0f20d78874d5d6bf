"""What a task leaves: finished videos, and one part with the rest of its episodes as checksummed records."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
import pyarrow as pa

from rlds_dataset_mod.errors import DataError, RldsModError
from rlds_dataset_mod.formats.lerobot.encoding import EncodedEpisode, staged_schema
from rlds_dataset_mod.formats.lerobot.export import Export
from rlds_dataset_mod.formats.lerobot.layout import V3
from rlds_dataset_mod.formats.lerobot.rlds_files import extras_schema
from rlds_dataset_mod.formats.lerobot.statistics import stat_names
from rlds_dataset_mod.formats.lerobot.video_writing import VideoJoiner
from rlds_dataset_mod.formats.sink import Part, PartFiles
from rlds_dataset_mod.records.framing import RecordReader, write_record
from rlds_dataset_mod.storage import Location

# A part's facts have one of these: the key of its camera, or the number of frames in its records.
CAMERA, FRAMES = "camera", "frames"


@contextmanager
def write_parts(files: PartFiles, export: Export) -> Iterator[Callable[[EncodedEpisode | None], None]]:
    with ExitStack() as stack:
        joiners = {
            camera.key: stack.enter_context(VideoJoiner(files, {CAMERA: camera.key}, export.rate))
            for camera in (export.cameras if export.version == V3 else ())
        }
        records = None

        def write(episode: EncodedEpisode | None) -> None:
            nonlocal records
            if episode is None:
                return
            part, file = records = records or stack.enter_context(files.create())
            extras = b"" if episode.extras is None else episode.extras.serialize()
            for content in (episode.steps.serialize(), episode.stats.astype("<f8").tobytes(), extras):
                write_record(file, [memoryview(content).cast("B")])
            part.episodes += 1
            part.facts[FRAMES] = part.facts.get(FRAMES, 0) + len(episode.steps)
            for camera, video in episode.videos.items():
                if joiners:
                    joiners[camera].add(video, len(episode.steps))
                else:
                    with files.create() as (video_part, video_file):
                        video_file.write(video)
                        video_part.episodes, video_part.facts = 1, {CAMERA: camera}

        yield write
        for joiner in joiners.values():
            joiner.finish()


def read_part(location: Location, part: Part, export: Export) -> Iterator[EncodedEpisode]:
    """Its episodes, without their videos."""
    of_steps, of_extras = staged_schema(export), extras_schema(export.keys.extras)
    with location.open(part.size, read_ahead_to=part.size) as stream:
        reader = RecordReader(stream, str(location), size=part.size)
        for _ in range(part.episodes):
            try:
                steps, stats, extras = (reader.read() or b"" for _ in range(3))
            except DataError:
                location.remove()
                raise RldsModError(
                    f"{location} changed after it was written; the disk may be failing. "
                    "Run the same command to write it again."
                ) from None
            yield EncodedEpisode(
                steps=pa.ipc.read_record_batch(pa.py_buffer(steps), of_steps),
                stats=np.frombuffer(stats, "<f8").reshape(len(stat_names(export.version)), -1),
                extras=pa.ipc.read_record_batch(pa.py_buffer(extras), of_extras) if extras else None,
                videos={},
            )
