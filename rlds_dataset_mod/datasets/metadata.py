"""The files other than shards that a new dataset gets."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from rlds_dataset_mod.datasets.features_json import FEATURES_FILE, LABELS_SUFFIX
from rlds_dataset_mod.datasets.folder import INFO_FILE
from rlds_dataset_mod.datasets.leaf import Json
from rlds_dataset_mod.datasets.provenance import PROVENANCE_FILE
from rlds_dataset_mod.datasets.schema import Schema
from rlds_dataset_mod.datasets.source import DEFAULT_TEMPLATE, Source

# What is still true after a rewrite, among the keys that TFDS 4.9.2 knows; it refuses any other key.
_LASTING_KEYS = (
    *("name", "version", "description", "citation", "location", "releaseNotes", "moduleName"),
    *("configName", "configDescription", "configTags", "redistributionInfo", "downloadSize"),
    *("supervisedKeys", "disableShuffling"),
)
# Hidden files, shards of any upload, unfinished downloads, and statistics of the old values.
_STALE = re.compile(
    r"^\.|\.(tfrecords?|array_record|riegeli|parquet)\b|-\d{5}(-of-\d{5})?$|\.(gstmp|tmp|part|crdownload)$"
    r"|(statistics|(^|[_.-])stats([_.-]|$)).*\b(json|npy|npz|pkl)$",
    re.IGNORECASE,
)
_MAX_SIDE_FILE_BYTES = 256 << 20


def lasting_info(info: Json, schema: Schema) -> Json:
    """The part of a source's dataset_info.json that holds for its rewrite under `schema`."""
    lasting = {key: info[key] for key in _LASTING_KEYS if key in info}
    if schema.is_rlds:  # dlimp cannot read a dataset that has this flag.
        lasting.pop("disableShuffling", None)
    if not _supervised_names(lasting.get("supervisedKeys")) <= {path[0] for path in schema.nodes if path}:
        del lasting["supervisedKeys"]
    return lasting


def _supervised_names(spec: object) -> set[str]:
    if isinstance(spec, dict | list):
        return set().union(*map(_supervised_names, spec.values() if isinstance(spec, dict) else spec))
    return {spec} if isinstance(spec, str) else set()


def info_with_splits(
    info: Json, shard_lengths: Mapping[str, Sequence[int]], num_bytes: Mapping[str, int]
) -> Json:
    splits = [
        {
            "name": split,
            "filepathTemplate": DEFAULT_TEMPLATE,
            "numBytes": str(num_bytes[split]),
            "shardLengths": [str(length) for length in lengths],
        }
        for split, lengths in shard_lengths.items()
    ]
    return {**info, "fileFormat": "tfrecord", "splits": splits}


def side_files(source: Source) -> dict[str, bool]:
    """The source's other files and folders, such as LICENSE, and whether each is copied."""
    shards = [shard.location for shards in source.splits.values() for shard in shards]
    rewritten = {
        INFO_FILE,
        FEATURES_FILE,
        PROVENANCE_FILE,
        *(name for s in shards for name in (s.name, s.parent.name)),
    }
    return {
        name: not entry.is_folder and entry.size <= _MAX_SIDE_FILE_BYTES
        for name, entry in source.files.items()
        if not (name in rewritten or name.endswith(LABELS_SUFFIX) or _STALE.search(name))
    }
