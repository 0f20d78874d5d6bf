"""A dataset on disk, as its metadata describes it."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from rlds_dataset_mod.datasets.features_json import FEATURES_FILE, read_schema
from rlds_dataset_mod.datasets.folder import INFO_FILE, VERSION, DatasetName, PathLike, find_dataset
from rlds_dataset_mod.datasets.json_files import digest, read_json
from rlds_dataset_mod.datasets.leaf import Json
from rlds_dataset_mod.datasets.provenance import read_provenance
from rlds_dataset_mod.datasets.schema import Schema
from rlds_dataset_mod.datasets.shards import Shard
from rlds_dataset_mod.errors import RldsModError, listed, suggestion
from rlds_dataset_mod.storage import Entry, Location

DEFAULT_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"
_FORMATS = ("tfrecord", "array_record")


def shard_name(template: str, dataset: str, split: str, file_format: str, index: int, count: int) -> str:
    width = max(5, len(str(count)))
    values = {
        "{DATASET}": dataset,
        "{SPLIT}": split,
        "{FILEFORMAT}": file_format,
        "{SHARD_INDEX}": f"{index:0{width}}",
        "{NUM_SHARDS}": f"{count:0{width}}",
        "{SHARD_X_OF_Y}": f"{index:0{width}}-of-{count:0{width}}",
    }
    return re.sub(r"\{\w+\}", lambda match: values[match[0]], template)


@dataclass(frozen=True)
class Source:
    folder: Location
    info: Json  # dataset_info.json
    schema: Schema
    splits: dict[str, list[Shard]]
    files: dict[str, Entry]
    provenance: Json | None

    @property
    def name(self) -> DatasetName:
        """By its folders, which may have been renamed; TFDS too finds a dataset by those."""
        if not VERSION.fullmatch(self.folder.name):
            return DatasetName(self.folder.name, None, self.info["version"])
        if self.folder.parent.name == self.info.get("configName") and self._is_config_folder():
            return DatasetName(self.folder.parent.parent.name, self.folder.parent.name, self.folder.name)
        return DatasetName(self.folder.parent.name, None, self.folder.name)

    def _is_config_folder(self) -> bool:
        # A config that shares its dataset's name may be the only folder of that name.
        return (
            self.info["configName"] != self.info["name"]
            or self.folder.parent.parent.name == self.info["name"]
        )

    @cached_property
    def metadata_digest(self) -> str:
        return digest([self.info, read_json(self.folder / FEATURES_FILE)])

    def choose_splits(self, names: Iterable[str] | None) -> dict[str, list[Shard]]:
        names = list(names or self.splits)
        for name in names:
            if name not in self.splits:
                raise RldsModError(
                    f"{self.folder} has no split {name!r}.{suggestion(name, self.splits)} "
                    f"Its splits are: {listed(self.splits)}."
                )
        return {name: shards for name, shards in self.splits.items() if name in names}

    def describe_missing(self, missing: list[Shard]) -> str:
        """Names the files, and says so if the folder holds the same split cut into another number of them."""
        lines = [f"{self.folder} lacks {len(missing)} of the shards that {INFO_FILE} lists:"]
        lines.append("  " + listed((shard.location.name for shard in missing), 100, "\n  "))
        for split, shard in {shard.split: shard for shard in missing}.items():
            pattern = re.escape(re.sub(r"\d+-of-\d+$", "", shard.location.name)) + r"\d+-of-(\d+)"
            counts = {int(match[1]) for name in self.files if (match := re.fullmatch(pattern, name))}
            if counts and len(self.splits[split]) not in counts:
                lines.append(
                    f"shardLengths of split {split} in {self.folder / INFO_FILE} lists "
                    f"{len(self.splits[split])} shards, but the files are named -of-{max(counts):05}. "
                    f"Get the {INFO_FILE} that belongs to these files."
                )
        return "\n".join(lines)


def open_source(dataset: PathLike, data_dir: PathLike | None = None) -> Source:
    """Reads the metadata and lists the folder. A missing shard has no size; no shard is opened."""
    folder = find_dataset(dataset, data_dir)
    info, files = read_json(folder / INFO_FILE), folder.listing()
    splits = read_splits(folder, info, files)
    schema, provenance = read_schema(folder), read_provenance(folder)
    flipped = set(provenance["flipped_channels"] if provenance else ()) & schema.leaves.keys()
    schema = schema.replace(*(schema.leaves[key].replace(channels_flipped=True) for key in flipped))
    return Source(folder, info, schema, splits, files, provenance)


def read_splits(folder: Location, info: Json, files: dict[str, Entry]) -> dict[str, list[Shard]]:
    file_format = info.get("fileFormat") or "tfrecord"
    if file_format not in _FORMATS:
        raise RldsModError(
            f"{folder / INFO_FILE}: the shards are {file_format}; only {' and '.join(_FORMATS)} can be read. "
            "Convert them with `tfds convert_format`."
        )
    try:
        for name in (info["name"], *(split["name"] for split in info["splits"])):
            if not re.fullmatch(r"[^/\0]+", name):
                raise ValueError(f"{name!r} cannot be part of a file's name")
        if not VERSION.fullmatch(info["version"]):
            raise ValueError(f"{info['version']!r} is not a version")
        splits = {s["name"]: _shards(folder, files, info["name"], file_format, s) for s in info["splits"]}
    except (KeyError, TypeError, ValueError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise RldsModError(f"{folder / INFO_FILE} does not describe a prepared dataset: {cause}.") from None
    return splits


def _shards(
    folder: Location, files: dict[str, Entry], dataset: str, file_format: str, split: Json
) -> list[Shard]:
    if "shardLengths" not in split and int(split.get("numBytes", 0)):
        raise KeyError("shardLengths")
    if not isinstance(split.get("shardLengths", []), list):
        raise ValueError(f"shardLengths of split {split['name']} is not a list")
    lengths = [int(length) for length in split.get("shardLengths", ())]
    if min(lengths, default=0) < 0:
        raise ValueError(f"shardLengths of split {split['name']} has a negative count")
    template = split.get("filepathTemplate") or DEFAULT_TEMPLATE
    shards = []
    for index, (length, first) in enumerate(zip(lengths, itertools.accumulate([0, *lengths]), strict=False)):
        name = shard_name(template, dataset, split["name"], file_format, index, len(lengths))
        entry = (folder / name).stat() if "/" in name else files.get(name)
        size, stamp = (entry.size, entry.stamp) if entry and not entry.is_folder else (None, "")
        shards.append(Shard(folder / name, split["name"], length, first, size, stamp, file_format))
    return shards
