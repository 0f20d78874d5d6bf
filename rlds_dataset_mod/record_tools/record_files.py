"""Finds the TFRecord files that a user means."""

from __future__ import annotations

import re
from collections import defaultdict
from pathlib import Path

from rlds_dataset_mod.errors import DataError, RldsModError, listed
from rlds_dataset_mod.records.compression import decompressed, is_compressed
from rlds_dataset_mod.records.framing import HEADER, is_record_header

_SIDECAR_ENDINGS = (".tfindex", ".index", ".idx", ".json", ".txt", ".md5", ".sha256")


def record_files(folder: Path) -> list[Path]:
    """Those named like one too, so that a damaged file is reported rather than passed over."""
    paths = [path for path in folder.iterdir() if not path.name.startswith(".") and not path.is_dir()]
    found = sorted(filter(_is_record_file, paths), key=_natural_order)
    if not found:
        raise RldsModError(f"{folder} holds no TFRecord files (sub-folders are not searched).")
    return found


def numbered_shards(folder: Path, stem: str) -> list[Path]:
    """Every shard that the names promise. They may count from 0 or from 1."""
    by_count: dict[int, dict[int, Path]] = defaultdict(dict)
    for path in folder.iterdir():
        if match := re.fullmatch(rf"{re.escape(stem)}-(\d+)-of-(\d+)\.tfrecords", path.name):
            by_count[int(match[2])][int(match[1])] = path
    if not by_count:
        raise RldsModError(f"{folder} holds no files named {stem}-NNNN-of-NNNN.tfrecords.")
    if len(by_count) > 1:
        raise RldsModError(f"{folder} mixes sets of shards, named as one of {listed(sorted(by_count))}.")
    ((count, shards),) = by_count.items()
    numbers = range(1, count + 1) if count in shards and 0 not in shards else range(count)
    if missing := [
        f"{stem}-{number:04}-of-{count:04}.tfrecords" for number in numbers if number not in shards
    ]:
        raise RldsModError(f"{folder} lacks {len(missing)} of {count} shards: {listed(missing)}.")
    if extra := [shards[number].name for number in sorted(shards) if number not in numbers]:
        raise RldsModError(f"{folder} holds more than {count} shards: {listed(extra)}.")
    return [shards[number] for number in numbers]


def _is_record_file(path: Path) -> bool:
    if path.name.lower().endswith(_SIDECAR_ENDINGS):
        return False
    if "tfrec" in path.name.lower():
        return True
    if not path.is_file():
        return False
    with open(path, "rb") as file:
        head = file.read(HEADER.size)
        if not is_compressed(head):
            return is_record_header(head)
        file.seek(0)
        try:
            return is_record_header(decompressed(file, str(path)).read(HEADER.size))
        except DataError:
            return False


def _natural_order(path: Path) -> list[str | int]:
    return [int(part) if odd % 2 else part for odd, part in enumerate(re.split(r"(\d+)", path.name))]
