"""A LeRobot dataset, as its metadata describes it."""

from __future__ import annotations

import dataclasses
import itertools
import re
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass

from rlds_dataset_mod.console import counted
from rlds_dataset_mod.episodes.leaf import STRING, Json
from rlds_dataset_mod.episodes.schema import Schema
from rlds_dataset_mod.errors import DataError, listed
from rlds_dataset_mod.formats.lerobot import INFO_FILE, layout
from rlds_dataset_mod.formats.lerobot.features import plan_leaves
from rlds_dataset_mod.formats.lerobot.metadata import EpisodeEntry, Metadata, describing, read_tasks
from rlds_dataset_mod.formats.lerobot.pictures import EmbeddedForm, describe_embedded
from rlds_dataset_mod.formats.lerobot.rlds_files import EXTRAS_PATH, RLDS_FOLDER, Origin, read_origin
from rlds_dataset_mod.formats.lerobot.shards import DatasetFacts, LeRobotShard, files_of
from rlds_dataset_mod.formats.lerobot.stored_file import StoredFile
from rlds_dataset_mod.formats.lerobot.table_reading import EpisodeTable, read_values
from rlds_dataset_mod.formats.provenance import PROVENANCE_FILE, file_checksum, read_provenance
from rlds_dataset_mod.formats.source import DatasetName, Shard, Source
from rlds_dataset_mod.formats.tfds.folder import VERSION
from rlds_dataset_mod.storage import Location
from rlds_dataset_mod.storage.json_files import digest

_MAX_EPISODES_IN_SHARD = 256  # Each task carries the entries of its shards.
_MAX_SIDE_FILE_BYTES = 256 << 20
_EPISODES_TO_TRY = 8
_KNOWN_META = re.compile(
    r"\..*|rlds|info\.json|stats\.json|(episodes|episodes_stats|tasks)(\.jsonl|\.parquet)?"
)


@dataclass(frozen=True, kw_only=True)
class LeRobotSource(Source):
    declared: Json  # meta/info.json.
    stored_keys: dict[str, str]  # The LeRobot key of each feature.
    task_key: str | None  # That of the feature which holds the tasks.
    other_files: dict[str, bool]

    def identity(self) -> Json:
        features = {key: leaf.describe() for key, leaf in self.schema.leaves.items()}
        return {"name": self.name.name, "metadata": digest([self.declared, features])}

    def side_files(self) -> dict[str, bool]:
        return self.other_files

    def describe_missing(self, missing: list[Shard]) -> str:
        files = {file: None for shard in missing for file, size in shard.files().items() if size is None}
        return f"{self.folder} lacks these files:\n  " + listed(files, 100, "\n  ")


def open_folder(folder: Location) -> LeRobotSource:
    """Reads the metadata and lists the folders. Of the data, it reads one episode if that holds images."""
    metadata, warnings = Metadata(folder), list[str]()
    declared, described = metadata.info, lambda: describing(folder / INFO_FILE, "a LeRobot dataset")
    with described():
        cameras = [key for key, feature in declared["features"].items() if feature["dtype"] == "video"]
    entries = metadata.episodes(cameras)
    provenance, tasks_name = read_provenance(folder), layout.TASKS_FILES[metadata.version]
    tasks = metadata.file(tasks_name)
    has_tasks = any(read_tasks(tasks).values())  # Read here, so that a fault in it shows before any work.
    exported = _still_valid(read_origin(folder), entries, warnings.append)
    if exported and not exported[0].task and has_tasks:
        # The export's tasks added nothing to its features, but those set since then do.
        written = provenance["shards"].get(tasks_name, {}) if provenance else {}
        if written.get("checksum") != file_checksum(tasks.location, tasks.size or 0):
            exported = dataclasses.replace(exported[0], task=layout.INSTRUCTION_KEY), exported[1]
    if empty := sum(entry.length <= 0 for entry in entries):
        warnings.append(f"leaving out {counted(empty, 'episode')} without steps.")
        entries = [entry for entry in entries if entry.length > 0]
    with described():
        sources = plan_leaves(declared["features"], exported, _first_images(entries))
        splits = _split(entries, declared.get("splits") or {}, warnings.append)
    shared = DatasetFacts(sources, metadata.fps, tasks)

    warnings += sources.warnings
    if sources.unread:
        unread = listed(f"{key} ({kind})" for key, kind in sources.unread.items())
        warnings.append(f"features that RLDS has no type for are not carried over: {unread}.")
    if metadata.other_columns:
        warnings.append(f"the episodes' own {listed(sorted(metadata.other_columns))} are not carried over.")
    others = [f"meta/{name}" for name in metadata.listing("meta") if not _KNOWN_META.fullmatch(name)]
    if others := [name for name in others if name not in (provenance["shards"] if provenance else ())]:
        warnings.append(f"these are not carried over: {listed(others)}.")
    notes = sources.notes()
    if lossy := [f.key for f in sources.features if f.dtype == "video" and f.leaf.encoding == "jpeg"]:
        notes.append(f"The frames of {listed(lossy)} are read as JPEG images of quality 95.")

    schema = sources.schema(exported[1] if exported else None)
    flipped = set(provenance["flipped_channels"] if provenance else ()) & schema.leaves.keys()
    name, info = _name_and_info(folder, declared, exported[0] if exported else None)
    shards = _ShardMaker(metadata, shared, entries)
    return LeRobotSource(
        folder=folder,
        name=name,
        schema=schema.replace(*(schema.leaves[key].replace(channels_flipped=True) for key in flipped)),
        splits={split: shards.of(split, in_split) for split, in_split in splits.items()},
        info=info,
        provenance=provenance,
        fps=metadata.fps,
        notes=notes,
        warnings=warnings,
        declared=declared,
        stored_keys={feature.leaf.key: feature.key for feature in sources.features},
        task_key=sources.task.key if sources.task else None,
        other_files={
            file: not entry.is_folder and entry.size <= _MAX_SIDE_FILE_BYTES
            for file, entry in metadata.listing("").items()
            # lerobot leaves the frames that it has already encoded in images/.
            if not file.startswith(".") and file not in ("meta", "data", "videos", "images", PROVENANCE_FILE)
        },
    )


