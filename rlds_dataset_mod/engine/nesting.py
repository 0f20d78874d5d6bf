"""Keeps a dataset out of another's folder, where it would hide that one and be deleted with it."""

from __future__ import annotations

import posixpath
from contextlib import suppress
from functools import partial

from rlds_dataset_mod.engine.staging import JOB_FILE, STAGING_SUFFIX
from rlds_dataset_mod.errors import RldsModError, listed
from rlds_dataset_mod.formats.markers import is_dataset
from rlds_dataset_mod.storage import Location, locate

_CURE = "choose another --target_dir or --output_name"


def refuse_nesting(target: Location) -> None:
    if outer := _dataset_around(target):
        raise RldsModError(
            f"The target {target} lies inside the dataset {outer}, and one dataset cannot hold another. "
            f"Move that one away, or {_CURE}."
        )
    if inner := _datasets_inside(target):
        raise RldsModError(
            f"The target {target} holds another dataset, finished or not, which even --overwrite does not "
            f"remove: {listed(inner, 5)}. Move that away, or {_CURE}."
        )


def _dataset_around(target: Location) -> Location | None:
    inner = target if target.is_remote else locate(target.canonical())
    while (folder := inner.parent) != inner:
        # Permission to write the target need not reach the folders above it.
        with suppress(PermissionError):
            if is_dataset(partial(_has_file, folder)):
                return folder
        inner = folder
    return None


def _has_file(folder: Location, name: str) -> bool:
    entry = (folder / name).stat()
    return entry is not None and not entry.is_folder


def _datasets_inside(target: Location) -> list[Location]:
    files = set(target.files_below())
    folders = {posixpath.dirname(file) for file in files}
    folders |= {posixpath.dirname(folder) for folder in folders}  # A marker may lie one level down.

    def holds_dataset(folder: str) -> bool:
        is_begun = folder.endswith(STAGING_SUFFIX) and f"{folder}/{JOB_FILE}" in files
        return is_begun or is_dataset(lambda name: f"{folder}/{name}" in files)

    return [target / folder for folder in sorted(folders) if folder and holds_dataset(folder)]
