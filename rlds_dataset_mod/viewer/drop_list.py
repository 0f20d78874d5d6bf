"""The file of ticked episodes, and the command that drops them."""

from __future__ import annotations

import os
import shlex
import tempfile
from collections.abc import Iterable
from pathlib import Path

from rlds_dataset_mod.storage import locate
from rlds_dataset_mod.tables import write_table


def modify_command(dataset: str) -> str:
    """For a POSIX shell, without the mods, which the page adds. `dataset` is as the user gave it."""
    dataset = os.path.abspath(dataset) if os.path.exists(dataset) else dataset
    return f"rlds-mod modify --dataset={shlex.quote(dataset)}"


def drop_list_file(rows: Iterable[tuple[str, int, str]]) -> bytes:
    """Each row is a split, an index in it, and the names of that episode's findings."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "episodes.csv")
        write_table(locate(file), ("split", "episode", "findings"), rows)
        return file.read_bytes()