def _still_valid(
    exported: tuple[Origin, Schema] | None, entries: Sequence[EpisodeEntry], warn: Callable[[str], None]
) -> tuple[Origin, Schema] | None:
    """The rows in meta/rlds no longer fit once lerobot's tools have added or removed episodes."""
    if exported is None or not exported[0].extras:
        return exported
    origin, schema = exported
    if (origin.total_episodes, origin.total_frames) == (len(entries), sum(entry.length for entry in entries)):
        return exported
    warn(f"{RLDS_FOLDER}/ was written for other episodes, so {listed(origin.extras)} are left out.")
    return dataclasses.replace(origin, extras=[], task=origin.task or layout.INSTRUCTION_KEY), schema


def _first_images(entries: Sequence[EpisodeEntry]) -> Callable[[str], EmbeddedForm | None]:
    present = [entry for entry in entries if entry.data.size]

    def first_image(key: str) -> EmbeddedForm | None:
        for entry in present[:: max(len(present) // _EPISODES_TO_TRY, 1)]:
            # Whoever reads a damaged episode reports it.
            with suppress(DataError), closing(EpisodeTable(entry.data, "episode_index")) as table:
                first_row = table.rows(entry.number, entry.length).slice(0, 1)
                return describe_embedded(read_values(first_row, key, STRING)[0])
        return None

    return first_image


def _split(
    entries: list[EpisodeEntry], ranges: Json, warn: Callable[[str], None]
) -> dict[str, list[EpisodeEntry]]:
    splits = {}
    for split, text in ranges.items():
        match = re.fullmatch(r"\s*(\d*)\s*:\s*(\d*)\s*", str(text))
        if not match or not re.fullmatch(r"[\w-]+", split):
            raise ValueError(f"its split {split!r}: {text!r} is not a name with a range such as '0:50'")
        start, stop = int(match[1] or 0), float(match[2] or "inf")
        splits[split] = [entry for entry in entries if start <= entry.number < stop]
    uses = Counter(entry.number for in_split in splits.values() for entry in in_split)
    if left := [entry for entry in entries if entry.number not in uses]:
        splits["train"] = sorted([*splits.get("train", ()), *left], key=lambda entry: entry.number)
        if ranges:
            warn(f"the splits of {INFO_FILE} leave out {counted(len(left), 'episode')}, put in train.")
    if shared := sum(count > 1 for count in uses.values()):
        warn(f"the splits of {INFO_FILE} overlap in {counted(shared, 'episode')}.")
    return {split: in_split for split, in_split in splits.items() if in_split}


def _name_and_info(folder: Location, declared: Json, origin: Origin | None) -> tuple[DatasetName, Json]:
    # TFDS opens only such names.
    name = re.sub(r"[^a-z0-9]+", "_", folder.name.lower()).strip("_")
    name = name if name[:1].isalpha() else f"lerobot_{name}".rstrip("_")
    robot = f" Robot: {declared['robot_type']}." if declared.get("robot_type") else ""
    info = origin.info if origin else {"description": f"Converted from a LeRobot dataset.{robot}"}
    version = info["version"] if VERSION.fullmatch(str(info.get("version"))) else "1.0.0"
    info = {key: value for key, value in info.items() if not key.startswith("config")}
    return DatasetName(name, None, version), info | {"name": name, "version": version}


class _ShardMaker:
    def __init__(self, metadata: Metadata, shared: DatasetFacts, entries: Sequence[EpisodeEntry]) -> None:
        self._metadata, self._shared = metadata, shared
        self._frames_in_file = Counter[StoredFile]()
        for entry in entries:
            for file in files_of(entry, self._extras(entry)):
                self._frames_in_file[file] += entry.length
        self._tables = [*metadata.tables, shared.tasks]
        self._tables_stamp = digest([file[1:] for file in self._tables])

    def of(self, split: str, entries: Sequence[EpisodeEntry]) -> list[Shard]:
        shards: list[Shard] = []
        first_index = 0
        for files, run in itertools.groupby(entries, lambda entry: files_of(entry, self._extras(entry))):
            has_stamps = all(file.stamp for file in (*files, self._shared.tasks))
            stamp = digest([self._tables_stamp, *(file[1:] for file in files)]) if has_stamps else ""
            bytes_a_frame = sum((file.size or 0) / self._frames_in_file[file] for file in files)
            is_whole = all(file.size is not None for file in files)
            while group := list(itertools.islice(run, _MAX_EPISODES_IN_SHARD)):
                size = round(bytes_a_frame * sum(entry.length for entry in group)) if is_whole else None
                place = (files[0].location, split, len(group), first_index)
                shards.append(LeRobotShard(*place, size, stamp, group, self._extras(group[0]), self._shared))
                first_index += len(group)
        return shards

    def _extras(self, entry: EpisodeEntry) -> StoredFile | None:
        if not self._shared.sources.extras:
            return None
        return self._metadata.file(EXTRAS_PATH.format(**layout.file_numbers(entry.number)))
