"""Which features are the action, the state, the instruction and so on: one guess for every command."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from typing import get_args

import numpy as np

from rlds_dataset_mod.episodes.leaf import Leaf, Role
from rlds_dataset_mod.episodes.pictures import CONTENT_OF_ROLE, as_picture, looks_like_picture
from rlds_dataset_mod.episodes.schema import Schema
from rlds_dataset_mod.episodes.vectors import is_vector, width

ROLES: tuple[Role, ...] = get_args(Role)
# Where one of these is stated for a feature, it is guessed for no other.
EXCLUSIVE_ROLES: tuple[Role, ...] = ("action", "state", "instruction", "success")

# Anything wider is an embedding or a sensor's raw output.
_MAX_VECTOR_WIDTH = 128
_STATE_WORD = re.compile(r"state|proprio|pos|joint|robot_obs|effector|gripper|xyz")
USUAL_INSTRUCTION_NAMES = ("language_instruction", "natural_language_instruction")
_INSTRUCTION_NAMES = (*USUAL_INSTRUCTION_NAMES, "instruction", "task")
_SUCCESS_NAMES = ("success", "is_success", "episode_success")
_STEP_ROLES: dict[str, Role] = {
    **dict.fromkeys(("reward", "rewards"), "reward"),
    **dict.fromkeys(("is_terminal", "done", "dones"), "done"),
}


def with_guessed_roles(schema: Schema) -> Schema:
    """Fills in the roles that nobody stated. An earlier guess stays unless a new name says otherwise."""
    unstated = [leaf for leaf in schema.leaves.values() if leaf.path and not is_stated(leaf)]
    stated = {leaf.role for leaf in schema.leaves.values() if is_stated(leaf)}
    guesses = {leaf.key: _own_guess(leaf) for leaf in unstated}
    for role in EXCLUSIVE_ROLES:
        if role not in stated:
            free = [leaf for leaf in unstated if not guesses[leaf.key] and can_have_role(leaf, role)]
            guesses |= {leaf.key: role for leaf in next(filter(None, _candidates(free, role)), [])}
    changed = [
        leaf.replace(role=guesses[leaf.key], role_is_guess=True)
        for leaf in unstated
        if leaf.role != guesses[leaf.key]
    ]
    return schema.replace(*changed) if changed else schema


def leaves_with_role(schema: Schema, role: Role) -> list[Leaf]:
    """In the order of their keys. Roles that nobody stated are guessed."""
    return [leaf for _, leaf in sorted(with_guessed_roles(schema).leaves.items()) if leaf.role == role]


def is_stated(leaf: Leaf) -> bool:
    return leaf.role is not None and not leaf.role_is_guess and can_have_role(leaf, leaf.role)


def can_have_role(leaf: Leaf, role: Role) -> bool:
    if role in CONTENT_OF_ROLE:
        return as_picture(leaf) is not None
    if role == "instruction":
        return holds_one_text(leaf)
    if role == "success":
        return leaf.is_numeric and leaf.shape in ((), (1,)) and len(leaf.levels) == leaf.per_step
    return role == "none" or is_vector(leaf)


def is_series(leaf: Leaf, max_width: float = _MAX_VECTOR_WIDTH) -> bool:
    """Whether it holds the same few numbers for each step."""
    return is_vector(leaf) and width(leaf) <= max_width and not looks_like_picture(leaf)


def holds_one_text(leaf: Leaf) -> bool:
    # Language Table stores its instruction as UTF-8 bytes in a row of integers, padded with zeros.
    is_coded = leaf.path[-1] == "instruction" and leaf.dtype == np.int32 and leaf.shape == (512,)
    return len(leaf.levels) == leaf.per_step and (is_coded or (leaf.is_text and leaf.shape in ((), (1,))))


def _own_guess(leaf: Leaf) -> Role | None:
    """The roles that do not depend on what other features there are."""
    unguessed = leaf.replace(role=None) if leaf.role else leaf
    earlier = leaf.role if leaf.role not in (*EXCLUSIVE_ROLES, "camera") else None
    if earlier and not can_have_role(leaf, earlier):
        earlier = None
    if looks_like_picture(unguessed) and (picture := as_picture(unguessed)):
        # A mask whose new name says nothing is still a mask.
        return (earlier or "camera") if picture.role == "colour" else picture.role
    if is_series(unguessed, math.inf):
        # LeRobot's "next.reward" is steps/next/reward, or one name if `next` is taken.
        return _STEP_ROLES.get(re.sub(r"^steps/(next[./])?", "", leaf.key).partition("/")[0], earlier)
    return earlier


def _candidates(leaves: list[Leaf], role: Role) -> Iterator[list[Leaf]]:
    """From the best evidence to the worst: the usual name, an earlier guess, then a name that hints at it."""
    earlier = [leaf for leaf in leaves if leaf.role == role]
    if role == "action":
        for name in ("action", "actions"):
            yield [leaf for leaf in leaves if leaf.path[1] == name]
        yield earlier
    elif role == "state":
        observed = [leaf for leaf in leaves if leaf.is_under(("steps", "observation")) and is_series(leaf)]
        yield [leaf for leaf in observed if leaf.path[2:] == ("state",)]
        yield earlier
        yield [leaf for leaf in observed if _STATE_WORD.search(leaf.key)]
        yield [leaf for leaf in leaves if leaf.path[1:] in (("state",), ("proprio",))]
    elif role == "instruction":
        named = [leaf for name in _INSTRUCTION_NAMES for leaf in leaves if leaf.path[-1] == name]
        yield [leaf for leaf in named[:1] if leaf.path[-1] in USUAL_INSTRUCTION_NAMES]
        yield earlier or named[:1]
        yield [leaf for leaf in leaves if leaf.is_text and "instruction" in leaf.key][:1]
    else:
        flags = [leaf for leaf in leaves if leaf.path[-1].removeprefix("next.") in _SUCCESS_NAMES]
        flags.sort(key=lambda leaf: (leaf.per_step, len(leaf.path)))
        yield [leaf for leaf in flags if leaf.path[-1] == "success" and not leaf.per_step][:1]
        yield earlier or flags[:1]
