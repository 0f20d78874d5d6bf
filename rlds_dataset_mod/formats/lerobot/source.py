"""A LeRobot dataset, as its metadata describes it."""

from __future__ import annotations

import dataclasses
import itertools
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from rlds_dataset_mod.console import counted
from rlds_dataset_mod.episodes.leaf import Json
from rlds_dataset_mod.episodes.meaning import with_stored_meaning
from rlds_dataset_mod.episodes.schema import Schema
from rlds_dataset_mod.errors import RldsModError, listed
from rlds_dataset_mod.formats.lerobot import INFO_FILE, layout
from rlds_dataset_mod.formats.lerobot.features import LeafSources, plan_leaves
from rlds_dataset_mod.formats.lerobot.metadata import EpisodeEntry, Metadata, describing, read_tasks
from rlds_dataset_mod.formats.lerobot.rlds_files import RLDS_FOLDER, Origin, read_origin
from rlds_dataset_mod.formats.lerobot.shards import DatasetFacts, LeRobotShard, LostShard
from rlds_dataset_mod.formats.lerobot.side_rows import SideRowFinder
from rlds_dataset_mod.formats.lerobot.stored_file import StoredFile
from rlds_dataset_mod.formats.lerobot.stored_forms import FirstEpisodes
from rlds_dataset_mod.formats.options import RLDS, FormatOptions
from rlds_dataset_mod.formats.provenance import PROVENANCE_FILE, file_checksum, read_provenance
from rlds_dataset_mod.formats.source import DatasetName, Shard, Source
from rlds_dataset_mod.formats.tfds.folder import VERSION
from rlds_dataset_mod.storage import Entry, Location
from rlds_dataset_mod.storage.json_files import digest, read_json

_MAX_EPISODES_IN_SHARD = 256  # Each task carries the entries of its shards.
_MAX_SIDE_FILE_BYTES = 256 << 20
_KNOWN_META = re.compile(
    r"\..*|rlds|info\.json|stats\.json|(episodes|episodes_stats|tasks)(\.jsonl|\.parquet)?"
)
# lerobot leaves the frames that it has already encoded in images/.
_KNOWN_AT_TOP = ("meta", "data", "videos", "images", PROVENANCE_FILE)


@dataclass(frozen=True, kw_only=True)
class LeRobotSource(Source):
    READ_FLAGS = ("match_frames",)

    version: str
    declared: Json  # meta/info.json.
    shared: DatasetFacts
    episode_columns: list[str]  # The unusual ones in the table of episodes.
    # Each with whether it is worth copying.
    other_files: dict[str, bool]
    meta_files: dict[str, bool]

    @property
    def stored_keys(self) -> dict[str, str]:
        """The LeRobot key of each feature."""
        return {feature.leaf.key: feature.key for feature in self.shared.sources.features}

    @property
    def task_key(self) -> str | None:
        """That of the feature which holds the tasks."""
        return self.shared.sources.task.key if self.shared.sources.task else None

    @property
    def derived_keys(self) -> list[str]:
        """Those of the features that are not stored, but follow from the rows' places."""
        return [leaf.key for leaf in self.shared.sources.derived]

    @property
    def annotation_keys(self) -> list[str]:
        return [feature.leaf.key for feature in self.shared.sources.features if feature.indexes_tasks]

    def identity(self) -> Json:
        features = {key: leaf.describe() for key, leaf in self.schema.leaves.items()}
        settings = {
            "frames": self.shared.cameras and not self.shared.compresses_frames and "direct",
            "match_frames": self.shared.match_frames,
        }
        identity = {"name": self.name.name, "metadata": digest([self.declared, features])}
        return identity | {name: value for name, value in settings.items() if value}

    def as_in_earlier_release(self) -> LeRobotSource:
        """0.2.0 made an image file of each frame before any mod saw it."""
        source = self._with_shards(
            lambda shard: dataclasses.replace(shard, shared=shard.shared._replace(compresses_frames=True))
        )
        return dataclasses.replace(source, shared=self.shared._replace(compresses_frames=True))

    def without_missing_features(self) -> tuple[LeRobotSource, list[str]]:
        lacking = set[str]()

        def without_videos(shard: LeRobotShard) -> LeRobotShard:
            causes = shard.unusable_videos()
            lacking.update(causes)
            cure = "To leave out the episodes that need it, add --allow_missing_shards."
            return shard.without({camera: f"{cause.rstrip('.')}. {cure}" for camera, cause in causes.items()})

        source = self._with_shards(without_videos)
        return source, [key for key, stored in self.stored_keys.items() if stored in lacking]

    def _with_shards(self, change: Callable[[LeRobotShard], LeRobotShard]) -> LeRobotSource:
        splits = {
            split: [change(shard) if isinstance(shard, LeRobotShard) else shard for shard in shards]
            for split, shards in self.splits.items()
        }
        return dataclasses.replace(self, splits=splits)

    def side_files(self) -> dict[str, bool]:
        return self.other_files

    def describe_missing(self, missing: list[Shard]) -> str:
        files = {file: None for shard in missing for file, size in shard.files().items() if size is None}
        return f"{self.folder} lacks these files:\n  " + listed(files, 100, "\n  ")


