"""An episode's numbers and texts, as the page plots and lists them."""

from __future__ import annotations

import numpy as np

from rlds_dataset_mod.episodes.episode import Episode
from rlds_dataset_mod.episodes.leaf import Json, Leaf
from rlds_dataset_mod.episodes.roles import is_series
from rlds_dataset_mod.episodes.vectors import read_matrix
from rlds_dataset_mod.reports.scan.roles import Roles, short_key

_MAX_LISTED_VALUES = 16


def plotted_features(episode: Episode, roles: Roles) -> list[Json]:
    """The action, the state, and then every other short vector."""
    others = [
        leaf for leaf in episode.schema.leaves.values() if is_series(leaf) and leaf != roles.instruction
    ]
    role_of = dict.fromkeys(sorted(others, key=short_key), "other")
    role_of = role_of | dict.fromkeys(roles.states, "state") | dict.fromkeys(roles.actions, "action")
    return [{"role": role, **_feature(episode, leaf)} for leaf, role in role_of.items()]


def _feature(episode: Episode, leaf: Leaf) -> Json:
    values = read_matrix(episode, leaf)
    values = values.astype(np.uint8) if values.dtype == bool else values
    return {
        "key": short_key(leaf),
        "names": leaf.names,
        "epsilon": float(np.finfo(values.dtype).eps) if values.dtype.kind == "f" else 0,
        # As text, since JSON has no NaN, and JavaScript rounds a time in nanoseconds.
        "dimensions": values.T.astype(str).tolist(),
    }


def episode_metadata(episode: Episode) -> list[tuple[str, str]]:
    """Each feature outside the steps that is short enough to read, and then the rate and the robot."""
    listed, schema = [], episode.schema
    for leaf in schema.leaves.values():
        if leaf.levels or leaf.kind != "tensor" or not (leaf.is_text or leaf.is_numeric):
            continue
        values = np.ravel(episode.column(leaf).flat_values())
        if len(values) <= _MAX_LISTED_VALUES:
            texts = (value.decode(errors="replace") if leaf.is_text else str(value) for value in values)
            listed.append((leaf.key, ", ".join(texts)))
    meaning = {"Steps a second": schema.fps and f"{schema.fps:g}", "Robot type": schema.robot}
    return [*sorted(listed), *((name, text) for name, text in meaning.items() if text)]
