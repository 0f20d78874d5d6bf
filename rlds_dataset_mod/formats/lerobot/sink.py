"""Writes a LeRobot dataset."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass

import pyarrow as pa

from rlds_dataset_mod.episodes.episode import Episode
from rlds_dataset_mod.episodes.leaf import Json
from rlds_dataset_mod.episodes.schema import Schema
from rlds_dataset_mod.errors import RldsModError, listed
from rlds_dataset_mod.formats.lerobot import INFO_FILE
from rlds_dataset_mod.formats.lerobot.assembly import write_dataset_files
from rlds_dataset_mod.formats.lerobot.encoding import EncodedEpisode, encode_episode
from rlds_dataset_mod.formats.lerobot.export import Export
from rlds_dataset_mod.formats.lerobot.key_map import map_keys
from rlds_dataset_mod.formats.lerobot.layout import INSTRUCTION_KEY, V2, V3
from rlds_dataset_mod.formats.lerobot.output_folder import OutputFolder
from rlds_dataset_mod.formats.lerobot.parts import write_parts
from rlds_dataset_mod.formats.lerobot.rates import choose_rate
from rlds_dataset_mod.formats.lerobot.rlds_files import Origin
from rlds_dataset_mod.formats.lerobot.source import LeRobotSource
from rlds_dataset_mod.formats.options import FormatOptions
from rlds_dataset_mod.formats.provenance import file_checksum
from rlds_dataset_mod.formats.sink import Assembled, Assembly, Part, PartFiles, Sink
from rlds_dataset_mod.formats.source import DatasetName, Source
from rlds_dataset_mod.formats.stored_sizes import with_stored_sizes
from rlds_dataset_mod.formats.tfds.metadata import lasting_info
from rlds_dataset_mod.storage import Location


@dataclass
class LeRobotSink(Sink):
    MARKER = INFO_FILE

    name: str
    schema: Schema
    export: Export
    info: Json  # The source's description, citation and the like.
    side_files: Sequence[Location]
    notes: Sequence[str] = ()
    warnings: Sequence[str] = ()

    def location(self, target_dir: Location) -> Location:
        return target_dir / self.name

    def identity(self) -> Json:
        export = self.export
        settings = {"lerobot": export.version, "fps": export.fps, "video": export.codec}
        return settings | ({"instruction": export.default_task} if export.default_task else {})

    def encode(self, episode: Episode) -> EncodedEpisode | None:
        return encode_episode(episode, self.export)

    def encoded_size(self, encoded: EncodedEpisode | None) -> int:
        if encoded is None:
            return 0
        names = set(self.export.data_schema.names) & set(encoded.steps.schema.names)
        tables = encoded.steps.select(sorted(names)).serialize().to_pybytes() + encoded.stats.tobytes()
        extras = 0 if encoded.extras is None else encoded.extras.nbytes
        return len(pa.compress(tables, "zstd")) + extras + sum(map(len, encoded.videos.values()))

    def open_parts(self, files: PartFiles) -> AbstractContextManager[Callable[[EncodedEpisode | None], None]]:
        return write_parts(files, self.export)

    def assemble(
        self, parts: Mapping[str, Sequence[Part]], assembly: Assembly, target: Location
    ) -> Assembled:
        folder, keys = OutputFolder(assembly), self.export.keys
        episodes, frames, info = write_dataset_files(parts, assembly, folder, self.export)
        origin = Origin(
            info=self.info,
            keys={feature.key: feature.leaf.key for feature in keys.features},
            task=self._task_key(),
            extras=[leaf.key for leaf in keys.extras],
            total_episodes=sum(episodes.values()),
            total_frames=frames,
        )
        for name, content in origin.files(self.schema.drop(*(leaf.key for leaf in keys.dropped))).items():
            folder.write(name, content)
        for file in self.side_files:
            # Not in the provenance, since people edit a README or a licence without harm to the data.
            if entry := file.stat():
                with (assembly.folder / file.name).create() as copy:
                    file_checksum(file, entry.size, copy_to=copy)
        return Assembled(folder.files, episodes, info)

    def _task_key(self) -> str | None:
        leaf = self.export.keys.instruction
        if leaf and leaf.per_step and leaf.is_text:
            return leaf.key
        return INSTRUCTION_KEY if self.export.default_task else None


def plan_sink(name: DatasetName, source: Source, schema: Schema, options: FormatOptions) -> LeRobotSink:
    if not schema.is_rlds:
        raise RldsModError(
            f"{source.folder} has no feature `steps`, and LeRobot holds only episodes of steps."
        )
    rate, rate_note = choose_rate(source, options.fps)
    warnings: list[str] = []
    schema = _with_true_sizes(source, schema, warnings.append)
    earlier = source if isinstance(source, LeRobotSource) else None
    stored = (
        (earlier.stored_keys, earlier.task_key, earlier.declared["features"]) if earlier else ({}, None, {})
    )
    keys = map_keys(schema, options.video != "none", *stored)
    export = Export(
        version=V3 if options.to == "lerobot" else V2,
        codec=options.video or "h264",
        rate=rate,
        keys=keys,
        default_task=options.instruction or "",
        earlier=earlier.declared if earlier else {},
    )
    notes = [*keys.notes(), rate_note]
    if export.cameras:
        notes.append(
            f"Cameras become {export.codec} videos, which lose detail; --video=none keeps the images."
        )
    elif options.video not in (None, "none"):
        warnings.append(f"--video={options.video} changes nothing, as the episodes have no colour camera.")
    if keys.instruction is None and not options.instruction:
        warnings.append(
            "the episodes have no language_instruction, so the task is empty. Give one with --instruction, "
            "or name the right feature with the mod rename_feature."
        )
    side_files = source.side_files()
    if left := [file for file, is_copied in side_files.items() if not is_copied]:
        warnings.append(f"folders and very large files beside the data are not copied: {listed(left)}.")
    return LeRobotSink(
        name=name.name,
        schema=schema,
        export=export,
        info=lasting_info(source.info, schema),
        side_files=[source.folder / file for file, is_copied in side_files.items() if is_copied],
        notes=notes,
        warnings=[*keys.warnings(), *warnings],
    )


def _with_true_sizes(source: Source, schema: Schema, warn: Callable[[str], None]) -> Schema:
    """Some datasets declare another size than their images have, and a video needs the true one."""
    shards = [s for shards in source.splits.values() for s in shards if s.size is not None]
    stored = with_stored_sizes(source, shards, warn).leaves
    corrected = [
        dataclasses.replace(leaf, shape=stored[key].shape)
        for key, leaf in schema.leaves.items()
        if leaf is source.schema.leaves.get(key) and leaf.shape != stored[key].shape
    ]
    return schema.replace(*corrected)