def open_folder(folder: Location, options: FormatOptions | None = None) -> LeRobotSource:
    """Reads the metadata and lists the folders. Of the data, it looks at one episode of each camera."""
    options, notes, warnings = options or FormatOptions(), list[str](), list[str]()
    folder = _at_version_tag(folder, notes.append)
    metadata = Metadata(folder)
    declared, described = metadata.info, lambda: describing(folder / INFO_FILE, "a LeRobot dataset")
    with described():
        cameras = [key for key, feature in declared["features"].items() if feature["dtype"] == "video"]
    entries = metadata.episodes(cameras)
    if empty := sum(entry.length <= 0 for entry in entries):
        warnings.append(f"leaving out {counted(empty, 'episode')} without steps.")
        entries = [entry for entry in entries if entry.length > 0]
    provenance, tasks = read_provenance(folder), metadata.file(layout.TASKS_FILES[metadata.version])
    stored = FirstEpisodes(metadata, entries, cameras, read_tasks(tasks))
    exported = _with_later_tasks(read_origin(folder), metadata, provenance)
    with described():
        sources = plan_leaves(declared["features"], exported, stored)
    origin = exported[0] if exported else None
    entries = SideRowFinder(metadata, sources.features, origin, provenance, warnings.append).with_rows(
        entries
    )
    if exported and origin and origin.extras and not all(entry.side_row for entry in entries):
        warnings.append(
            f"{RLDS_FOLDER}/ was written for other episodes, so {listed(origin.extras)} are left out."
        )
        origin = dataclasses.replace(origin, extras=[], task=origin.task or layout.INSTRUCTION_KEY)
        sources = plan_leaves(declared["features"], (origin, exported[1]), stored)
    with described():
        splits = _split(entries, declared.get("splits") or {}, warnings.append)

    absent = _absent_cameras(folder, cameras, entries, warnings.append)
    shared = DatasetFacts(folder.name, sources, metadata.fps, tasks, cameras, absent, options.match_frames)
    maker = _ShardMaker(metadata, shared, entries)
    shards = {split: maker.of(split, in_split) for split, in_split in splits.items()}
    if lost := metadata.lost:
        train = shards.setdefault("train", [])
        place = (lost.table.location, "train", lost.episodes, sum(shard.episodes for shard in train))
        train.append(LostShard(*place, lost.table.size, lost.table.stamp, lost.cause))
        warnings.append(
            f"{lost.cause}. --on_error=skip saves the {counted(len(entries), 'episode')} before it."
        )

    meta_files = {
        f"meta/{name}": _is_worth_copying(entry)
        for name, entry in metadata.listing("meta").items()
        if not _KNOWN_META.fullmatch(name)
    }
    notes += sources.notes()
    warnings += sources.warnings
    if sources.unread:
        unread = listed(f"{key} ({kind})" for key, kind in sources.unread.items())
        warnings.append(f"features that RLDS has no type for are not carried over: {unread}.")
    if options.to == RLDS:
        if metadata.other_columns:
            warnings.append(
                "these columns of the table of episodes are not carried over: "
                f"{listed(sorted(metadata.other_columns))}."
            )
        if others := [
            name for name in meta_files if name not in (provenance["shards"] if provenance else ())
        ]:
            warnings.append(f"these are not carried over: {listed(others)}.")
        if lossy := [f.key for f in sources.features if f.dtype == "video" and f.leaf.encoding == "jpeg"]:
            notes.append(f"In RLDS, the frames of {listed(lossy)} are JPEG images of quality 95.")

    name, info = _name_and_info(folder, declared, origin)
    return LeRobotSource(
        folder=folder,
        name=name,
        schema=_with_meaning(sources, exported[1] if exported else None, metadata, provenance),
        splits=shards,
        info=info,
        provenance=provenance,
        written_as="lerobot" if metadata.version == layout.V3 else "lerobot-v2.1",
        notes=notes,
        warnings=warnings,
        version=metadata.version,
        declared=declared,
        shared=shared,
        episode_columns=sorted(metadata.other_columns),
        other_files={
            file: _is_worth_copying(entry)
            for file, entry in metadata.listing("").items()
            if not file.startswith(".") and file not in _KNOWN_AT_TOP
        },
        meta_files=meta_files,
    )


