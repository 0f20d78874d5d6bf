"""Runs a user's `mod_dataset` on one episode at a time. Imports TensorFlow."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
import xxhash

from rlds_dataset_mod.console import warn
from rlds_dataset_mod.episodes.cell import Cell
from rlds_dataset_mod.episodes.column import Column, FeatureMismatch
from rlds_dataset_mod.episodes.episode import Episode
from rlds_dataset_mod.episodes.leaf import Leaf
from rlds_dataset_mod.episodes.nested import episode_from_nested, load_all
from rlds_dataset_mod.episodes.schema import Schema
from rlds_dataset_mod.errors import listed
from rlds_dataset_mod.mods.context import running_mod
from rlds_dataset_mod.mods.tensorflow.tf_data import Arrays, Feed, current_feed, single_episode, to_arrays

# Optimising the graph again for every episode costs more than it saves.
_UNOPTIMISED = tf.data.Options()
_UNOPTIMISED.autotune.enabled = False
_UNOPTIMISED.experimental_optimization.apply_default_optimizations = False
_ACROSS_EPISODES = {
    "Take": "take",
    "Skip": "skip",
    "Shard": "shard",
    "Zip": "enumerate",
    "Shuffle": "shuffle",
}


class TensorFlowRunner:
    """Traces the mod once, then iterates the result afresh for each episode.

    So memory stays at one episode, and every output and every error belongs to a known episode.
    """

    def __init__(self, mod: Any, input_schema: Schema, output_schema: Schema) -> None:
        self._output_schema = output_schema
        self._pending: Arrays = {}
        self._index, self._was_fed = 0, False
        source = single_episode(input_schema, self._feed)
        tokens = (
            running_mod.set(mod),
            current_feed.set(Feed(input_schema, source.element_spec, lambda: self._index)),
        )
        try:
            self._dataset = mod.mod_dataset(source)
        finally:
            running_mod.reset(tokens[0])
            current_feed.reset(tokens[1])
        if not hasattr(self._dataset, "element_spec"):
            raise FeatureMismatch(
                f"mod_dataset must return a tf.data.Dataset, not {type(self._dataset).__name__}"
            )
        _warn_of_state_across_episodes(type(mod).__name__, self._dataset)
        self._dataset = self._dataset.with_options(_UNOPTIMISED)

    def _feed(self) -> Arrays:
        self._was_fed = True
        return self._pending

    def run(self, episode: Episode) -> list[Episode]:
        # Decoded here, outside TensorFlow, where damaged input would look like the mod's failure.
        episode.check_aligned()
        arrays = to_arrays(episode)
        self._pending, self._index, self._was_fed = arrays, episode.index, False
        originals = _Originals(episode, arrays)
        try:
            results = [
                originals.restore(
                    load_all(episode_from_nested(self._output_schema, element, episode.split, episode.index))
                )
                for element in self._dataset
            ]
        finally:
            self._pending = {}
        if results and not self._was_fed:
            raise FeatureMismatch(
                "mod_dataset gave episodes without reading this one. Remove cache() from it."
            )
        return results


def _warn_of_state_across_episodes(name: str, dataset: Any) -> None:
    """Best effort: TensorFlow has no public way to look inside a dataset."""
    found, pending = set(), [dataset]
    while pending:
        dataset = pending.pop()
        found.add(_ACROSS_EPISODES.get(type(dataset).__name__.strip("_").removesuffix("Dataset")))
        pending += getattr(dataset, "_inputs", list)()
    if tf.compat.v1.get_seed(None) != (None, None):
        found.add("random numbers after tf.random.set_seed")
    if uses := sorted(filter(None, found)):
        warn(
            f"{name}.mod_dataset sees one episode at a time, so these start afresh for each: {listed(uses)}. "
            "Use --max_episodes, sample_episodes or add_episode_id instead."
        )


class _Originals:
    """Recognises values that the mod did not change, so that they keep their stored bytes."""

    def __init__(self, episode: Episode, arrays: Arrays) -> None:
        self._columns = {
            key: (leaf, episode.column(leaf).cells(), [_hash(value) for value in _values(arrays[key])])
            for key, leaf in episode.schema.leaves.items()
            if leaf.is_blob
        }

    def restore(self, output: Episode) -> Episode:
        for leaf in output.schema.leaves.values():
            if leaf.is_blob:
                column = output.column(leaf)
                output.put(leaf, Column(leaf, list(self._restored(leaf, column.cells())), column.row_lengths))
        return output

    def _restored(self, leaf: Leaf, cells: Sequence[Cell]) -> Iterator[Cell]:
        # Equal pixels can come from different files: prefer the same step, then the same key, then any.
        alike = [column for column in self._columns.values() if column[0].storage == leaf.storage]
        alike.sort(key=lambda column: column[0].key == leaf.key)
        by_hash = {known: cell for _, olds, hashes in alike for known, cell in zip(hashes, olds, strict=True)}
        _, same_key, same_key_hashes = alike[-1] if alike else (leaf, [], [])
        for position, cell in enumerate(cells):
            found = _hash(cell.stored) if alike and isinstance(cell.stored, np.ndarray) else None
            if same_key_hashes[position : position + 1] == [found]:
                yield same_key[position]
            else:
                yield by_hash.get(found, cell) if found else cell


def _values(arrays: tuple[np.ndarray, ...]) -> Iterator[np.ndarray]:
    if len(arrays) == 2 and arrays[1].ndim == 2:  # Flat values, and the shape of each.
        flat, shapes = arrays
        ends = shapes.prod(axis=1).cumsum()
        return (
            flat[end - shape.prod() : end].reshape(shape) for end, shape in zip(ends, shapes, strict=True)
        )
    return (arrays[0][position, ...] for position in range(len(arrays[0])))


def _hash(value: np.ndarray) -> tuple:
    return value.shape, xxhash.xxh3_128_digest(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)
