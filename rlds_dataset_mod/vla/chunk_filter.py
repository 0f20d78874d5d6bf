"""Runs the user's `chunk_filter_fn` on a sample whose frames have not been read."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Iterator

import tensorflow as tf

from rlds_dataset_mod.errors import RldsModError
from rlds_dataset_mod.mods.blame import blame
from rlds_dataset_mod.vla.dataflow import Dataflow, Flow, with_fixed_arguments
from rlds_dataset_mod.vla.settings import Nested
from rlds_dataset_mod.vla.standardizing import with_autograph


class ChunkFilter:
    """`example` gives the shapes of a sample. In it and in every other, the frames are short strings."""

    def __init__(
        self, keep: Callable[[Nested], object], dataset: str, example: Nested, cameras: Collection[str]
    ) -> None:
        self._culprit = f"the chunk_filter_fn of {dataset}"
        values = [tf.constant(value) for value in tf.nest.flatten(example)]
        keys = list(_keys(example))

        def traced(*values: tf.Tensor) -> tf.Tensor:
            verdict = with_autograph(keep, tf.nest.pack_sequence_as(example, values))
            return tf.ensure_shape(tf.convert_to_tensor(verdict, tf.bool), ())

        with blame(self._culprit):
            specs = map(tf.TensorSpec.from_tensor, values)
            function = tf.function(traced, autograph=False).get_concrete_function(*specs)
        frames = {f"{group}/{camera}" for group in ("observation", "task") for camera in cameras}
        flows = [Flow(frozenset([key]), encoded=frozenset({key} & frames)) for key in keys]
        whole = Dataflow(function, flows).whole
        if whole.reads:
            key, operation = min(whole.reads)
            raise RldsModError(
                f"The chunk_filter_fn of {dataset} uses TensorFlow's {operation} on {key}, but this loader "
                "filters before it reads frames. To test for a missing frame, use pad_mask_dict."
            )
        self._is_read = [key in whole.inputs for key in keys]
        unread = [None if key in whole.inputs else value for key, value in zip(keys, values, strict=True)]
        self._function = with_fixed_arguments(function, unread)

    def __call__(self, sample: Nested) -> bool:
        values = map(tf.constant, itertools.compress(tf.nest.flatten(sample), self._is_read))
        with blame(self._culprit):
            return bool(self._function(*values))


def _keys(tree: Nested, prefix: str = "") -> Iterator[str]:
    """In the order of tf.nest.flatten."""
    for name, value in sorted(tree.items()):
        yield from _keys(value, f"{prefix}{name}/") if isinstance(value, dict) else [prefix + name]
