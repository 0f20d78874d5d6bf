"""Makes the tasks' videos the dataset's."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from functools import partial

from rlds_dataset_mod.episodes.leaf import Json
from rlds_dataset_mod.formats.lerobot.layout import V3, VIDEO_PATHS, file_numbers
from rlds_dataset_mod.formats.lerobot.stored_file import OpenFile, StoredFile
from rlds_dataset_mod.formats.lerobot.writing.blocks import VideoPlace, changed_part
from rlds_dataset_mod.formats.lerobot.writing.export import Export
from rlds_dataset_mod.formats.lerobot.writing.output_folder import OutputFolder, place_parts
from rlds_dataset_mod.formats.lerobot.writing.parts import CAMERA, has_room
from rlds_dataset_mod.formats.lerobot.writing.video_files import Mp4Writer, open_stream, read_packets
from rlds_dataset_mod.formats.provenance import file_checksum
from rlds_dataset_mod.formats.sink import Assembly, Part
from rlds_dataset_mod.storage import Location

_WORTH_WORKERS = 256 << 20  # Fewer bytes are joined sooner than workers start.
# For a split and a task, and then a camera and the number of one of that task's videos: where it begins.
VideoPlaces = dict[tuple[str, int], dict[str, dict[int, VideoPlace]]]


@dataclass
class _File:
    name: str
    number: int
    parts: list[tuple[Location, Part]] = field(default_factory=list)
    frames: int = 0
    size: int = 0


def assemble_videos(
    parts: Sequence[Part], assembly: Assembly, folder: OutputFolder, export: Export
) -> VideoPlaces:
    """`parts` are the videos, in the order of their tasks."""
    places: VideoPlaces = {}
    files: list[_File] = []
    for camera in export.video_settings:
        own, first = [part for part in parts if part.facts[CAMERA] == camera], len(files)
        if export.version == V3:  # A task may finish its videos in another order than it began them.
            tasks = {task: n for n, task in enumerate(dict.fromkeys((p.split, p.facts["task"]) for p in own))}
            own.sort(key=lambda part: (tasks[part.split, part.facts["task"]], part.facts["number"]))
        # Joining writes each packet again, which would hold up a conversion that fills many cores.
        may_join = export.version == V3 and export.original is not None
        last: dict[tuple[object, object], _File] = {}
        for part in own:
            facts, frames = part.facts, part.facts.get("frames", 0)
            kind = facts.get("parameters"), facts.get("delay")
            file = last.get(kind) if may_join and kind[0] else None
            if file is None or not has_room(file.frames + frames, file.size + part.size, export):
                number = len(files) - first
                name = VIDEO_PATHS[export.version].format(video_key=camera, **file_numbers(number))
                files.append(file := _File(name, number))
                last[kind] = file
            if export.version == V3:
                of_camera = places.setdefault((part.split, facts["task"]), {}).setdefault(camera, {})
                of_camera[facts["number"]] = VideoPlace(file.number, file.frames)
            file.parts.append((assembly.location_of(part), part))
            file.frames, file.size = file.frames + frames, file.size + part.size
    to_join = [file for file in files if len(file.parts) > 1]
    join, is_much = (
        partial(_join, assembly.folder, export.rate),
        sum(f.size for f in to_join) > _WORTH_WORKERS,
    )
    for written in assembly.map(join, to_join) if is_much else map(join, to_join):
        folder.files |= written
    folder.files |= place_parts(assembly, {f.name: f.parts[0][1] for f in files if len(f.parts) == 1})
    return places


def _join(location: Location, rate: Fraction, file: _File) -> dict[str, Json]:
    folder = OutputFolder(location)
    with Mp4Writer(rate, file.parts[0][1].facts["delay"]) as writer:
        for source, part in file.parts:
            before = writer.frames
            if file_checksum(source, part.size) != part.checksum:
                raise changed_part(source)
            with OpenFile(StoredFile(source, part.size, ""), True) as opened, open_stream(opened) as stream:
                if not before:
                    writer.start(stream)
                writer.add(read_packets(stream, rate))
            if writer.frames - before != part.facts["frames"]:
                raise changed_part(source)
        with folder.create(file.name) as output:
            writer.finish(output)
    return {file.name: folder.files[file.name] | {"episodes": sum(part.episodes for _, part in file.parts)}}
