"""Finds a dataset's version folder from a name or a path, looking nowhere but where it is told."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from fnmatch import fnmatchcase

from rlds_dataset_mod.errors import RldsModError, listed, suggestion
from rlds_dataset_mod.formats.markers import is_dataset
from rlds_dataset_mod.formats.source import VERSION, default_data_dir
from rlds_dataset_mod.storage import Location, PathLike, locate
from rlds_dataset_mod.storage.json_files import read_json

INFO_FILE = "dataset_info.json"
DEFAULT_CONFIG_FILE = ".config/metadata.json"


class DatasetNotFound(RldsModError):
    """`candidates` are the places that the name could mean, where another format may lie."""

    candidates: Sequence[Location] = ()


def find_dataset(dataset: PathLike, data_dir: PathLike | None = None) -> Location:
    """The version folder of `name[/config][:version]` in `data_dir`, or of a path."""
    text = str(dataset) if isinstance(dataset, Location) else os.fspath(dataset)
    match = re.fullmatch(r"(.+):((?:\d+|\*)\.(?:\d+|\*)\.(?:\d+|\*))", text)
    name, version = match.groups() if match else (text, None)
    root = locate(default_data_dir() if data_dir is None else data_dir)
    is_path = not isinstance(dataset, str) or "://" in name or name.startswith(("/", ".", "~"))
    if is_path:
        candidates = [locate(name)]
    elif data_dir is None:
        candidates = [locate(name), root / name.rstrip("/")]
    else:
        # A bare name must not fall back on some other folder of that name in the working directory.
        candidates = [root / name.rstrip("/"), *([locate(name)] if "/" in name else [])]
    for candidate in candidates:
        if folder := _version_folder(candidate, version):
            return folder
    error = DatasetNotFound(_not_found(text, candidates, None if is_path else root))
    error.candidates = candidates
    raise error


def _version_folder(folder: Location, version: str | None, may_descend: bool = True) -> Location | None:
    entries = folder.listing()
    if INFO_FILE in entries and version in (None, folder.name):
        return folder
    if version is None and "meta" in entries and is_dataset(lambda name: (folder / name).stat()):
        return None  # It is a dataset of another format, and release 0.2.0 could write a version inside it.
    versions = [name for name in entries if VERSION.fullmatch(name) and fnmatchcase(name, version or "*")]
    for name in sorted(versions, key=lambda name: [int(part) for part in name.split(".")], reverse=True):
        if (folder / name / INFO_FILE).stat():
            return folder / name
    if not may_descend or any(map(VERSION.fullmatch, entries)):
        return None
    if config := default_config(folder):
        return _version_folder(folder / config, version, may_descend=False)
    # Without a default, an only config will do; but a data_dir that holds one dataset is not a dataset.
    found = [
        inner
        for name in _subfolders(folder)[:50]
        if (inner := _version_folder(folder / name, version, may_descend=False))
        and read_json(inner / INFO_FILE).get("configName") == name
    ]
    return found[0] if len(found) == 1 else None


def default_config(dataset_folder: Location) -> str | None:
    file = dataset_folder / DEFAULT_CONFIG_FILE
    return read_json(file).get("default_config_name") if file.stat() else None


def _subfolders(folder: Location) -> list[str]:
    return [name for name, entry in folder.listing().items() if entry.is_folder and not name.startswith(".")]


def _not_found(text: str, candidates: list[Location], root: Location | None) -> str:
    for candidate in candidates:
        if (entry := candidate.stat()) and not entry.is_folder:
            is_inside = (candidate.parent / INFO_FILE).stat()
            return f"{candidate} is a file, and not a dataset of a known format." + (
                f" Name the folder that holds it: {candidate.parent}" if is_inside else ""
            )
        if entries := candidate.listing():
            return (
                f"No dataset {text}: found no {INFO_FILE} for it. {candidate} holds: {listed(entries, 20)}."
            )
    wanted = candidates[0] if root is None else root / text.partition(":")[0].rstrip("/")
    if not wanted.parent.stat() and root is not None:
        wanted = root / text.partition("/")[0].partition(":")[0]
    if not wanted.parent.stat():
        return f"No dataset {text}: the folder {wanted.parent} does not exist."
    there = _subfolders(wanted.parent)
    return f"No dataset {text} in {wanted.parent}.{suggestion(wanted.name, there)} It holds: {listed(there)}."
