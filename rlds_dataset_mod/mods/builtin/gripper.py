"""map_gripper."""

from __future__ import annotations

from collections import Counter
from typing import Literal

import numpy as np

from rlds_dataset_mod.console import counted
from rlds_dataset_mod.episodes.episode import Episode
from rlds_dataset_mod.episodes.schema import Schema
from rlds_dataset_mod.episodes.vectors import find_vector, indexes_in, read_matrix, width, write_matrix
from rlds_dataset_mod.mods.bases import EpisodeMod
from rlds_dataset_mod.mods.builtin.by_role import action_key

# OpenVLA's thresholds.
_OPEN_ABOVE, _CLOSED_BELOW, _COMMAND_ABOVE = 0.95, 0.05, 0.1
_OUT_OF_RANGE = "out of range"


def _binarize(values: np.ndarray) -> np.ndarray:
    is_open = values > _OPEN_ABOVE
    decided = np.flatnonzero(is_open | (values < _CLOSED_BELOW))
    next_decided = np.searchsorted(decided, np.arange(len(values)))
    return np.append(is_open[decided], values[-1])[next_decided]


def _relative_to_absolute(values: np.ndarray) -> np.ndarray:
    commands = np.flatnonzero(np.abs(values) > _COMMAND_ABOVE)
    opens = values[commands] < 0
    was_open = not opens[0] if len(opens) else True
    commands_so_far = np.searchsorted(commands, np.arange(len(values)), side="right")
    return np.append(was_open, opens)[commands_so_far]


_OPERATIONS = {
    "invert": lambda values: 1 - values,
    "negate": lambda values: 0 - values,  # Unary minus would store -0.0.
    "clip": lambda values: np.clip(values, 0, 1),
    "binarize": _binarize,
    "relative_to_absolute": _relative_to_absolute,
}


class MapGripper(EpisodeMod):
    """Changes the gripper's convention in element `index` of a vector."""

    _depends_on_image_sizes = False

    def __init__(
        self,
        op: Literal["invert", "negate", "clip", "binarize", "relative_to_absolute"],
        key: str = "action",
        index: int = -1,
    ) -> None:
        self._op, self._key, self._index = op, key, index

    def prepare(self, schema: Schema) -> Schema:
        self._leaf = find_vector(schema, action_key(schema, self._key, self.note), of_floats=True)
        indexes_in([self._index], width(self._leaf), self._leaf.key)
        return schema

    def edit(self, episode: Episode) -> None:
        matrix = read_matrix(episode, self._leaf)
        if len(matrix):
            values = matrix[:, self._index]
            if self._op == "invert":
                episode.count(_OUT_OF_RANGE, bool((values < -_CLOSED_BELOW).any()))
            matrix[:, self._index] = _OPERATIONS[self._op](values)
            write_matrix(episode, self._leaf, matrix)

    def final_warnings(self, counts: Counter[str]) -> list[str]:
        if not counts[_OUT_OF_RANGE]:
            return []
        return [
            f"the gripper was negative in {counted(counts[_OUT_OF_RANGE], 'episode')}, so invert gave values "
            'above 1. For a gripper from -1 to 1, use "negate", or "clip" first.'
        ]
