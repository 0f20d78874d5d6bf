"""A dataset's rate, robot, names of dimensions and roles: as stored, as overruled by flags, and as shown."""

from __future__ import annotations

import math
from collections.abc import Sequence

from rlds_dataset_mod.episodes.leaf import Json, Leaf
from rlds_dataset_mod.episodes.roles import (
    EXCLUSIVE_ROLES,
    ROLES,
    can_have_role,
    is_stated,
    with_guessed_roles,
)
from rlds_dataset_mod.episodes.schema import Schema
from rlds_dataset_mod.episodes.vectors import holds_numbers, width
from rlds_dataset_mod.errors import RldsModError, listed, suggestion


def meaning_to_json(schema: Schema) -> Json:
    """Only what is known. Roles that a reader would guess by itself are left out."""
    leaves = sorted(with_guessed_roles(schema).leaves.items())
    unguessed = schema.replace(*(leaf.replace(role=None) for _, leaf in leaves if leaf.role_is_guess))
    afresh = with_guessed_roles(unguessed).leaves
    unguessable = {leaf.role for key, leaf in leaves if leaf.role and leaf.role != afresh[key].role}
    stored = {
        "fps": schema.fps,
        "assumed_fps": schema.assumed_fps,
        "robot": schema.robot,
        "names": {key: list(leaf.names) for key, leaf in leaves if leaf.names},
        "roles": {key: leaf.role for key, leaf in leaves if is_stated(leaf) or leaf.role in unguessable},
    }
    return {name: value for name, value in stored.items() if value}


def with_stored_meaning(schema: Schema, stored: Json | None) -> Schema:
    """Adds what `meaning_to_json` gave. Entries for features that are gone or changed are ignored."""
    if stored is None:
        return schema
    if not _is_well_formed(stored):
        raise RldsModError('its "meaning" is damaged: it is not a rate, a robot, and names and roles by key.')
    leaves = dict(schema.leaves)
    for key, names in stored.get("names", {}).items():
        if key in leaves and names_fit(leaves[key], names):
            leaves[key] = leaves[key].replace(names=names)
    for key, role in stored.get("roles", {}).items():
        if key in leaves and role in ROLES and can_have_role(leaves[key], role):
            leaves[key] = leaves[key].replace(role=role)
    known = {name: stored[name] for name in ("fps", "assumed_fps", "robot") if stored.get(name)}
    if schema.fps or "fps" in known:
        known.pop("assumed_fps", None)
    return schema.replace(*leaves.values()).with_meaning(**known)


def _is_well_formed(stored: object) -> bool:
    if not isinstance(stored, dict):
        return False
    names, rates = stored.get("names", {}), (stored.get(name) or 1 for name in ("fps", "assumed_fps"))
    return (
        all(isinstance(rate, int | float) and 0 < rate < math.inf for rate in rates)
        and isinstance(stored.get("robot"), str | None)
        and isinstance(stored.get("roles", {}), dict)
        and isinstance(names, dict)
        and all(isinstance(row, list) and all(isinstance(n, str) for n in row) for row in names.values())
    )


def names_fit(leaf: Leaf, names: Sequence[str]) -> bool:
    """Whether there is one name for each of the leaf's numbers."""
    return holds_numbers(leaf) and len(names) == width(leaf) > 0


def with_overrules(
    schema: Schema,
    fps: float | None = None,
    robot: str | None = None,
    names: Sequence[str] = (),
    roles: Sequence[str] = (),
) -> Schema:
    """Applies the flags. `names` are texts such as "action=x:y:z", and `roles` such as "task=instruction"."""
    schema = schema.with_meaning(fps=... if fps is None else fps, robot=robot or schema.robot)
    given = {leaf.key: leaf for text in roles for leaf in _with_role(schema, text)}
    taken = {leaf.role for leaf in given.values()}.intersection(EXCLUSIVE_ROLES)
    for role in taken.intersection(("instruction", "success")):
        if len(keys := [key for key, leaf in given.items() if leaf.role == role]) > 1:
            raise RldsModError(f"--roles: only one feature can be the {role}, not {listed(keys)}.")
    displaced = [leaf.replace(role=None) for leaf in schema.leaves.values() if leaf.role in taken]
    schema = schema.replace(*displaced, *given.values())
    return with_guessed_roles(schema.replace(*(_with_names(schema, text) for text in names)))


def with_overrules_that_fit(
    schema: Schema, names: Sequence[str], roles: Sequence[str]
) -> tuple[Schema, list[str], list[str]]:
    """Applies those that fit `schema`, and returns the other names and roles, for after the mods."""

    def fits(names: Sequence[str] = (), roles: Sequence[str] = ()) -> bool:
        try:
            with_overrules(schema, names=names, roles=roles)
        except RldsModError:
            return False
        return True

    later_names = [text for text in names if not fits(names=[text])]
    later_roles = [text for text in roles if not fits(roles=[text])]
    overruled = with_overrules(
        schema,
        names=[text for text in names if text not in later_names],
        roles=[text for text in roles if text not in later_roles],
    )
    return overruled, later_names, later_roles


def _with_names(schema: Schema, text: str) -> Leaf:
    key, equals, joined = (part.strip() for part in text.partition("="))
    if not equals:
        raise RldsModError(f"--names: {text!r} is not a key with its names, such as action=x:y:z.")
    try:
        leaf = schema.leaf(key)
    except RldsModError as error:
        raise RldsModError(f"--names: {error}") from None
    if not joined:
        return leaf.replace(names=None)
    names = [name.strip() for name in joined.split(":")]
    if not names_fit(leaf, names):
        raise RldsModError(f"--names: {leaf.key} is {leaf.describe()}, which {len(names)} names do not fit.")
    if "" in names or len(set(names)) < len(names):
        raise RldsModError(
            f"--names: each dimension of {leaf.key} needs a name of its own, unlike {joined!r}."
        )
    return leaf.replace(names=names)


def _with_role(schema: Schema, text: str) -> list[Leaf]:
    key, _, role = (part.strip() for part in text.rpartition("="))
    if not key or role not in ROLES:
        raise RldsModError(
            f"--roles: {text!r} is not a key with its role, such as task=instruction."
            f"{suggestion(role, ROLES) if key else ''} The roles are: {listed(ROLES, len(ROLES))}."
        )
    found = schema.require(key, "--roles")
    # A glob or a dict means those of its features that can have the role.
    if not (able := [leaf for leaf in found if can_have_role(leaf, role)]):
        raise RldsModError(f"--roles: {found[0].key} is {found[0].describe()}, which cannot be the {role}.")
    return [leaf.replace(role=role) for leaf in able]


def describe_roles(schema: Schema) -> str:
    """One line, or nothing if no feature has a role."""
    leaves = sorted(with_guessed_roles(schema).leaves.items())
    keys = {role: [_shortest_name(schema, leaf) for _, leaf in leaves if leaf.role == role] for role in ROLES}
    parts = [f"{role}: {listed(keys[role], 4)}" for role in ROLES if keys[role] and role != "none"]
    return f"Roles (--roles overrules them): {'; '.join(parts)}." if parts else ""


def _shortest_name(schema: Schema, leaf: Leaf) -> str:
    is_unique = sum(node.path[-1:] == leaf.path[-1:] for node in schema.nodes.values()) == 1
    return leaf.path[-1] if is_unique else leaf.key.removeprefix("steps/")
