"""The features that a built-in mod acts on when it is given no key."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from rlds_dataset_mod.episodes.leaf import Leaf, Role
from rlds_dataset_mod.episodes.roles import is_stated, leaves_with_role
from rlds_dataset_mod.episodes.schema import Schema
from rlds_dataset_mod.errors import RldsModError, listed


def action_key(schema: Schema, key: str, note: Callable[[str], None]) -> str:
    """The default key, "action", stands for the role where that is stated or no feature is called so."""
    found = leaves_with_role(schema, "action") if key == "action" else []
    if len(found) != 1 or found[0].key == "steps/action" or (schema.match(key) and not is_stated(found[0])):
        return key
    note(f"the action is {found[0].key} (key= overrules that).")
    return found[0].key


def only_leaf_with_role(schema: Schema, role: Role, namesakes: Sequence[Leaf]) -> Leaf | None:
    """A mod that changes data does not pick one of several `namesakes` by a guess."""
    leaf = next(iter(leaves_with_role(schema, role)), None)
    if len(namesakes) > 1 and not (leaf and is_stated(leaf)):
        keys = listed(other.key for other in namesakes)
        raise RldsModError(f"the {role} is ambiguous; choose with key= among {keys}.")
    return leaf
