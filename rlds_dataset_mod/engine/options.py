"""The options of a run, defined once for the Python API and for both command lines."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from rlds_dataset_mod.engine.cores import usable_cores
from rlds_dataset_mod.errors import RldsModError


def _option(default: Any, kind: Any, purpose: str, least: int | None = None) -> Any:
    """`kind` is a type, or a tuple of the words allowed."""
    return field(default=default, metadata={"kind": kind, "help": purpose, "least": least})


@dataclass(frozen=True, kw_only=True)
class Options:
    n_workers: int | None = _option(
        None, int, "Worker processes; 1 runs in this process. Default: the cores this process may use.", 1
    )
    max_episodes_in_memory: int = _option(100, int, "Upper bound on episodes in memory across workers.", 1)
    plugin: Sequence[str | os.PathLike[str]] = _option(
        (), list, "A Python file that adds mods to TFDS_MOD_FUNCTIONS. May be repeated."
    )
    splits: Sequence[str] = _option((), list, "Only these splits or slices, as in train[:100],val.")
    max_episodes: int | None = _option(None, int, "Read only the first N episodes of each split.", 1)
    output_name: str | None = _option(None, str, "Name of the new dataset. Default: the source folder's.")
    val_fraction: float | None = _option(None, float, "Move this share of `train` to a new split `val`.")
    val_by: str | None = _option(None, str, "Make --val_fraction move whole groups that share this key.")
    shuffle: bool = _option(False, bool, "Write the episodes of each split in a random order.")
    seed: int = _option(0, int, "Chooses the episodes that --val_fraction moves, and the order of --shuffle.")
    dropped: str | os.PathLike[str] | None = _option(
        None, str, "List the episodes that each mod drops in this .csv, .jsonl or .parquet file."
    )
    overwrite: bool = _option(False, bool, "Replace a different dataset or unfinished job at the target.")
    on_error: str = _option("fail", ("fail", "skip"), "What to do with a damaged episode.")
    allow_missing_shards: bool = _option(False, bool, "Convert the shards that are present.")
    dry_run: bool = _option(False, bool, "Convert a few episodes, write no dataset, and print estimates.")
    preview: str | os.PathLike[str] | None = _option(None, str, "Draw before and after to this PNG file.")
    executor: str = _option("local", ("local", "ray"), "Where the tasks run.")
    ray_address: str | None = _option(None, str, "The Ray cluster to join. Default: start a local one.")
    num_jobs: int = _option(1, int, "The size of the job array that this run is part of.", 1)
    job_index: int | None = _option(None, int, "This run's place in the job array, from 0.", 0)
    devices: Sequence[str] = _option((), list, "GPUs, as in 0,1. Each worker sees one of them.")
    quiet: bool = _option(False, bool, "Print only warnings and errors.")

    @property
    def local_workers(self) -> int:
        # A worker holds one episode at a time, and by default has a GPU to itself.
        return min(self.n_workers or len(self.devices) or usable_cores(), self.max_episodes_in_memory)

    def __post_init__(self) -> None:
        for option in fields(self):
            value, kind, least = getattr(self, option.name), option.metadata["kind"], option.metadata["least"]
            if least is not None and value is not None and value < least:
                raise RldsModError(f"--{option.name} must be at least {least}, not {value}.")
            if isinstance(kind, tuple) and value not in kind:
                raise RldsModError(f"--{option.name} must be {' or '.join(kind)}, not {value!r}.")
            if kind is list:
                object.__setattr__(self, option.name, _as_list(value))
        if self.val_fraction is not None and not 0 < self.val_fraction < 1:
            raise RldsModError(f"--val_fraction must be between 0 and 1, not {self.val_fraction}.")
        if self.val_by is not None and not (self.val_by and self.val_fraction):
            raise RldsModError(
                "--val_by needs the name of a key, and --val_fraction for the share to hold out."
            )
        if self.output_name is not None and not re.fullmatch(r"[a-z][a-z0-9_]*", self.output_name):
            raise RldsModError(
                f"--output_name={self.output_name}: TFDS opens only names of lower-case letters, digits "
                "and underscores that start with a letter."
            )
        if (self.num_jobs > 1 and self.job_index is None) or (self.job_index or 0) >= self.num_jobs:
            raise RldsModError(
                f"--num_jobs={self.num_jobs} needs a --job_index from 0 to {self.num_jobs - 1}."
            )
        if self.ray_address and self.executor != "ray":
            raise RldsModError("--ray_address needs --executor=ray.")


def _as_list(value: Any) -> tuple[str, ...]:
    given = [value] if isinstance(value, str | os.PathLike | int) else value or ()
    items = [str(item) if isinstance(item, int) else os.fspath(item) for item in given]
    parts = (part for item in items for part in ([item] if os.path.isfile(item) else item.split(",")))
    return tuple(part.strip() for part in parts if part.strip())
