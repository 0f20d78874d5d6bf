"""LeRobot datasets, versions 3.0 and 2.1."""

from __future__ import annotations

from rlds_dataset_mod.storage import Location

INFO_FILE = "meta/info.json"


def recognises(location: Location) -> bool:
    return (location / INFO_FILE).stat() is not None
