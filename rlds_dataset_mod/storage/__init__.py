"""Files on a local disk or in an object store, behind one small interface."""

from __future__ import annotations

import os

from rlds_dataset_mod.storage.local import LocalLocation
from rlds_dataset_mod.storage.location import Entry, Location, LockHeld

__all__ = ["PARALLEL_REQUESTS", "Entry", "Location", "LockHeld", "PathLike", "locate"]

PathLike = str | os.PathLike[str] | Location
# How many requests to make at once to remote storage, where each spends most of its time waiting.
PARALLEL_REQUESTS = 16


def locate(path: PathLike) -> Location:
    if isinstance(path, Location):
        return path
    text = os.fspath(path).removeprefix("file://")
    if "://" in text:
        # Local runs do not pay for importing fsspec.
        from rlds_dataset_mod.storage.hub import HUB_ROOT, HubLocation
        from rlds_dataset_mod.storage.remote import RemoteLocation

        return (HubLocation if f"{text}/".startswith(f"{HUB_ROOT}/") else RemoteLocation).parse(text)
    text = os.path.expanduser(text)
    # After a symlink, ".." means something that only the file system knows.
    return LocalLocation(os.path.realpath(text) if ".." in text.split("/") else os.path.abspath(text))
