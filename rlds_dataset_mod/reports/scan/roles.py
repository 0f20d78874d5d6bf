"""Which of a dataset's features are its action, its state, its instruction and its cameras."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rlds_dataset_mod.episodes.episode import Episode
from rlds_dataset_mod.episodes.leaf import Leaf
from rlds_dataset_mod.episodes.schema import Schema
from rlds_dataset_mod.episodes.vectors import is_vector, read_matrix, width
from rlds_dataset_mod.errors import RldsModError, listed
from rlds_dataset_mod.mods.builtin.pictures import cameras, looks_like_picture

# Anything wider is an embedding or a sensor's raw output.
_MAX_VECTOR_WIDTH = 128
_STATE_WORD = re.compile(r"state|proprio|pos|joint|robot_obs|effector|gripper|xyz")
_INSTRUCTION_NAMES = ("language_instruction", "natural_language_instruction", "instruction", "task")


@dataclass(frozen=True)
class Roles:
    actions: list[Leaf]
    states: list[Leaf]
    instruction: Leaf | None
    success: Leaf | None
    cameras: list[Leaf]

    def describe(self) -> str:
        parts = {
            "action": self.actions,
            "state": self.states,
            "instruction": [self.instruction] if self.instruction else [],
            "success": [self.success] if self.success else [],
            "cameras": self.cameras,
        }
        return "\n".join(f"  {role:12}{listed(map(short_key, leaves), 8)}" for role, leaves in parts.items())

    def instructions(self, episode: Episode) -> list[tuple[int, str]]:
        """Each text with the step at which it starts."""
        if self.instruction is None:
            return []
        values = np.asarray(episode.column(self.instruction).flat_values())
        if not values.size:
            return []
        rows = values.reshape(len(values), -1)
        starts = [0, *(np.flatnonzero((rows[1:] != rows[:-1]).any(axis=1)) + 1).tolist()]
        return [(step, _as_text(rows[step])) for step in starts]

    def succeeded(self, episode: Episode) -> bool | None:
        values = np.ravel(episode.column(self.success).flat_values() if self.success else [])
        return bool(values[-1] > 0) if len(values) else None


def find_roles(
    schema: Schema, action: Sequence[str] = (), proprio: Sequence[str] = (), instruction: str | None = None
) -> Roles:
    """The arguments are the user's choices; a role without one is told from the keys' names."""
    vectors = [leaf for leaf in schema.leaves.values() if is_series(leaf)]
    observed = [leaf for leaf in vectors if leaf.is_under(("steps", "observation"))]
    actions = [leaf for leaf in vectors if leaf.path[1] in ("action", "actions")]
    states = [leaf for leaf in observed if leaf.path[2:] == ("state",)] or [
        leaf for leaf in observed if _STATE_WORD.search(leaf.key)
    ]
    return Roles(
        actions=_chosen(schema, "--action", action) or sorted(actions, key=short_key),
        states=_chosen(schema, "--proprio", proprio) or sorted(states, key=short_key),
        instruction=_instruction(schema, instruction),
        success=_success(schema),
        cameras=[leaf for leaf in cameras(schema) if leaf.per_step and len(leaf.levels) == 1],
    )


def short_key(leaf: Leaf) -> str:
    return leaf.key.removeprefix("steps/")


def is_series(leaf: Leaf, max_width: float = _MAX_VECTOR_WIDTH) -> bool:
    """Whether it holds the same few numbers for each step."""
    return is_vector(leaf) and width(leaf) <= max_width and not looks_like_picture(leaf)


def dimensions(leaves: Sequence[Leaf]) -> list[tuple[Leaf, int]]:
    """For each column of `joined`, its feature and its position in that."""
    return [(leaf, position) for leaf in leaves for position in range(width(leaf))]


def joined(episode: Episode, leaves: Sequence[Leaf]) -> np.ndarray:
    """The vectors side by side, with a row for each step."""
    parts = [read_matrix(episode, leaf) for leaf in leaves]
    return np.hstack(parts, dtype=np.float64) if parts else np.empty((episode.num_steps, 0))


def _chosen(schema: Schema, flag: str, patterns: Sequence[str]) -> list[Leaf]:
    chosen = []
    for pattern in patterns:
        if not (found := schema.find(pattern)):
            raise RldsModError(f"{flag}: {schema.no_match(pattern)}")
        if not (vectors := [leaf for leaf in found if is_series(leaf, math.inf)]):
            raise RldsModError(f"{flag}: {pattern} does not hold a fixed number of numbers for each step.")
        chosen += vectors
    return chosen


def _instruction(schema: Schema, key: str | None) -> Leaf | None:
    if key:
        leaf = schema.leaf(key)
        if not _holds_one_text(leaf):
            raise RldsModError(f"--instruction_key: {leaf.key} is {leaf.describe()}, not one text.")
        return leaf
    texts = [leaf for leaf in schema.leaves.values() if _holds_one_text(leaf)]
    named = [leaf for name in _INSTRUCTION_NAMES for leaf in texts if leaf.path[-1] == name]
    return next(iter(named + [leaf for leaf in texts if leaf.is_text and "instruction" in leaf.key]), None)


def _holds_one_text(leaf: Leaf) -> bool:
    # Language Table stores its instruction as UTF-8 bytes in a row of integers, padded with zeros.
    is_coded = leaf.path[-1] == "instruction" and leaf.dtype == np.int32 and leaf.shape == (512,)
    return len(leaf.levels) == leaf.per_step and (is_coded or (leaf.is_text and leaf.shape in ((), (1,))))


def _as_text(row: np.ndarray) -> str:
    stored = row[0] if row.dtype == object else row.astype(np.uint8).tobytes().rstrip(b"\0")
    return stored.decode(errors="replace").strip()


def _success(schema: Schema) -> Leaf | None:
    flags = [
        leaf
        for leaf in schema.leaves.values()
        if leaf.path[-1] in ("success", "is_success", "episode_success")
        and leaf.is_numeric
        and leaf.shape in ((), (1,))
        and len(leaf.levels) == leaf.per_step
    ]
    return min(flags, key=lambda leaf: (leaf.per_step, len(leaf.path)), default=None)
