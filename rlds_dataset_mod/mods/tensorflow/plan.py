"""How a `mod_dataset` will be run. It is worked out once, and sent to the workers. Imports no TensorFlow."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    import tensorflow as tf


class DatasetMod(Protocol):
    def mod_dataset(self, ds: tf.data.Dataset, /) -> tf.data.Dataset: ...


@dataclass(frozen=True)
class DatasetModPlan:
    # Why the mod must get each split as one dataset; empty if one episode at a time gives the same result.
    whole_split_because: str = ""
    # If so, and it gets one episode at a time all the same, it must start afresh for each.
    may_keep_state: bool = False
    # What the user gave to tf.random.set_seed, which a worker has not seen.
    random_seed: int | None = None
    # Whether it only maps steps, so that each step of its result is the step that it was given.
    keeps_steps: bool = False
    # The keys of the input that it only passes along, and the keys of the output at which they arrive.
    passed_inputs: frozenset[str] = frozenset()
    passed_outputs: frozenset[str] = frozenset()
    # Whether what stands in for those values must have their shape and dtype.
    needs_true_shapes: bool = False
    # For each other image or large tensor, why it is decoded.
    decoded_because: dict[str, str] = field(default_factory=dict)
