"""Which of a dataset's features are its action, its state, its instruction and its cameras."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rlds_dataset_mod.episodes.episode import Episode
from rlds_dataset_mod.episodes.leaf import Leaf, Role
from rlds_dataset_mod.episodes.pictures import cameras
from rlds_dataset_mod.episodes.roles import holds_one_text, is_series, is_stated, leaves_with_role
from rlds_dataset_mod.episodes.schema import Schema
from rlds_dataset_mod.errors import RldsModError, listed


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
    """The arguments are the user's choices; a role without one is taken from the schema."""
    return Roles(
        actions=_chosen(schema, "--action", action) or _series_with_role(schema, "action"),
        states=_chosen(schema, "--proprio", proprio) or _series_with_role(schema, "state"),
        instruction=_instruction(schema, instruction),
        success=next(iter(leaves_with_role(schema, "success")), None),
        cameras=[leaf for leaf in cameras(schema) if leaf.per_step and len(leaf.levels) == 1],
    )


def _series_with_role(schema: Schema, role: Role) -> list[Leaf]:
    return [leaf for leaf in leaves_with_role(schema, role) if is_series(leaf) or is_stated(leaf)]


def short_key(leaf: Leaf) -> str:
    return leaf.key.removeprefix("steps/")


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
        if not holds_one_text(leaf):
            raise RldsModError(f"--instruction_key: {leaf.key} is {leaf.describe()}, not one text.")
        return leaf
    return next(iter(leaves_with_role(schema, "instruction")), None)


def _as_text(row: np.ndarray) -> str:
    stored = row[0] if row.dtype == object else row.astype(np.uint8).tobytes().rstrip(b"\0")
    return stored.decode(errors="replace").strip()
