"""The action and proprio statistics that Octo and OpenVLA take as `dataset_statistics`."""

from __future__ import annotations

import math
import tempfile
from collections.abc import Sequence
from contextlib import closing
from functools import partial

import numpy as np

from rlds_dataset_mod.console import Console
from rlds_dataset_mod.engine.execute import execute
from rlds_dataset_mod.engine.options import Options
from rlds_dataset_mod.engine.plan import Task, make_tasks, plan_spans
from rlds_dataset_mod.episodes.episode import Episode
from rlds_dataset_mod.episodes.leaf import Json, Leaf
from rlds_dataset_mod.episodes.schema import Schema, is_glob
from rlds_dataset_mod.errors import DataError, RldsModError, listed
from rlds_dataset_mod.formats.selection import select_episodes
from rlds_dataset_mod.formats.source import Source
from rlds_dataset_mod.mods.builtin.pictures import looks_like_picture
from rlds_dataset_mod.reports.statistics import SpooledRows, zero_statistics

_DEFAULT_PROPRIO = "steps/observation/state"


def dataset_statistics(
    source: Source, action: Sequence[str], proprio: Sequence[str] | None, options: Options, console: Console
) -> Json:
    """Several keys are joined in the order given. `proprio` is None for the default, empty for none."""
    schema = source.schema
    if not schema.is_rlds:
        raise RldsModError(f"{source.folder} has no `steps`. Its keys are: {listed(schema.leaves)}.")
    action_leaves = _chosen(schema, "--action", action or ["action"])
    proprio_leaves = (
        _default_proprio(schema, console) if proprio is None else _chosen(schema, "--proprio", proprio)
    )
    selection = select_episodes(
        source, console, options.splits, allow_missing_shards=options.allow_missing_shards
    )
    tasks = make_tasks(plan_spans(selection.extents), selection.shards)
    episodes, leaves = sum(task.episodes for task in tasks), [*action_leaves, *proprio_leaves]
    with tempfile.TemporaryFile() as spool:
        rows = SpooledRows(spool, _width(leaves))
        with closing(execute(partial(_read_rows, schema, leaves), tasks, options, console)) as blocks:
            for task, block in blocks:
                _spool(rows, task.number, block)
        if not rows.count:
            raise RldsModError(f"{source.folder} has no steps in {listed(selection.shards)}.")
        joint, cut = rows.statistics(), _width(action_leaves)
    return {
        "action": {name: values[:cut] for name, values in joint.items()},
        # OpenVLA looks proprio up even where there is none, and itself writes zeros then.
        "proprio": {name: values[cut:] for name, values in joint.items()}
        if proprio_leaves
        else zero_statistics(cut),
        "num_transitions": rows.count,
        "num_trajectories": episodes,
    }


def _spool(rows: SpooledRows, number: int, block: np.ndarray) -> None:
    try:
        rows.add(number, block)
    except OSError as error:
        raise RldsModError(
            f"Cannot write a temporary file in {tempfile.gettempdir()}: {error.strerror}. "
            "Set TMPDIR to a folder with more room."
        ) from None


def _is_vector(leaf: Leaf) -> bool:
    is_fixed = len(leaf.levels) == 1 and all(leaf.shape)
    return leaf.per_step and is_fixed and leaf.is_numeric and not looks_like_picture(leaf)


def _width(leaves: Sequence[Leaf]) -> int:
    return sum(math.prod(side or 0 for side in leaf.shape) for leaf in leaves)


def _short_keys(leaves: Sequence[Leaf]) -> list[str]:
    return [leaf.key.removeprefix("steps/") for leaf in leaves if _is_vector(leaf)]


def _chosen(schema: Schema, flag: str, patterns: Sequence[str]) -> list[Leaf]:
    chosen = []
    for pattern in patterns:
        found = schema.find(pattern)
        if not found:
            raise RldsModError(f"{flag}: {schema.no_match(pattern)}")
        if len(found) > 1 and not is_glob(pattern):
            # A guessed order would normalise each dimension by another's numbers, without any error.
            raise RldsModError(
                f"{pattern!r} is a dict. Name its parts in the order in which your loader joins them, "
                f"choosing from {flag}={','.join(_short_keys(found))}"
            )
        for leaf in found:
            if not _is_vector(leaf):
                raise RldsModError(
                    f"{flag}: {leaf.key} is {leaf.describe()}, not a fixed number of numbers for each step."
                )
        chosen += found
    return chosen


def _default_proprio(schema: Schema, console: Console) -> list[Leaf]:
    leaf = schema.leaves.get(_DEFAULT_PROPRIO)
    if leaf and _is_vector(leaf):
        return [leaf]
    candidates = _short_keys(schema.leaves_under(("steps", "observation")))
    console.warn(
        "there is no vector observation/state, so the proprio statistics are zeros, as OpenVLA writes them."
        + (
            f" To train with proprio, name it with --proprio from: {listed(candidates)}."
            if candidates
            else ""
        )
    )
    return []


def _read_rows(schema: Schema, leaves: list[Leaf], task: Task) -> np.ndarray:
    blocks = []
    for stored in task.read():
        with stored.located():
            blocks.append(_episode_rows(stored.open(schema), leaves))
    return np.concatenate(blocks)


def _episode_rows(episode: Episode, leaves: list[Leaf]) -> np.ndarray:
    steps, parts = episode.num_steps, []
    for leaf in leaves:
        values = np.asarray(episode.column(leaf).flat_values())
        if len(values) != steps:
            raise DataError(f"{leaf.key} has {len(values)} steps, but the episode has {steps}")
        part = values.reshape(steps, _width([leaf])).astype(np.promote_types(leaf.dtype, np.float32))
        for step, position in np.argwhere(~np.isfinite(part))[:1]:
            raise DataError(
                f"step {step}, key {leaf.key}: it holds {part[step, position]}, which would spoil the "
                "statistics; drop such episodes with filter_episodes"
            )
        parts.append(part)
    return np.hstack(parts)
