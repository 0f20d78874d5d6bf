"""A dataset on disk, as its metadata describes it."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeVar

from rlds_dataset_mod.episodes.leaf import Json
from rlds_dataset_mod.episodes.schema import Schema
from rlds_dataset_mod.errors import RldsModError, listed
from rlds_dataset_mod.formats.options import RLDS
from rlds_dataset_mod.formats.provenance import PROVENANCE_FILE, read_provenance
from rlds_dataset_mod.formats.source import VERSION, DatasetName, Shard, Source
from rlds_dataset_mod.formats.tfds.episode_ids import IDS_FILE, StoredIds
from rlds_dataset_mod.formats.tfds.features_json import FEATURES_FILE, LABELS_SUFFIX, read_schema
from rlds_dataset_mod.formats.tfds.folder import INFO_FILE
from rlds_dataset_mod.formats.tfds.meaning import with_meaning
from rlds_dataset_mod.formats.tfds.metadata import DEFAULT_TEMPLATE, shard_name
from rlds_dataset_mod.formats.tfds.shards import TfdsShard
from rlds_dataset_mod.storage import Entry, Location
from rlds_dataset_mod.storage.json_files import digest, read_json

T = TypeVar("T")

_FORMATS = ("tfrecord", "array_record")
# Hidden files, shards of any upload, unfinished downloads, and statistics of the old values.
_STALE = re.compile(
    r"^\.|\.(tfrecords?|array_record|riegeli|parquet)\b|-\d{5}(-of-\d{5})?$|\.(gstmp|tmp|part|crdownload)$"
    r"|(statistics|(^|[_.-])stats([_.-]|$)).*\b(json|npy|npz|pkl)$",
    re.IGNORECASE,
)
_MAX_SIDE_FILE_BYTES = 256 << 20


@dataclass(frozen=True, kw_only=True)
class TfdsSource(Source):
    DECLARES_TRUE_SIZES = False

    files: dict[str, Entry]

    def identity(self) -> Json:
        metadata = digest([self.info, read_json(self.folder / FEATURES_FILE)])
        return {"name": self.info["name"], "version": self.info["version"], "metadata": metadata}

    def side_files(self) -> dict[str, bool]:
        rewritten = {INFO_FILE, FEATURES_FILE, PROVENANCE_FILE}
        for shard in itertools.chain.from_iterable(self.splits.values()):
            rewritten |= {shard.location.name, shard.location.parent.name}
            if isinstance(shard, TfdsShard) and shard.ids:
                rewritten.add(IDS_FILE)
        # Someone else's file of that name cannot be copied, since the output has its own.
        return {
            name: name != IDS_FILE and not entry.is_folder and entry.size <= _MAX_SIDE_FILE_BYTES
            for name, entry in self.files.items()
            if not (name in rewritten or name.endswith(LABELS_SUFFIX) or _STALE.search(name))
        }

    def disagreements(self) -> Iterator[str]:
        if self.provenance is None:
            return
        recorded = self.provenance["shards"]
        files = [shard.location for shards in self.splits.values() for shard in shards]
        for name in sorted(recorded.keys() - {file.name for file in files}):
            yield f"{self.folder / name}: {PROVENANCE_FILE} lists it, but {INFO_FILE} does not"
        for file in files:
            entry = recorded.get(file.name)
            if not isinstance(entry, dict) or not isinstance(entry.get("checksum"), str):
                yield f"{file}: {PROVENANCE_FILE} has no checksum for it"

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


def open_folder(folder: Location, on_fault: Callable[[str], None] | None = None) -> TfdsSource:
    """Reads the metadata and lists the version folder. A missing shard has no size; no shard is opened.

    With `on_fault`, features or a provenance that cannot be read are reported there, and left out.
    """

    def attempt(read: Callable[[Location], T]) -> T | None:
        try:
            return read(folder)
        except (RldsModError, OSError) as error:
            if on_fault is None:
                raise
            on_fault(str(error))
            return None

    info, files = read_json(folder / INFO_FILE), folder.listing()
    provenance = attempt(read_provenance)
    splits = _read_splits(folder, info, files, provenance["shards"] if provenance else {})
    name = _name(folder, info)
    schema = with_meaning(attempt(read_schema) or Schema([]), name.name, folder, provenance)
    return TfdsSource(
        folder=folder,
        name=name,
        schema=schema,
        splits=splits,
        info=info,
        provenance=provenance,
        written_as=RLDS,
        files=files,
    )


def _name(folder: Location, info: Json) -> DatasetName:
    """By its folders, which may have been renamed; TFDS too finds a dataset by those."""
    if not VERSION.fullmatch(folder.name):
        return DatasetName(folder.name, None, info["version"])
    config = info.get("configName")
    # A config that shares its dataset's name may be the only folder of that name.
    if folder.parent.name == config and (config != info["name"] or folder.parent.parent.name == config):
        return DatasetName(folder.parent.parent.name, config, folder.name)
    return DatasetName(folder.parent.name, None, folder.name)


def _read_splits(
    folder: Location, info: Json, files: dict[str, Entry], recorded: Json
) -> dict[str, list[Shard]]:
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
        return {
            s["name"]: _shards(folder, files, info["name"], file_format, s, recorded) for s in info["splits"]
        }
    except (KeyError, TypeError, ValueError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise RldsModError(f"{folder / INFO_FILE} does not describe a prepared dataset: {cause}.") from None


def _shards(
    folder: Location, files: dict[str, Entry], dataset: str, file_format: str, split: Json, recorded: Json
) -> list[Shard]:
    if "shardLengths" not in split and int(split.get("numBytes", 0)):
        raise KeyError("shardLengths")
    if not isinstance(split.get("shardLengths", []), list):
        raise ValueError(f"shardLengths of split {split['name']} is not a list")
    lengths = [int(length) for length in split.get("shardLengths", ())]
    if min(lengths, default=0) < 0:
        raise ValueError(f"shardLengths of split {split['name']} has a negative count")
    template = split.get("filepathTemplate") or DEFAULT_TEMPLATE
    shards: list[Shard] = []
    for index, (length, first) in enumerate(zip(lengths, itertools.accumulate([0, *lengths]), strict=False)):
        name = shard_name(template, dataset, split["name"], file_format, index, len(lengths))
        entry = (folder / name).stat() if "/" in name else files.get(name)
        size, stamp = (entry.size, entry.stamp) if entry and not entry.is_folder else (None, "")
        ids = StoredIds.of(folder, files.get(IDS_FILE), recorded.get(name))
        shards.append(TfdsShard(folder / name, split["name"], length, first, size, stamp, file_format, ids))
    return shards
