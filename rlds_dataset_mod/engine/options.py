"""The options of a run, defined once for the Python API and for both command lines."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

from rlds_dataset_mod.engine.cores import usable_cores
from rlds_dataset_mod.errors import RldsModError
from rlds_dataset_mod.flags import flag
from rlds_dataset_mod.formats.options import RLDS, FormatOptions


@dataclass(frozen=True, kw_only=True)
class Options(FormatOptions):
    n_workers: int | None = flag(
        None, int, "Worker processes; 1 runs in this process. Default: the cores this process may use.", 1
    )
    max_episodes_in_memory: int = flag(100, int, "Upper bound on episodes in memory across workers.", 1)
    plugin: Sequence[str | os.PathLike[str]] = flag(
        (), list, "A Python file that adds mods to TFDS_MOD_FUNCTIONS. May be repeated."
    )
    splits: Sequence[str] = flag((), list, "Only these splits or slices, as in train[:100],val.")
    max_episodes: int | None = flag(None, int, "Read only the first N episodes of each split.", 1)
    output_name: str | None = flag(None, str, "Name of the new dataset. Default: the source folder's.")
    val_fraction: float | None = flag(None, float, "Move this share of `train` to a new split `val`.")
    val_by: str | None = flag(None, str, "Make --val_fraction move whole groups that share this key.")
    stable_val: bool = flag(False, bool, "Choose `val` by id, so that adding data moves no old episode.")
    shuffle: bool = flag(False, bool, "Write the episodes of each split in a random order.")
    seed: int = flag(0, int, "Chooses the episodes that --val_fraction moves, and the order of --shuffle.")
    dropped: str | os.PathLike[str] | None = flag(
        None, str, "List the episodes that each mod drops in this .csv, .jsonl or .parquet file."
    )
    robot: str | None = flag(None, str, "The type of the robot. Default: the source's.")
    names: Sequence[str] = flag((), list, "The names of a vector's dimensions, as in action=x:y:z.")
    roles: Sequence[str] = flag((), list, "What a key holds, as in task=instruction or semantic=mask.")
    overwrite: bool = flag(False, bool, "Replace a different dataset or unfinished job at the target.")
    on_error: str = flag("fail", ("fail", "skip"), "What to do with a damaged episode.")
    allow_missing_shards: bool = flag(False, bool, "Use the shards that are present.")
    dry_run: bool = flag(False, bool, "Convert a few episodes, write no dataset, and print estimates.")
    preview: str | os.PathLike[str] | None = flag(None, str, "Draw before and after to this PNG file.")
    executor: str = flag("local", ("local", "ray"), "Where the tasks run.")
    ray_address: str | None = flag(None, str, "The Ray cluster to join. Default: start a local one.")
    num_jobs: int = flag(1, int, "The size of the job array that this run is part of.", 1)
    job_index: int | None = flag(None, int, "This run's place in the job array, from 0.", 0)
    devices: Sequence[str] = flag((), list, "GPUs, as in 0,1. Each worker sees one of them.")
    quiet: bool = flag(False, bool, "Print only warnings and errors.")

    @classmethod
    def among(cls, arguments: Mapping[str, Any]) -> Options:
        """From those of a function's or a command's arguments that are options."""
        return cls(
            **{option.name: arguments[option.name] for option in fields(cls) if option.name in arguments}
        )

    @property
    def change_the_output(self) -> bool:
        """Whether the output would be more than a copy of its source even without mods."""
        flags = (self.splits, self.max_episodes, self.val_fraction, self.shuffle, self.output_name)
        return any((*flags, self.to != RLDS, self.fps, self.robot, self.names, self.roles))

    @property
    def local_workers(self) -> int:
        # A worker holds one episode at a time, and by default has a GPU to itself.
        return min(self.n_workers or len(self.devices) or usable_cores(), self.max_episodes_in_memory)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.val_fraction is not None and not 0 < self.val_fraction < 1:
            raise RldsModError(f"--val_fraction must be between 0 and 1, not {self.val_fraction}.")
        if self.val_by is not None and not (self.val_by and self.val_fraction):
            raise RldsModError(
                "--val_by needs the name of a key, and --val_fraction for the share to hold out."
            )
        if self.stable_val and not self.val_fraction:
            raise RldsModError("--stable_val needs --val_fraction for the share to hold out.")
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
