"""Writes a LeRobot dataset."""

from __future__ import annotations

import dataclasses
import json
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass

import pyarrow as pa

from rlds_dataset_mod.console import counted, warn
from rlds_dataset_mod.episodes.episode import Episode
from rlds_dataset_mod.episodes.leaf import Json
from rlds_dataset_mod.episodes.schema import Schema
from rlds_dataset_mod.errors import RldsModError, listed
from rlds_dataset_mod.formats.lerobot import INFO_FILE
from rlds_dataset_mod.formats.lerobot.layout import INSTRUCTION_KEY, MODALITY_FILE, V2, V3
from rlds_dataset_mod.formats.lerobot.rlds_files import Origin
from rlds_dataset_mod.formats.lerobot.source import LeRobotSource
from rlds_dataset_mod.formats.lerobot.writing import earlier_release, planning
from rlds_dataset_mod.formats.lerobot.writing.assembly import write_dataset_files
from rlds_dataset_mod.formats.lerobot.writing.blocks import make_block
from rlds_dataset_mod.formats.lerobot.writing.encoding import EncodedEpisode, encode_episode
from rlds_dataset_mod.formats.lerobot.writing.export import Export
from rlds_dataset_mod.formats.lerobot.writing.key_map import map_keys
from rlds_dataset_mod.formats.lerobot.writing.modality import corrected_modality, new_modality
from rlds_dataset_mod.formats.lerobot.writing.original import find_original
from rlds_dataset_mod.formats.lerobot.writing.output_folder import OutputFolder
from rlds_dataset_mod.formats.lerobot.writing.parts import write_parts
from rlds_dataset_mod.formats.lerobot.writing.side_files import choose_side_files, copy_side_file
from rlds_dataset_mod.formats.merged import members_of
from rlds_dataset_mod.formats.options import FormatOptions
from rlds_dataset_mod.formats.sink import Assembled, Assembly, Part, PartFiles, Sink, Touched
from rlds_dataset_mod.formats.source import DatasetName, Source
from rlds_dataset_mod.formats.stored_sizes import with_stored_sizes
from rlds_dataset_mod.formats.tfds.metadata import lasting_info
from rlds_dataset_mod.storage import Location

_VERSIONS = {"lerobot": V3, "lerobot-v2.1": V2}
_WRITER = 2  # Release 0.2.0 was the first.


@dataclass
class LeRobotSink(Sink):
    MARKER = INFO_FILE

    name: str
    schema: Schema
    export: Export
    options: FormatOptions
    info: Json  # The source's description, citation and the like.
    side_files: Mapping[str, Location]
    modality: Json | None  # Unless the source's own file is copied, or there is none.
    notes: Sequence[str] = ()
    warnings: Sequence[str] = ()
    is_of_earlier_release: bool = False

    def location(self, target_dir: Location) -> Location:
        return target_dir / self.name

    def identity(self) -> Json:
        export = self.export
        settings = {"lerobot": export.version, "fps": export.fps, "video": self.options.video}
        settings |= {"instruction": export.default_task, "writer": not self.is_of_earlier_release and _WRITER}
        return {name: value for name, value in settings.items() if value}

    def as_in_earlier_release(self) -> LeRobotSink:
        export, codec = self.export, self.options.video or planning.DEFAULT_CODEC
        options = FormatOptions(to="lerobot", video=codec, instruction=self.options.instruction)
        original = export.original and earlier_release.earlier_original(export.original)
        keys = earlier_release.earlier_keys(self.schema, export.version, codec, original)
        export = planning.plan_export(keys, self.schema, export.version, export.rate, options, original, {})
        return dataclasses.replace(
            self,
            export=export,
            options=options,
            notes=[*keys.notes(), "This job was begun by release 0.2.0, and keeps its features and codec."],
            is_of_earlier_release=True,
        )

    def encode(self, episode: Episode) -> EncodedEpisode | None:
        return encode_episode(episode, self.export)

    def encoded_size(self, encoded: EncodedEpisode | None) -> int:
        if encoded is None:
            return 0
        steps = make_block([encoded], [{}], self.export).steps
        columns = steps.select([key for key in self.export.data_schema.names if key in steps.column_names])
        tables = columns.to_batches()[0].serialize().to_pybytes() + encoded.stats.tobytes()
        videos = sum(video.size for video in encoded.videos.values())
        return len(pa.compress(tables, "zstd")) + encoded.side_row.nbytes + videos

    def open_parts(self, files: PartFiles) -> AbstractContextManager[Callable[[EncodedEpisode | None], None]]:
        return write_parts(files, self.export)

    def assemble(
        self, parts: Mapping[str, Sequence[Part]], assembly: Assembly, target: Location
    ) -> Assembled:
        folder = OutputFolder(assembly.folder)
        episodes, info = write_dataset_files(parts, assembly, folder, self.export)
        for name, content in self._files_for_rlds(info).items():
            folder.write(name, content)
        # These are not in the provenance, since people edit them without harm to the data.
        for name, file in self.side_files.items():
            copy_side_file(file, assembly.folder / name, info)
        if self.modality:
            (assembly.folder / MODALITY_FILE).write_bytes(_in_order(self.modality))
        if len(info["splits"]) > 1:
            ranges = listed(f"{split} is {episodes}" for split, episodes in info["splits"].items())
            warn(
                "lerobot trains on every episode, whatever its split. Give it the episodes of one "
                f"({ranges}), or convert only that one with --splits."
            )
        notes = list(self._what_was_copied(parts)) if self.export.original else []
        return Assembled(folder.files, episodes, _in_order(info), notes)

    def _files_for_rlds(self, info: Json) -> dict[str, bytes]:
        """None for a dataset that did not come from RLDS, unless it has gained a feature that needs them."""
        keys = self.export.keys
        if keys.derived and not keys.extras:
            return {}
        origin = Origin(
            info=self.info,
            keys={feature.key: feature.leaf.key for feature in keys.features},
            task=self._task_key(),
            extras=[leaf.key for leaf in keys.extras],
            total_episodes=info["total_episodes"],
            total_frames=info["total_frames"],
            derives_flags=bool(keys.derived),
        )
        return origin.files(self.schema.drop(*(leaf.key for leaf in (*keys.dropped, *keys.derived))))

    def _task_key(self) -> str | None:
        leaf = self.export.keys.instruction
        if leaf and leaf.per_step and leaf.is_text:
            return leaf.key
        return INSTRUCTION_KEY if self.export.default_task else None

    def _what_was_copied(self, parts: Mapping[str, Sequence[Part]]) -> Iterator[str]:
        for camera in self.export.video_settings:
            reasons = Counter[str]()
            for part in (part for in_split in parts.values() for part in in_split):
                reasons.update(part.facts.get("encoded_because", {}).get(camera, {}))
            outcomes = (
                f"encoded in {counted(count, 'episode')}, because {reason}"
                if reason
                else f"copied in {counted(count, 'episode')}"
                for reason, count in sorted(reasons.items())
            )
            if reasons:
                yield f"{camera}: {'; '.join(outcomes)}."


