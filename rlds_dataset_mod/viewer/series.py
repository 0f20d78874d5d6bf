"""An episode's numbers and texts, as the page plots and lists them."""

from __future__ import annotations

import math

import numpy as np

from rlds_dataset_mod.episodes.episode import Episode
from rlds_dataset_mod.episodes.leaf import Json, Leaf
from rlds_dataset_mod.reports.scan.roles import Roles, is_series, joined, short_key

_MAX_LISTED_VALUES = 16


def plotted_features(episode: Episode, roles: Roles) -> list[Json]:
    """The action, the state, and then every other short vector."""
    others = [
        leaf for leaf in episode.schema.leaves.values() if is_series(leaf) and leaf != roles.instruction
    ]
    role_of = dict.fromkeys(sorted(others, key=short_key), "other")
    role_of = role_of | dict.fromkeys(roles.states, "state") | dict.fromkeys(roles.actions, "action")
    return [
        {"key": short_key(leaf), "role": role, "dimensions": _dimensions(episode, leaf)}
        for leaf, role in role_of.items()
    ]


def _dimensions(episode: Episode, leaf: Leaf) -> list[list[float | str]]:
    # JSON has no NaN or infinity, so those travel as text.
    return [
        [float(f"{value:.7g}") if math.isfinite(value) else str(value) for value in dimension]
        for dimension in joined(episode, [leaf]).T.tolist()
    ]


def episode_metadata(episode: Episode) -> list[tuple[str, str]]:
    """Each feature outside the steps that is short enough to read."""
    listed = []
    for leaf in episode.schema.leaves.values():
        if leaf.levels or leaf.kind != "tensor" or not (leaf.is_text or leaf.is_numeric):
            continue
        values = np.ravel(episode.column(leaf).flat_values())
        if len(values) <= _MAX_LISTED_VALUES:
            texts = (value.decode(errors="replace") if leaf.is_text else str(value) for value in values)
            listed.append((leaf.key, ", ".join(texts)))
    return sorted(listed)
