"""normalize."""

from __future__ import annotations

import hashlib
import json
import os
from typing import Literal, NamedTuple

import numpy as np

from rlds_dataset_mod.episodes.episode import Episode
from rlds_dataset_mod.episodes.leaf import Json, Leaf
from rlds_dataset_mod.episodes.schema import Schema
from rlds_dataset_mod.episodes.vectors import (
    Dims,
    find_vector,
    indexes_in,
    read_matrix,
    width,
    write_matrix,
)
from rlds_dataset_mod.errors import RldsModError, listed
from rlds_dataset_mod.mods.bases import EpisodeMod, Keys, as_patterns
from rlds_dataset_mod.storage import locate
from rlds_dataset_mod.tables.text import read_file

# The two lists that each method reads. Octo calls the quantiles p01 and p99.
_LISTS = {
    "mean_std": [("mean", "std")],
    "min_max": [("min", "max")],
    "quantile": [("q01", "q99"), ("p01", "p99")],
}


class _Scaling(NamedTuple):
    """For features that one section of the file describes, joined in order."""

    leaves: list[Leaf]
    indexes: list[int]
    centre: np.ndarray
    spread: np.ndarray
    is_constant: np.ndarray


class Normalize(EpisodeMod):
    """Scales vectors by the numbers in a file from `rlds-mod stats`. A constant dimension gives 0."""

    _depends_on_image_sizes = False

    def __init__(
        self,
        keys: Keys,
        stats: str | os.PathLike[str],
        method: Literal["mean_std", "min_max", "quantile"],
        dims: Dims | None = None,
        section: Literal["action", "proprio"] | None = None,
    ) -> None:
        self._keys, self._scaling_method, self._dims, self._section = as_patterns(keys), method, dims, section
        if not self._keys:
            raise ValueError("keys is empty")
        # Read here and only here, so that workers need no file and all of them see the same numbers.
        self._file = locate(stats)
        data = read_file(self._file)
        self._digest = hashlib.sha256(data).hexdigest()[:16]
        try:
            self._statistics = json.loads(data)
        except (ValueError, RecursionError) as error:
            raise RldsModError(f"{self._file} is not valid JSON: {error}.") from None

    def external_inputs(self) -> object:
        return self._digest

    def prepare(self, schema: Schema) -> Schema:
        sections: dict[str, list[Leaf]] = {}
        for key in self._keys:
            leaf = find_vector(schema, key, of_floats=True)
            is_action = leaf.role == "action" if leaf.role else leaf.path[1].startswith("action")
            usual = "action" if is_action else "proprio"
            sections.setdefault(self._section or usual, []).append(leaf)
        self._scalings = [self._scaling(section, leaves) for section, leaves in sections.items()]
        return schema

    def _scaling(self, name: str, leaves: list[Leaf]) -> _Scaling:
        keys, count = listed(leaf.key for leaf in leaves), sum(map(width, leaves))
        section = self._find_section(name)

        def numbers(statistic: str) -> np.ndarray:
            values = section[statistic]
            is_list = isinstance(values, list) and all(isinstance(value, int | float) for value in values)
            if not is_list or not np.isfinite(np.array(values, np.float64)).all():
                raise RldsModError(f"{self._file}: {name}.{statistic} is not a list of finite numbers.")
            if len(values) != count:
                raise RldsModError(
                    f"{self._file} has {len(values)} numbers in {name}.{statistic}, but there are {count} in "
                    f"{keys}. Give the keys that `stats` was given, in the same order."
                )
            return np.array(values, np.float64)

        choices = _LISTS[self._scaling_method]
        pair = next((pair for pair in choices if set(pair) <= set(section)), None)
        if pair is None:
            raise RldsModError(f"{self._file}: {name} lacks {' or '.join(choices[0])}.")
        first, second = map(numbers, pair)
        is_mean = self._scaling_method == "mean_std"
        centre, spread = (first, second) if is_mean else ((first + second) / 2, (second - first) / 2)
        if (spread < 0).any():
            raise RldsModError(f"{self._file}: {name}.{pair[1]} is below {0 if is_mean else pair[0]}.")
        # Rounding can leave a constant dimension a tiny std, and one that rarely moves has equal quantiles.
        is_constant = numbers("min") == numbers("max") if {"min", "max"} <= set(section) else spread == 0
        if is_constant.all() and not centre.any():
            raise RldsModError(f"{self._file}: {name} is all zeros. Name {keys} in `stats --{name}`.")
        if self._dims is not None:
            indexes = indexes_in(self._dims, count, keys)
        else:
            indexes = np.flatnonzero(numbers("mask") if "mask" in section else np.ones(count)).tolist()
        self.note(f"scaling dimensions {listed(indexes)} of {keys} by {name} in {self._file.name}.")
        return _Scaling(leaves, indexes, centre[indexes], spread[indexes], is_constant[indexes])

    def _find_section(self, name: str) -> Json:
        content = self._statistics
        # The file that OpenVLA saves with a checkpoint has the dataset's name around its sections.
        if isinstance(content, dict) and len(content) == 1 and not content.keys() & {"action", "proprio"}:
            (content,) = content.values()
        if not isinstance(content, dict) or not isinstance(content.get(name), dict):
            raise RldsModError(
                f"{self._file} has no statistics under {name!r}; `rlds-mod stats` writes them."
            )
        return content[name]

    def edit(self, episode: Episode) -> None:
        for scaling in self._scalings:
            matrix = np.hstack([read_matrix(episode, leaf).astype(np.float64) for leaf in scaling.leaves])
            offsets = matrix[:, scaling.indexes] - scaling.centre
            has_spread = scaling.spread > 0
            scaled = np.where(has_spread, offsets / np.where(has_spread, scaling.spread, 1), np.sign(offsets))
            if self._scaling_method != "mean_std":
                scaled = np.clip(scaled, -1, 1)
            matrix[:, scaling.indexes] = np.where(scaling.is_constant & ~np.isnan(offsets), 0, scaled)
            ends = np.cumsum([width(leaf) for leaf in scaling.leaves])
            for leaf, block in zip(scaling.leaves, np.hsplit(matrix, ends[:-1]), strict=True):
                write_matrix(episode, leaf, block)
