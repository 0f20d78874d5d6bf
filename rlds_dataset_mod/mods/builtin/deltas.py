"""delta_actions."""

from __future__ import annotations

import numpy as np

from rlds_dataset_mod.episodes.episode import Episode
from rlds_dataset_mod.episodes.schema import Schema
from rlds_dataset_mod.episodes.vectors import (
    Dims,
    find_elements,
    find_vector,
    indexes_in,
    read_matrix,
    width,
    write_matrix,
)
from rlds_dataset_mod.errors import RldsModError
from rlds_dataset_mod.mods.bases import StepFilter
from rlds_dataset_mod.mods.builtin.by_role import action_key
from rlds_dataset_mod.mods.contract import Tally


class DeltaActions(StepFilter):
    """Sets `dims` of the action to the next state minus this one, and drops the last step."""

    _depends_on_image_sizes = False

    def __init__(self, state: str, dims: Dims, key: str = "action", carry: bool = False) -> None:
        self._state_key, self._dims, self._key, self.carry = state, dims, key, carry

    def prepare(self, schema: Schema) -> Schema:
        self._action = find_vector(schema, action_key(schema, self._key, self.note), of_floats=True)
        self._indexes = indexes_in(self._dims, width(self._action), self._action.key)
        state = find_elements(schema, self._state_key)
        if not self._state_key.endswith("]"):
            state = state._replace(indexes=indexes_in(self._indexes, width(state.leaf), state.leaf.key))
        elif len(state.indexes) != len(self._indexes):
            raise RldsModError(
                f"{self._state_key} has {len(state.indexes)} elements, but dims has {len(self._indexes)}."
            )
        self._state = state
        if self._action.names is None:
            return schema
        names = list(self._action.names)
        for index, in_state in zip(self._indexes, state.indexes, strict=True):
            names[index] = f"delta_{state.leaf.names[in_state] if state.leaf.names else names[index]}"
        return schema.replace(self._action.replace(names=names))

    def keep_steps(self, episode: Episode) -> np.ndarray:
        return np.arange(episode.num_steps) < episode.num_steps - 1

    def _process(self, episode: Episode, tally: Tally) -> bool:
        actions = read_matrix(episode, self._action).astype(np.float64)
        actions[:-1, self._indexes] = np.diff(self._state.read(episode).astype(np.float64), axis=0)
        write_matrix(episode, self._action, actions)
        return super()._process(episode, tally)