def _at_version_tag(folder: Location, say: Callable[[str], None]) -> Location:
    """On the Hub, lerobot reads the tag that is named after the format's version, and not `main`."""
    if not folder.is_remote:
        return folder
    from rlds_dataset_mod.storage.hub import HubLocation

    if not isinstance(folder, HubLocation) or not folder.is_repository_without_revision:
        return folder
    tag = str(read_json(folder / INFO_FILE).get("codebase_version"))
    if not re.fullmatch(r"v[\d.]+", tag) or not folder.has_revision(tag):
        return folder
    say(f"Reading the tag {tag}, as lerobot does. Add @main to the name for the newest files.")
    return folder.at_revision(tag)


def _is_worth_copying(entry: Entry) -> bool:
    return not entry.is_folder and entry.size <= _MAX_SIDE_FILE_BYTES


def _with_later_tasks(
    exported: tuple[Origin, Schema] | None, metadata: Metadata, provenance: Json | None
) -> tuple[Origin, Schema] | None:
    """An export's tasks may add nothing to its features, but those that have been set since then do."""
    name = layout.TASKS_FILES[metadata.version]
    tasks = metadata.file(name)
    if exported and not exported[0].task and any(read_tasks(tasks).values()):
        written = provenance["shards"].get(name, {}) if provenance else {}
        if written.get("checksum") != file_checksum(tasks.location, tasks.size or 0):
            return dataclasses.replace(exported[0], task=layout.INSTRUCTION_KEY), exported[1]
    return exported


def _absent_cameras(
    folder: Location, cameras: list[str], entries: Sequence[EpisodeEntry], warn: Callable[[str], None]
) -> dict[str, str]:
    files = {camera: [entry.videos[n].file for entry in entries] for n, camera in enumerate(cameras)}
    absent = [camera for camera in cameras if entries and all(file.size is None for file in files[camera])]
    if not absent:
        return {}
    cure = f'--mods="drop_features({(absent if len(absent) > 1 else absent[0])!r})"'
    warn(f"there are no video files of {listed(absent)}. To do without them, use {cure}.")
    missing = listed(dict.fromkeys(file.location for camera in absent for file in files[camera]), 5, "\n  ")
    return dict.fromkeys(absent, f"{folder} lacks these files:\n  {missing}\nTo do without them, add {cure}.")


def _with_meaning(
    sources: LeafSources, earlier: Schema | None, metadata: Metadata, provenance: Json | None
) -> Schema:
    """What info.json says comes before what the provenance does, since people and tools edit info.json."""
    declared, provenance = sources.schema(earlier), provenance or {}
    try:
        schema = with_stored_meaning(declared, provenance.get("meaning"))
    except RldsModError as error:
        raise RldsModError(f"{metadata.folder / PROVENANCE_FILE}: {error}") from None
    leaves = (
        leaf.replace(
            names=declared.leaves[key].names or leaf.names,
            channels_flipped=key in provenance.get("flipped_channels", ()),
        )
        for key, leaf in schema.leaves.items()
    )
    robot = metadata.info.get("robot_type")
    return schema.replace(*leaves).with_meaning(fps=metadata.fps, robot=str(robot) if robot else None)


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
            for file in shared.needed_files(entry):
                self._frames_in_file[file] += entry.length
        self._tables = [*metadata.tables, shared.tasks]
        self._tables_stamp = digest([file[1:] for file in self._tables])

    def of(self, split: str, entries: Sequence[EpisodeEntry]) -> list[Shard]:
        shards: list[Shard] = []
        first_index = 0
        for files, run in itertools.groupby(entries, self._shared.needed_files):
            has_stamps = all(file.stamp for file in (*files, self._shared.tasks))
            stamp = digest([self._tables_stamp, *(file[1:] for file in files)]) if has_stamps else ""
            bytes_a_frame = sum((file.size or 0) / self._frames_in_file[file] for file in files)
            is_whole = all(file.size is not None for file in files)
            while group := list(itertools.islice(run, _MAX_EPISODES_IN_SHARD)):
                size = round(bytes_a_frame * sum(entry.length for entry in group))
                place = (files[0].location, split, len(group), first_index)
                shards.append(
                    LeRobotShard(*place, size if is_whole else None, stamp, group, self._shared, size)
                )
                first_index += len(group)
        return shards
