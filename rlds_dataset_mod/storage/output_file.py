"""Where a picture or a report may be written."""

from __future__ import annotations

import os

from rlds_dataset_mod.errors import RldsModError
from rlds_dataset_mod.storage import Location, PathLike, locate


def output_file(path: PathLike, suffix: str, *datasets: Location) -> Location:
    """Refuses now what would fail after the work, or would land in one of `datasets`."""
    file = locate(path)
    if not file.name.lower().endswith(suffix):
        raise RldsModError(f"Cannot write {file}: its name must end in {suffix}.")
    for folder in datasets:
        if folder.contains(file) or folder.contains(file.parent):
            raise RldsModError(
                f"Cannot write {file}: it is inside the dataset {folder}. Choose another place."
            )
    if not file.is_remote:
        parent = nearest_existing(file.parent)
        if os.path.isdir(file.url):
            raise RldsModError(f"Cannot write {file}: it is a folder.")
        if not os.path.isdir(parent.url) or not os.access(parent.url, os.W_OK):
            raise RldsModError(f"Cannot write {file}: {parent} is not a folder that you may write to.")
    return file


def nearest_existing(location: Location) -> Location:
    while not location.stat() and location != location.parent:
        location = location.parent
    return location
