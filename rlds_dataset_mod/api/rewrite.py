"""modify_dataset, merge_datasets and convert_dataset. They differ only in how the source is named."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Literal

from rlds_dataset_mod.api.run import Files, Texts, run_or_try
from rlds_dataset_mod.console import Console
from rlds_dataset_mod.engine.options import Options
from rlds_dataset_mod.engine.summary import Summary
from rlds_dataset_mod.errors import RldsModError, listed
from rlds_dataset_mod.pipeline.merge import Merge

if TYPE_CHECKING:
    from rlds_dataset_mod.jobs.rewrite import Rewrite
    from rlds_dataset_mod.mods.loading.choice import Mods
    from rlds_dataset_mod.storage import PathLike


def modify_dataset(
    dataset: PathLike,
    data_dir: PathLike | None = None,
    target_dir: PathLike | None = None,
    mods: Mods | None = None,
    *,
    to: str = "rlds",
    fps: float | None = None,
    video: str | None = None,
    robot: str | None = None,
    names: Texts = (),
    roles: Texts = (),
    instruction: str | None = None,
    bgr_jpeg: bool = False,
    hdf5_episodes: str | None = None,
    hdf5_keys: Texts = (),
    match_frames: str | None = None,
    plugin: Files = (),
    splits: Texts = (),
    max_episodes: int | None = None,
    output_name: str | None = None,
    val_fraction: float | None = None,
    val_by: str | None = None,
    stable_val: bool = False,
    shuffle: bool = False,
    seed: int = 0,
    dropped: PathLike | None = None,
    overwrite: bool = False,
    on_error: Literal["fail", "skip"] = "fail",
    allow_missing_shards: bool = False,
    dry_run: bool = False,
    preview: PathLike | None = None,
    n_workers: int | None = None,
    max_episodes_in_memory: int = 100,
    devices: str | int | Sequence[str | int] = (),
    executor: Literal["local", "ray"] = "local",
    ray_address: str | None = None,
    num_jobs: int = 1,
    job_index: int | None = None,
    quiet: bool = False,
) -> Summary:
    """Applies `mods` in order and writes the result under `target_dir`. Raises RldsModError.

    `mods` is text as for --mods, or a list of names, calls, mod classes and mod instances.
    The keywords are the other flags of `rlds-mod modify`, by the same names.
    """
    options = Options.among(locals())
    if not dataset:
        raise RldsModError("Name the source with --dataset.")
    return _rewrite(dataset, data_dir, target_dir, mods, options, needs_mods=not options.change_the_output)


def convert_dataset(
    source: PathLike,
    target_dir: PathLike | None = None,
    to: str = "rlds",
    mods: Mods | None = None,
    *,
    data_dir: PathLike | None = None,
    fps: float | None = None,
    video: str | None = None,
    robot: str | None = None,
    names: Texts = (),
    roles: Texts = (),
    instruction: str | None = None,
    bgr_jpeg: bool = False,
    hdf5_episodes: str | None = None,
    hdf5_keys: Texts = (),
    match_frames: str | None = None,
    plugin: Files = (),
    splits: Texts = (),
    max_episodes: int | None = None,
    output_name: str | None = None,
    val_fraction: float | None = None,
    val_by: str | None = None,
    stable_val: bool = False,
    shuffle: bool = False,
    seed: int = 0,
    dropped: PathLike | None = None,
    overwrite: bool = False,
    on_error: Literal["fail", "skip"] = "fail",
    allow_missing_shards: bool = False,
    dry_run: bool = False,
    preview: PathLike | None = None,
    n_workers: int | None = None,
    max_episodes_in_memory: int = 100,
    devices: str | int | Sequence[str | int] = (),
    executor: Literal["local", "ray"] = "local",
    ray_address: str | None = None,
    num_jobs: int = 1,
    job_index: int | None = None,
    quiet: bool = False,
) -> Summary:
    """Writes `source`, whose format is told from its files, in the format `to`. Raises RldsModError.

    The parameters are the flags of `rlds-mod convert`, by the same names.
    """
    options = Options.among(locals())
    if not source:
        raise RldsModError("Name the dataset or the files to convert.")
    return _rewrite(source, data_dir, target_dir, mods, options)


def merge_datasets(
    sources: Iterable[PathLike],
    target_dir: PathLike | None = None,
    output_name: str | None = None,
    mods: Mods | None = None,
    *,
    data_dir: PathLike | None = None,
    keep_common: bool = False,
    source_key: str | None = None,
    to: str = "rlds",
    fps: float | None = None,
    video: str | None = None,
    robot: str | None = None,
    names: Texts = (),
    roles: Texts = (),
    instruction: str | None = None,
    bgr_jpeg: bool = False,
    hdf5_episodes: str | None = None,
    hdf5_keys: Texts = (),
    match_frames: str | None = None,
    plugin: Files = (),
    splits: Texts = (),
    max_episodes: int | None = None,
    val_fraction: float | None = None,
    val_by: str | None = None,
    stable_val: bool = False,
    shuffle: bool = False,
    seed: int = 0,
    dropped: PathLike | None = None,
    overwrite: bool = False,
    on_error: Literal["fail", "skip"] = "fail",
    allow_missing_shards: bool = False,
    dry_run: bool = False,
    preview: PathLike | None = None,
    n_workers: int | None = None,
    max_episodes_in_memory: int = 100,
    devices: str | int | Sequence[str | int] = (),
    executor: Literal["local", "ray"] = "local",
    ray_address: str | None = None,
    num_jobs: int = 1,
    job_index: int | None = None,
    quiet: bool = False,
) -> Summary:
    """Joins the splits of `sources` by name, in the order given, into one dataset. Raises RldsModError.

    The parameters are the flags of `rlds-mod merge`, by the same names.
    """
    options = Options.among(locals())
    if isinstance(sources, str | os.PathLike):
        raise RldsModError(f"sources must be a list of datasets, not the one path {sources}.")
    merge = Merge(list(sources), keep_common=keep_common, source_key=source_key)
    return _rewrite(merge, data_dir, target_dir, mods, options)


def _rewrite(
    datasets: PathLike | Merge,
    data_dir: PathLike | None,
    target_dir: PathLike | None,
    mods: Mods | None,
    options: Options,
    needs_mods: bool = False,
) -> Summary:
    def plan(console: Console) -> Rewrite:
        from rlds_dataset_mod.jobs.rewrite import plan_rewrite, require_target
        from rlds_dataset_mod.mods.registry import TFDS_MOD_FUNCTIONS

        require_target(target_dir, options)
        if needs_mods and (not mods or (isinstance(mods, str) and not mods.strip(", "))):
            raise RldsModError(
                f"Name at least one mod with --mods. The mods are: {listed(TFDS_MOD_FUNCTIONS)}."
            )
        return plan_rewrite(datasets, data_dir, target_dir, mods, options, console)

    return run_or_try(plan, options)
