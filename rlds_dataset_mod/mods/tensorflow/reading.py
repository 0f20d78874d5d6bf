"""Makes what a `mod_dataset` returned quick to read from Python. Imports TensorFlow."""

from __future__ import annotations

from collections.abc import Iterator

import tensorflow as tf

from rlds_dataset_mod.episodes.nested import STEPS_A_BATCH, Batches, has_fixed_shapes
from rlds_dataset_mod.mods.tensorflow.tf_data import Element, Spec

# Optimising the graph again for every episode costs more than it saves.
_UNOPTIMISED = tf.data.Options()
_UNOPTIMISED.autotune.enabled = False
_UNOPTIMISED.experimental_optimization.apply_default_optimizations = False
_UNOPTIMISED.deterministic = True  # A mod that lets episodes come in any order would also scramble steps.
# Larger steps are fetched a few at a time, because stacking them all would hold them twice.
_MAX_ELEMENTS_OF_A_SMALL_STEP = 16_384
_ALL_STEPS = 2**31 - 1
_as_is = tf.autograph.experimental.do_not_convert


class RepeatedReader:
    """Reads a dataset of episodes from its start again and again, through one iterator.

    A new iterator would compile each of the mod's functions again, which takes longer than running them.
    Its elements are pairs of an episode without its steps, which may be absent, and a batch of steps, which
    may be empty. A pair with neither ends an episode's steps, or the dataset.
    """

    def __init__(self, episodes: tf.data.Dataset) -> None:
        episodes = for_reading(episodes)
        spec = episodes.element_spec
        steps = spec.get("steps") if isinstance(spec, dict) else None
        self._has_batches = isinstance(steps, tf.data.DatasetSpec) and has_fixed_shapes(steps.element_spec)
        optional, one = tf.experimental.Optional, tf.data.Dataset.from_tensors
        head_spec, no_steps = spec, tf.zeros([0])
        if steps is not None and self._has_batches:
            head_spec = {name: value for name, value in spec.items() if name != "steps"}
            no_steps = _empty_batch(steps.element_spec)

        def pair(head: Element | None = None, batch: Element = no_steps) -> tuple:
            # The number is there because an Optional must hold a tensor, and the head may be an empty dict.
            if head is None:
                return optional.empty((tf.TensorSpec([], tf.int32), head_spec)), batch
            return optional.from_value((tf.constant(0), head)), batch

        def in_pieces(episode: dict[str, tf.data.Dataset]) -> tf.data.Dataset:
            head = {name: value for name, value in episode.items() if name != "steps"}
            batches = episode["steps"].batch(STEPS_A_BATCH).map(_as_is(lambda batch: pair(batch=batch)))
            return one(pair(head)).concatenate(batches).concatenate(one(pair()))

        if self._has_batches:
            pieces = episodes.flat_map(_as_is(in_pieces))
        else:
            pieces = episodes.map(_as_is(lambda *parts: pair(parts[0] if len(parts) == 1 else parts)))
        self._dataset = pieces.concatenate(one(pair())).repeat()
        self._iterator: tf.data.Iterator | None = None

    def read(self, afresh: bool) -> Iterator[Element]:
        """Each episode's steps must be read before the next episode is asked for."""
        iterator = iter(self._dataset) if afresh or self._iterator is None else self._iterator
        self._iterator = None  # After an error, its place is unknown.
        while (head := next(iterator)[0]).has_value():
            episode = head.get_value()[1]
            yield {**episode, "steps": Batches(_batches(iterator))} if self._has_batches else episode
        self._iterator = iterator


def _batches(iterator: tf.data.Iterator) -> Iterator[Element]:
    while len(tf.nest.flatten(batch := next(iterator)[1])[0]):
        yield batch


def _empty_batch(step: Spec) -> Element:
    return tf.nest.map_structure(lambda spec: tf.zeros([0, *spec.shape], spec.dtype), step)


def for_reading(episodes: tf.data.Dataset) -> tf.data.Dataset:
    """`episodes`, with small steps stacked into columns, which spares an iterator for each episode."""
    if isinstance(episodes.element_spec, dict):
        episodes = episodes.map(_as_is(_with_columns))
    return episodes.with_options(_UNOPTIMISED)


def _with_columns(episode: dict[str, Element]) -> dict[str, Element]:
    return {
        name: _stacked_if_small(value) if isinstance(value, tf.data.Dataset) else value
        for name, value in episode.items()
    }


def _stacked_if_small(steps: tf.data.Dataset) -> Element:
    specs = tf.nest.flatten(steps.element_spec)
    is_fixed = all(isinstance(spec, tf.TensorSpec) and spec.shape.is_fully_defined() for spec in specs)
    if not (
        specs and is_fixed and sum(s.shape.num_elements() for s in specs) <= _MAX_ELEMENTS_OF_A_SMALL_STEP
    ):
        return steps.with_options(_UNOPTIMISED)
    none = tf.data.Dataset.from_tensors(_empty_batch(steps.element_spec))
    return steps.batch(_ALL_STEPS).concatenate(none).take(1).get_single_element()
