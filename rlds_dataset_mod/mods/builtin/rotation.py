"""convert_rotation."""

from __future__ import annotations

import os
import re
from collections import Counter

import numpy as np

from rlds_dataset_mod.console import counted
from rlds_dataset_mod.episodes.episode import Episode
from rlds_dataset_mod.episodes.schema import Schema
from rlds_dataset_mod.episodes.vectors import find_vector, read_matrix, width, write_matrix
from rlds_dataset_mod.errors import RldsModError
from rlds_dataset_mod.mods.bases import EpisodeMod
from rlds_dataset_mod.mods.builtin.rotation_forms import rotation_form

_IMPLAUSIBLE = "implausible"
_LENGTH_TOLERANCE = 0.05


class ConvertRotation(EpisodeMod):
    """Rewrites the rotation that begins at element `start` of a vector, from the form `old` to `new`."""

    _depends_on_image_sizes = False

    def __init__(self, key: str, start: int, old: str, new: str) -> None:
        self._key, self._start, self._old_name, self._new_name = key, start, old, new
        self._old, self._new = rotation_form(old), rotation_form(new)
        if start < 0:
            raise ValueError(f"start must be at least 0, not {start}")
        if old == new:
            raise ValueError("old and new are the same form")

    def prepare(self, schema: Schema) -> Schema:
        leaf = self._leaf = find_vector(schema, self._key, of_floats=True)
        if len(leaf.shape) != 1 or self._start + self._old.width > width(leaf):
            raise RldsModError(
                f"{leaf.key} is {leaf.describe()}, not a vector with the {self._old.width} elements of "
                f"{self._old_name} from index {self._start}."
            )
        self._converted = leaf.replace(
            shape=(width(leaf) - self._old.width + self._new.width,),
            names=leaf.names and self._new_names(leaf.names),
        )
        return schema.replace(self._converted)

    def _new_names(self, names: tuple[str, ...]) -> list[str]:
        stop = self._start + self._old.width
        others = names[: self._start] + names[stop:]
        # What the old names share, such as "left_", tells one arm's rotation from the other's.
        shared = os.path.commonprefix(names[self._start : stop])  # noqa: RUF071
        stem = re.sub(r"[^\W_]*$", "", shared) + self._new_name
        if f"{stem}_0" in others:
            stem += f"_at_{self._start}"
        return [*names[: self._start], *(f"{stem}_{n}" for n in range(self._new.width)), *names[stop:]]

    def edit(self, episode: Episode) -> None:
        matrix = read_matrix(episode, self._leaf).astype(np.float64)
        before, rotations, after = np.hsplit(matrix, [self._start, self._start + self._old.width])
        with np.errstate(invalid="ignore", divide="ignore"):
            quaternions = self._old.to_quaternions(rotations)
            converted = self._new.from_quaternions(
                np.where(quaternions[:, 3:] < 0, -quaternions, quaternions)
            )
        for step in np.flatnonzero(np.isnan(converted).any(axis=1) & np.isfinite(rotations).all(axis=1)):
            raise RldsModError(
                f"step {step} of {self._leaf.key} holds {rotations[step].tolist()}, which is no rotation in "
                f"{self._old_name}. Check start, or drop such steps first."
            )
        episode.count(_IMPLAUSIBLE, self._is_implausible(rotations))
        write_matrix(episode, self._converted, np.hstack([before, converted, after]))

    def _is_implausible(self, rotations: np.ndarray) -> bool:
        """Whether the values suggest a wrong `start`, or degrees."""
        if self._old.width == 3:
            return bool((np.abs(rotations) > 2 * np.pi + _LENGTH_TOLERANCE).any())
        lengths = np.linalg.norm(rotations.reshape(-1, 4 if self._old.width == 4 else 3), axis=1)
        return bool((np.abs(lengths - 1) > _LENGTH_TOLERANCE).any())

    def final_warnings(self, counts: Counter[str]) -> list[str]:
        if not counts[_IMPLAUSIBLE]:
            return []
        doubt = (
            "angles beyond a full turn. They were read as radians"
            if self._old.width == 3
            else "rotations that are not of unit length. They were scaled"
        )
        return [f"in {counted(counts[_IMPLAUSIBLE], 'episode')}, {self._leaf.key} has {doubt}; check start."]
