"""The statistics that Octo and OpenVLA normalise with, of the values that a list of mods leaves."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing
from functools import partial
from typing import NamedTuple

import numpy as np

from rlds_dataset_mod.console import Console, counted
from rlds_dataset_mod.engine.execute import execute
from rlds_dataset_mod.engine.job import PackedRecipe
from rlds_dataset_mod.engine.plan import Task
from rlds_dataset_mod.engine.receipt import Receipt, total_tallies
from rlds_dataset_mod.episodes.episode import Episode
from rlds_dataset_mod.episodes.leaf import Json, Leaf
from rlds_dataset_mod.episodes.pictures import looks_like_picture
from rlds_dataset_mod.episodes.roles import is_stated, leaves_with_role
from rlds_dataset_mod.episodes.schema import Schema, is_glob
from rlds_dataset_mod.episodes.vectors import is_vector, read_matrix, width
from rlds_dataset_mod.errors import RldsModError, listed
from rlds_dataset_mod.pipeline.pipeline import Pipeline
from rlds_dataset_mod.reports.statistics import SpooledRows, zero_statistics
from rlds_dataset_mod.storage.temporary import temporary_file


class _TaskRows(NamedTuple):
    rows: np.ndarray  # One for each step.
    episodes: int
    receipt: Receipt


def dataset_statistics(
    pipeline: Pipeline, action: Sequence[str] | None, proprio: Sequence[str] | None
) -> Json:
    """Several keys are joined in the order given. `proprio` is None for the default, empty for none."""
    pipeline.require_steps()
    schema, console = pipeline.schema, pipeline.console
    action_leaves = _chosen(schema, "--action", action or [_default_action(schema)])
    proprio_leaves = (
        _default_proprio(schema, console) if proprio is None else _chosen(schema, "--proprio", proprio)
    )
    console.say(_description(pipeline, action_leaves, proprio_leaves))
    joint, steps, episodes = _measure(pipeline.decided(), [*action_leaves, *proprio_leaves])
    cut = sum(map(width, action_leaves))
    return {
        "action": {name: values[:cut] for name, values in joint.items()},
        # OpenVLA looks proprio up even where there is none, and itself writes zeros then.
        "proprio": {name: values[cut:] for name, values in joint.items()}
        if proprio_leaves
        else zero_statistics(cut),
        "num_transitions": steps,
        "num_trajectories": episodes,
    }


def _description(pipeline: Pipeline, action: list[Leaf], proprio: list[Leaf]) -> str:
    """It is not stored in the file, because the trainers turn every entry there into an array."""
    mods = [mod.name for mod in pipeline.chosen]
    values = f"the values after {listed(mods)}" if mods else "the stored values"
    lines = [f"Describing {values}, in {listed(pipeline.selection.shards)}:"]
    for name, leaves in (("action", action), ("proprio", proprio)):
        parts = (f"{leaf.key} ({counted(width(leaf), 'number')})" for leaf in leaves)
        lines.append(f"  {name}: {listed(parts, separator=', then ')}")
    if not mods:
        lines.append("If your trainer transforms them before it normalises, give that transform with --mods.")
    return "\n".join(lines)


def _measure(pipeline: Pipeline, leaves: list[Leaf]) -> tuple[Json, int, int]:
    """The statistics, and the numbers of steps and of episodes."""
    episodes, receipts, console = 0, [], pipeline.console
    work = partial(_read_rows, pipeline.packed(), leaves)
    with temporary_file() as spool:
        rows = SpooledRows(spool, sum(map(width, leaves)))
        with closing(execute(work, pipeline.tasks(), pipeline.options, console)) as results:
            for task, result in results:
                rows.add(task.number, result.rows)
                episodes += result.episodes
                receipts.append(result.receipt)
        lines, warnings = pipeline.chain.report(total_tallies(receipts, len(pipeline.chosen)))
        if skipped := [f"{s['split']} {s['episode']}" for receipt in receipts for s in receipt.skipped]:
            warnings.append(f"left out {counted(len(skipped), 'damaged episode')}: {listed(skipped, 10)}.")
        for warning in warnings:
            console.warn(warning)
        if not rows.count:
            raise RldsModError(
                "; ".join([f"There are no steps to describe in {listed(pipeline.selection.shards)}", *lines])
                + "."
            )
        for line in lines:
            console.say(line)
        return rows.statistics(), rows.count, episodes


def _can_describe(leaf: Leaf) -> bool:
    return is_vector(leaf) and not looks_like_picture(leaf)


def _short_keys(leaves: Sequence[Leaf]) -> list[str]:
    return [leaf.key.removeprefix("steps/") for leaf in leaves if _can_describe(leaf)]


def _chosen(schema: Schema, flag: str, patterns: Sequence[str]) -> list[Leaf]:
    chosen = []
    for pattern in patterns:
        found = schema.require(pattern, flag)
        if len(found) > 1 and not is_glob(pattern):
            # A guessed order would normalise each dimension by another's numbers, without any error.
            raise RldsModError(
                f"{pattern!r} is a dict, and only your loader knows which parts it joins and in what order. "
                f"Give those as {flag}=FIRST,SECOND or join them with concat_features in --mods. It holds:"
                + "".join(f"\n  {leaf.key}: {leaf.describe()}" for leaf in found)
            )
        for leaf in found:
            if not _can_describe(leaf):
                raise RldsModError(
                    f"{flag}: {leaf.key} is {leaf.describe()}, not a fixed number of numbers for each step."
                )
        chosen += found
    return chosen


def _default_action(schema: Schema) -> str:
    """The key of the action, or of the dict that holds its parts."""
    paths = [leaf.path for leaf in leaves_with_role(schema, "action")]
    return (
        "/".join(paths[0] if len(paths) == 1 else paths[0][:2])
        if len({p[:2] for p in paths}) == 1
        else "action"
    )


def _default_proprio(schema: Schema, console: Console) -> list[Leaf]:
    # Where the state is guessed to be several keys, only the trainer knows which it joins.
    states = leaves_with_role(schema, "state")
    if (
        len(states) == 1
        and (states[0].path[-1] == "state" or is_stated(states[0]))
        and _can_describe(states[0])
    ):
        return states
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


def _read_rows(recipe: PackedRecipe, leaves: list[Leaf], task: Task) -> _TaskRows:
    receipt = Receipt.for_task(task)
    blocks = [rows for _, rows in recipe.open().convert(task, receipt, partial(_episode_rows, leaves))]
    nothing = np.empty((0, sum(map(width, leaves))), np.float32)
    return _TaskRows(np.concatenate([nothing, *blocks]), len(blocks), receipt)


def _episode_rows(leaves: list[Leaf], episode: Episode) -> np.ndarray:
    parts = []
    for leaf in leaves:
        part = read_matrix(episode, leaf)
        for step, position in np.argwhere(~np.isfinite(part))[:1]:
            raise RldsModError(
                f"In split {episode.split}, episode {episode.index}: step {step}, key {leaf.key}: it holds "
                f"{part[step, position]}, which would spoil the statistics. To leave such episodes out, add "
                f'this to --mods: filter_episodes(key="{leaf.key}", min=-1e38, max=1e38, step="all")'
            )
        parts.append(part.astype(np.promote_types(part.dtype, np.float32)))
    return np.hstack(parts)