def _in_order(content: Json) -> bytes:
    """Not sorted: policies take the cameras and the groups of numbers in the order in which they stand."""
    return json.dumps(content, indent=4).encode() + b"\n"


def plan_sink(
    name: DatasetName, source: Source, schema: Schema, options: FormatOptions, touched: Touched
) -> LeRobotSink:
    if not schema.is_rlds:
        raise RldsModError(
            f"{source.folder} has no feature `steps`, and LeRobot holds only episodes of steps."
        )
    sources = [member.source for member in members_of(source)]
    version = _VERSIONS.get(options.to) or _VERSIONS[source.written_as or ""]
    rate, rate_origin = planning.choose_rate(sources, schema, options.fps)
    warnings: list[str] = []
    schema = _with_true_sizes(source, schema, warnings.append)
    recordings = [found for found in sources if isinstance(found, LeRobotSource)]
    original = None
    if len(recordings) == len(sources):
        original = find_original(recordings, schema, touched, version, warnings.append)
    keys = map_keys(schema, version, options.video, original)
    stored = planning.source_settings(recordings[0], keys, original) if original else {}
    export = planning.plan_export(keys, schema, version, rate, options, original, stored)

    notes = [*keys.notes(), *planning.camera_notes(export, stored, touched)]
    rate_note = f"Steps a second: {export.fps:g}, {rate_origin}."
    (notes if schema.fps or options.fps else warnings).append(rate_note)
    warnings += _warnings_of(export, options)
    side_files = choose_side_files(sources, warnings.append)
    modality = None
    if MODALITY_FILE in side_files:
        if modality := corrected_modality(side_files[MODALITY_FILE], export, warnings.append):
            del side_files[MODALITY_FILE]
    elif version == V2 and not (original and all(found.version == V2 for found in recordings)):
        modality = new_modality(export)
    info = lasting_info(source.info, schema)
    return LeRobotSink(name.name, schema, export, options, info, side_files, modality, notes, warnings)


def _warnings_of(export: Export, options: FormatOptions) -> Iterator[str]:
    yield from export.keys.warnings()
    if not export.cameras and options.video not in (None, "none"):
        yield f"--video={options.video} changes nothing, as the episodes have no colour camera."
    if export.keys.instruction is None and not options.instruction:
        yield (
            "the episodes have no language_instruction, so the task is empty. Give one with --instruction, "
            "or name the right feature with --roles=KEY=instruction."
        )
    for feature in export.cameras:
        source = export.original and export.original.features.get(feature.leaf.key)
        if source and (source.declaration.get("info") or {}).get("has_audio"):
            yield f"the sound in the videos of {source.key} is not carried over."


def _with_true_sizes(source: Source, schema: Schema, warn: Callable[[str], None]) -> Schema:
    """Some datasets declare another size than their images have, and a video needs the true one."""
    shards = [s for shards in source.splits.values() for s in shards if s.size is not None]
    stored = with_stored_sizes(source, shards, warn).leaves
    corrected = [
        dataclasses.replace(leaf, shape=stored[key].shape)
        for key, leaf in schema.leaves.items()
        if (old := source.schema.leaves.get(key)) == leaf and old.shape != stored[key].shape
    ]
    return schema.replace(*corrected)
