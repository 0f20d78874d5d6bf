"""Mods that keep or drop whole episodes."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Sequence
from typing import Literal

import numpy as np

from rlds_dataset_mod.episodes.episode import Episode
from rlds_dataset_mod.episodes.leaf import Leaf
from rlds_dataset_mod.episodes.schema import Schema
from rlds_dataset_mod.errors import RldsModError, listed
from rlds_dataset_mod.mods.bases import EpisodeFilter
from rlds_dataset_mod.mods.builtin.by_role import only_leaf_with_role
from rlds_dataset_mod.mods.builtin.value_list import ValueList
from rlds_dataset_mod.mods.seeded import draw
from rlds_dataset_mod.mods.step_filter import require_steps


class _MetadataFilter(EpisodeFilter):
    _depends_on_image_sizes = False
    _leaf: Leaf

    def _keys_read(self) -> set[str]:
        return {self._leaf.key} if hasattr(self, "_leaf") else set()


class FilterSuccess(_MetadataFilter):
    """Keeps episodes whose `success` is true; for a step key, on the last step."""

    def __init__(self, key: str | None = None) -> None:
        self._key = key

    def prepare(self, schema: Schema) -> Schema:
        self._leaf = schema.leaf(self._key) if self._key else self._success_leaf(schema)
        if not self._leaf.is_numeric or self._leaf.shape not in ((), (1,)):
            raise RldsModError(
                f"{self._leaf.key} is {self._leaf.describe()}, not one flag or number; use filter_episodes."
            )
        return schema

    def _success_leaf(self, schema: Schema) -> Leaf:
        nested = [leaf for key, leaf in schema.leaves.items() if key.endswith("/success") and not leaf.levels]
        if leaf := only_leaf_with_role(schema, "success", [] if "success" in schema.leaves else nested):
            if leaf.key != "success":
                self.note(
                    f"success is {leaf.key}{', on the last step' * leaf.per_step} (key= overrules that)."
                )
            return leaf
        if similar := [key for key in schema.leaves if "success" in key.lower()]:
            raise RldsModError(
                f"no feature is known as the flag of success; choose with key= among {listed(similar)}, "
                "or use filter_episodes."
            )
        raise RldsModError(
            "the episodes have no `success`. Name a flag with key=, or use filter_episodes. "
            f"The keys are: {listed(schema.leaves, limit=100)}."
        )

    def keep(self, episode: Episode) -> bool:
        values = episode.column(self._leaf).flat_values()
        return len(values) > 0 and bool(values[-1] > 0)


class FilterEpisodes(_MetadataFilter):
    """Keeps episodes whose `key` meets every condition given; `step` says which steps of a step key must."""

    # Set on an instance only when there is a list, since a subclass's stored identity covers its attributes.
    _list: ValueList | None = None

    def __init__(
        self,
        key: str,
        equals: str | bool | int | float | None = None,
        matches: str | None = None,
        min: int | float | None = None,
        max: int | float | None = None,
        invert: bool = False,
        step: Literal["any", "all", "last"] = "any",
        one_of: Sequence[str | bool | int | float] | None = None,
        file: str | os.PathLike[str] | None = None,
    ) -> None:
        if all(condition is None for condition in (equals, matches, min, max, one_of, file)):
            raise ValueError("give at least one of equals, matches, min, max, one_of and file")
        if one_of is not None and file is not None:
            raise ValueError("give either one_of or file")
        if values := ValueList.of(one_of, file, key):
            self._list = values
        if self._list and not self._list.entries and not invert:
            raise ValueError(f"{file or 'one_of'} lists no value")
        if min is not None and max is not None and min > max:
            raise ValueError(f"min ({min}) is above max ({max})")
        try:
            self._pattern = None if matches is None else re.compile(matches)
        except re.error as error:
            raise ValueError(f"matches is not a regular expression: {error}") from None
        self._key, self._equals, self._min, self._max = key, equals, min, max
        self._invert, self._step = invert, step

    def external_inputs(self) -> object:
        return self._list and self._list.file_digest

    def prepare(self, schema: Schema) -> Schema:
        leaf = self._leaf = schema.leaf(self._key)
        if self._equals in leaf.label_names:
            self._equals = leaf.label_names.index(str(self._equals))
        wants_text = isinstance(self._equals, str) or self._pattern is not None
        wants_number = isinstance(self._equals, int | float) or (self._min, self._max) != (None, None)
        if (wants_text and not leaf.is_text) or (
            wants_number and (not leaf.is_numeric or leaf.kind == "image")
        ):
            raise RldsModError(
                f"{leaf.key} is {leaf.describe()}; text takes equals or matches, numbers equals, min or max."
            )
        if self._list:
            self._list = self._list.fitted_to(leaf)
            for warning in self._list.warnings:
                self.warn(warning)
        return schema

    def final_warnings(self, counts: Counter[str]) -> list[str]:
        return self._list.describe_unmatched(counts) if self._list else []

    def _values(self, episode: Episode) -> np.ndarray | list[np.ndarray]:
        column = episode.column(self._leaf)
        if self._step == "last" and len(column):
            column = column.take(np.array([len(column) - 1]))
        return column.flat_values()

    def keep(self, episode: Episode) -> bool:
        values = self._values(episode)
        if self._list:
            self._list.count_matches(np.asarray(values), episode)
        passes = (
            self._passes(values)
            if isinstance(values, np.ndarray)
            else [self._passes(v[None])[0] for v in values]
        )
        return bool(np.all(passes) if self._step == "all" else np.any(passes)) != self._invert

    def _passes(self, values: np.ndarray) -> np.ndarray:
        """For each value, whether all of its elements meet the conditions."""
        passes = np.ones(values.shape, bool)
        if self._leaf.is_text:
            for position, value in np.ndenumerate(values):
                text = value.decode(errors="replace")
                passes[position] = self._equals in (None, text) and (
                    not self._pattern or self._pattern.search(text)
                )
        else:
            if values.dtype == np.float64 and not self._leaf.is_blob:
                values = values.astype(np.float32)  # As it is stored, so that equals=0.1 finds 0.1.
            for bound, compare in (
                (self._equals, np.equal),
                (self._min, np.greater_equal),
                (self._max, np.less_equal),
            ):
                if bound is not None:
                    passes &= compare(values, values.dtype.type(bound) if values.dtype.kind == "f" else bound)
        if self._list:
            passes &= self._list.holds(values)
        return np.asarray(passes.all(axis=tuple(range(1, passes.ndim))))


class FilterLength(_MetadataFilter):
    """Keeps episodes with from min_steps to max_steps steps, both included."""

    def __init__(self, min_steps: int | None = None, max_steps: int | None = None) -> None:
        if min_steps is None and max_steps is None:
            raise ValueError("give min_steps, max_steps or both")
        self._least, self._most = min_steps or 0, float("inf") if max_steps is None else max_steps
        if not 0 <= self._least <= self._most:
            raise ValueError("it needs 0 <= min_steps <= max_steps")

    def prepare(self, schema: Schema) -> Schema:
        require_steps(schema)
        return schema

    def keep(self, episode: Episode) -> bool:
        return self._least <= episode.num_steps <= self._most


class SampleEpisodes(_MetadataFilter):
    """Keeps every n-th episode of the source split, or each with the probability `fraction`."""

    def __init__(self, every: int | None = None, fraction: float | None = None, seed: int = 0) -> None:
        if (every is None) == (fraction is None):
            raise ValueError("give either every or fraction")
        if every is not None and every < 1:
            raise ValueError(f"every must be at least 1, not {every}")
        if fraction is not None and not 0 < fraction <= 1:
            raise ValueError(f"fraction must be above 0 and at most 1, not {fraction}")
        self._every, self._fraction, self._seed = every or 1, fraction or 1, seed

    def keep(self, episode: Episode) -> bool:
        return episode.index % self._every == 0 and draw("sample", self._seed, episode.index) < self._fraction
