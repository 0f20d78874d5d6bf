"""dataset_info.json, and the names that it gives to shards."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from rlds_dataset_mod.episodes.leaf import Json
from rlds_dataset_mod.episodes.schema import Schema

DEFAULT_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"
# What is still true after a rewrite, among the keys that TFDS 4.9.2 knows; it refuses any other key.
_LASTING_KEYS = (
    *("name", "version", "description", "citation", "location", "releaseNotes", "moduleName"),
    *("configName", "configDescription", "configTags", "redistributionInfo", "downloadSize"),
    *("supervisedKeys", "disableShuffling"),
)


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
