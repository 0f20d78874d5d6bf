"""Finds the HDF5 files at a path. Needs no h5py."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterator

from rlds_dataset_mod.storage import Entry, Location

SUFFIXES = (".hdf5", ".h5", ".hdf")
SIGNATURE = b"\x89HDF\r\n\x1a\n"


def find_files(
    location: Location, max_folders: float = float("inf")
) -> Iterator[tuple[str, Location, Entry]]:
    """Each file with its path from `location`, or with its name if `location` is the file."""
    entry = location.stat()
    if entry and not entry.is_folder:
        # Opening a pipe, which has no size, would wait for a writer.
        is_named = location.name.lower().endswith(SUFFIXES)
        if is_named or (entry.size and read_head(location, entry.size).startswith(SIGNATURE)):
            yield location.name, location, entry
        return
    waiting, seen = deque([("", location)]), set[str]()
    while waiting and len(seen) < max_folders:
        prefix, folder = waiting.popleft()
        if folder.canonical() in seen:  # Through a symbolic link.
            continue
        seen.add(folder.canonical())
        for name, inner in folder.listing().items():
            # Such as the "._" files of macOS, and the caches of download tools.
            if name.startswith(".") or name == "lost+found":
                continue
            if inner.is_folder:
                waiting.append((f"{prefix}{name}/", folder / name))
            elif name.lower().endswith(SUFFIXES):
                yield prefix + name, folder / name, inner


def read_head(file: Location, size: int) -> bytes:
    with file.open(size) as stream:
        return stream.read(min(size, 256))


def by_number(name: str) -> tuple[list[str | int], str]:
    """A sort key under which demo_2 comes before demo_10."""
    parts = re.split(r"([0-9]{1,100})", name)
    return [int(part) if position % 2 else part for position, part in enumerate(parts)], name
