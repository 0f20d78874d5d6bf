"""The rate, robot, names and roles of a merge: what its sources agree on."""

from __future__ import annotations

import json
import math
import shlex
from collections.abc import Sequence

from rlds_dataset_mod.console import warn
from rlds_dataset_mod.episodes.leaf import Leaf
from rlds_dataset_mod.episodes.pictures import CONTENT_OF_ROLE
from rlds_dataset_mod.episodes.roles import is_stated, with_guessed_roles
from rlds_dataset_mod.episodes.schema import Schema
from rlds_dataset_mod.errors import RldsModError, listed
from rlds_dataset_mod.mods.chain import Chain

# Files round 30000/1001 in different ways. It still differs from 30.
_RATE_TOLERANCE = 1e-4


def with_merged_meaning(merged: Schema, schemas: Sequence[Schema], labels: Sequence[str]) -> Schema:
    """All the schemas have the keys of `merged`. What differs becomes unknown, with a warning."""
    schemas = [with_guessed_roles(schema) for schema in schemas]
    by_key = {key: [schema.leaves[key] for schema in schemas] for key in merged.leaves}
    _refuse_other_orders(by_key, labels, "ending")
    leaves = []
    for key, found in by_key.items():
        aliases = {leaf.alias for leaf in found if leaf.alias}
        role_giver = _leaf_with_common_role(found, labels)
        leaves.append(
            merged.leaves[key].replace(
                names=_common_names(found, labels),
                role=role_giver and role_giver.role,
                role_is_guess=bool(role_giver and role_giver.role_is_guess),
                alias=aliases.pop() if len(aliases) == 1 else None,
            )
        )
    rate, is_certain = _common_rate(schemas, labels), all(schema.fps for schema in schemas)
    return with_guessed_roles(merged.replace(*leaves)).with_meaning(
        fps=rate if is_certain else None,
        assumed_fps=None if is_certain else rate,
        robot=_common_robot(schemas, labels),
    )


def refuse_hidden_orders(chains: Sequence[Chain], own_mods: Sequence[int], labels: Sequence[str]) -> None:
    """A shared mod may drop the names, but leaves the orders apart. A source's own mod may be the cure."""
    last_named = []
    for chain, own in zip(chains, own_mods, strict=True):
        schemas = [chain.input, *(stage.output for stage in chain.stages)][own:]
        last_named.append({key: leaf for s in schemas for key, leaf in s.leaves.items() if leaf.names})
    hidden = {
        key: [named.get(key, leaf) for named in last_named]
        for key, leaf in chains[0].output.leaves.items()
        if not all(chain.output.leaves[key].names for chain in chains)
    }
    _refuse_other_orders(hidden, labels, "beginning")


def _refuse_other_orders(by_key: dict[str, list[Leaf]], labels: Sequence[str], place: str) -> None:
    lines, cures = [], []
    for key, found in by_key.items():
        orders = [leaf.names for leaf in found if leaf.names and len(set(leaf.names)) == len(leaf.names)]
        if len(set(map(frozenset, orders))) < len(set(orders)):
            lines.append(f"  {key}: {_by_source([_spelled(leaf) for leaf in found], labels)}")
            first = next(a for a in orders for b in orders if a != b and set(a) == set(b))
            key_text, names_text = (json.dumps(value, ensure_ascii=False) for value in (key, first))
            cures.append(f"reorder_dimensions(key={key_text}, names={names_text})")
    if lines:
        heading = "The sources have the same dimensions in different orders, which a merge would mix up:"
        cure = f"Give them one order by {place} the mods with: --mods={shlex.quote(', '.join(cures))}"
        raise RldsModError("\n".join([heading, *lines, cure]))


def _common_names(found: Sequence[Leaf], labels: Sequence[str]) -> tuple[str, ...] | None:
    if len({leaf.names for leaf in found}) == 1:
        return found[0].names
    _warn_of(f"names in {found[0].key}", [_spelled(leaf) for leaf in found], labels, "--names")
    return None


def _leaf_with_common_role(found: Sequence[Leaf], labels: Sequence[str]) -> Leaf | None:
    # "camera" is the guess for any picture of which nothing is known, so it contradicts nothing.
    telling = [leaf for leaf in found if not (leaf.role == "camera" and leaf.role_is_guess)] or found
    roles = {leaf.role for leaf in telling}
    if len(roles) == 1 and (len(telling) == len(found) or roles <= CONTENT_OF_ROLE.keys()):
        return max(telling, key=is_stated)
    _warn_of(f"roles of {found[0].key}", [leaf.role for leaf in found], labels, "--roles")
    return None


def _common_rate(schemas: Sequence[Schema], labels: Sequence[str]) -> float | None:
    rates = [schema.fps or schema.assumed_fps for schema in schemas]
    if all(math.isclose(rate or 0, rates[0] or 0, rel_tol=_RATE_TOLERANCE) for rate in rates):
        return rates[0]
    _warn_of("rates", [f"{rate:g} steps a second" if rate else None for rate in rates], labels, "--fps")
    return None


def _common_robot(schemas: Sequence[Schema], labels: Sequence[str]) -> str | None:
    robots = [schema.robot for schema in schemas]
    if len(set(robots)) == 1:
        return robots[0]
    _warn_of("robots", robots, labels, "--robot")
    return None


def _spelled(leaf: Leaf) -> str | None:
    return ":".join(leaf.names) if leaf.names else None


def _warn_of(what: str, values: Sequence[str | None], labels: Sequence[str], flag: str) -> None:
    warn(f"the {what} differ ({_by_source(values, labels)}), so the merge states none unless {flag} does.")


def _by_source(values: Sequence[str | None], labels: Sequence[str]) -> str:
    sources: dict[str, list[str]] = {}
    for value, label in zip(values, labels, strict=True):
        sources.setdefault(value or "unknown", []).append(label)
    return listed((f"{value} in {listed(names, 4)}" for value, names in sources.items()), 6, "; ")
