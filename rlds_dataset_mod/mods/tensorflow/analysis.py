"""Traces a `mod_dataset` to learn whether it looks across episodes, and which values it only passes along.

For the second, it is traced again with a complex number in the place of a value. The value is passed along
if no operation reads a complex number, and the graph is otherwise the same, down to its constants.
Imports TensorFlow.
"""

from __future__ import annotations

import contextlib
import io
import math
import time
import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from rlds_dataset_mod.episodes.leaf import STRING, Leaf, dtype_name
from rlds_dataset_mod.episodes.schema import Schema
from rlds_dataset_mod.mods.tensorflow.graph import DatasetGraph
from rlds_dataset_mod.mods.tensorflow.plan import DatasetModPlan
from rlds_dataset_mod.mods.tensorflow.stand_ins import can_hold_a_number, with_scalars
from rlds_dataset_mod.mods.tensorflow.tf_data import Arrays, call_mod_dataset, single_episode

_MARKER = np.dtype(np.complex128)
_ELEMENTS_OF_A_LARGE_TENSOR = 4096
# A mod_dataset that loads a model is not called again and again.
_MAX_SECONDS_A_TRACE = 20.0
_EPISODES_OF_A_LONG_SPLIT = 100_003


class _Trace(NamedTuple):
    graph: DatasetGraph
    specs: dict[str, Any]  # By key.
    # Those of the datasets that it gave to the mod_dataset of a NumPy mod.
    inner_graphs: list[DatasetGraph]


class _CannotInspect(Exception):
    """Its message continues the words "its mod_dataset"."""


def analyse(mod: Any, schema: Schema, output: Schema, follows_first_release: bool) -> DatasetModPlan:
    setting = getattr(mod, "SEQUENTIAL", None)
    large = [leaf for leaf in schema.leaves.values() if _is_large(leaf)]
    seed, _ = tf.compat.v1.get_seed(None)
    started = time.monotonic()
    trace: _Trace | None
    try:
        trace = _trace(mod, schema)
        graphs = [trace.graph, *trace.inner_graphs]
        across = next(filter(None, (graph.operation_across_episodes() for graph in graphs)), None)
        doubt = next(filter(None, (graph.possible_state() for graph in graphs)), "")
    except _CannotInspect as error:
        trace, across, doubt = None, None, str(error)
    is_slow = time.monotonic() - started > _MAX_SECONDS_A_TRACE
    is_stream = setting or across or (doubt and setting is None)
    varies = False
    if trace and not is_stream and not follows_first_release:
        varies = not _traces_alike(mod, schema, trace, _EPISODES_OF_A_LONG_SPLIT)
        if varies and _traces_alike(mod, schema, trace, 1):
            across = "len or cardinality"
        elif varies:
            doubt = doubt or "differs from call to call, so the workers would disagree"
    because = "it sets SEQUENTIAL" if setting else ""
    if across:
        because = f"its mod_dataset uses {across} on episodes"
    elif doubt and setting is None and not follows_first_release:
        because = f"its mod_dataset {doubt} (if each episode is independent, set SEQUENTIAL = False)"
    if doubt and not because:
        seed = None  # The mod starts afresh for each episode, so all would get the same numbers.
    plan = DatasetModPlan(whole_split_because=because, may_keep_state=bool(doubt), random_seed=seed)

    if follows_first_release:
        obstacle = "the job was begun that way"
    elif trace is None or trace.inner_graphs or doubt.startswith("builds"):
        obstacle = "the episodes pass through Python code"
    elif trace.graph.gives_python_a_dataset:
        obstacle = "the mod gives a dataset to Python code"
    elif because and trace.graph.calls_python:
        obstacle = "the mod calls Python code, which may look at their shapes"
    elif varies:
        obstacle = "mod_dataset is not the same on every call"
    elif is_slow:
        obstacle = "mod_dataset takes too long to be traced again"
    else:
        with _quietly():
            return _Search(mod, schema, output, trace).plan(plan, large)
    return replace(plan, decoded_because={leaf.key: obstacle for leaf in large})


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """What the mod has to say, it said the first time."""
    with warnings.catch_warnings(), contextlib.redirect_stdout(io.StringIO()):
        warnings.simplefilter("ignore")
        yield


def _traces_alike(mod: Any, schema: Schema, first: _Trace, episodes: int) -> bool:
    """What a mod works out in Python, such as `len(ds)`, shows in its graph only as a constant."""

    def outlines(trace: _Trace) -> list[Any]:
        return [graph.outline() for graph in (trace.graph, *trace.inner_graphs)]

    try:
        with _quietly():
            second = _trace(mod, schema, episodes)
    except MemoryError:
        raise
    except Exception:  # Whatever the mod's code raises on meeting that length.
        return False
    return outlines(second) == outlines(first)


def _is_large(leaf: Leaf) -> bool:
    size = math.prod(_ELEMENTS_OF_A_LARGE_TENSOR if side is None else side for side in leaf.shape)
    return leaf.kind == "image" or (leaf.dtype != STRING and size >= _ELEMENTS_OF_A_LARGE_TENSOR)


def _trace(mod: Any, schema: Schema, episodes: int = 1) -> _Trace:
    reads: list[bool] = []

    def fetch() -> Arrays:
        reads.append(True)
        raise StopIteration  # TensorFlow takes this for the end of the data, and logs nothing.

    inner: list[Any] = []
    try:
        dataset = call_mod_dataset(mod, schema, single_episode(schema, fetch, episodes), inner_datasets=inner)
    except Exception:
        if not reads:
            raise
    if reads:
        raise _CannotInspect("reads episodes itself")
    try:
        return _Trace(
            DatasetGraph(dataset), dict(_specs(dataset.element_spec)), list(map(DatasetGraph, inner))
        )
    except tf.errors.OpError:
        raise _CannotInspect("has a graph that TensorFlow cannot show") from None


def _specs(spec: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[str, Any]]:
    if isinstance(spec, tf.data.DatasetSpec):
        yield from _specs(spec.element_spec, path)
    elif isinstance(spec, dict):
        for name in sorted(spec):
            yield from _specs(spec[name], (*path, name))
    else:
        yield "/".join(path), spec


class _Search:
    def __init__(self, mod: Any, schema: Schema, output: Schema, trace: _Trace) -> None:
        self._mod, self._schema, self._output, self._trace = mod, schema, output, trace
        self._outline = trace.graph.outline()
        self._passed: list[str] = []
        self._arrivals: frozenset[str] = frozenset()
        self._decoded_because: dict[str, str] = {}

    def plan(self, plan: DatasetModPlan, large: list[Leaf]) -> DatasetModPlan:
        # Python code that the graph calls may have kept a shape from the trace, where no graph shows it.
        needs_true_shapes = self._trace.graph.calls_python
        for leaf in large:
            if len(leaf.levels) > 1:
                self._decoded_because[leaf.key] = "they lie in nested sequences"
            elif needs_true_shapes and not can_hold_a_number(leaf):
                self._decoded_because[leaf.key] = "the mod calls Python code, which may look at their shapes"
        self._add([leaf.key for leaf in large if leaf.key not in self._decoded_because], needs_true_shapes)
        # The workers use text as the stand-in, so that trace too must be the same.
        if self._passed and not needs_true_shapes and isinstance(self._retrace(self._passed, STRING), str):
            self._decoded_because |= dict.fromkeys(self._passed, "the mod looks at their dtype")
            self._passed, self._arrivals = [], frozenset()
        return replace(
            plan,
            passed_inputs=frozenset(self._passed),
            passed_outputs=self._arrivals,
            needs_true_shapes=needs_true_shapes,
            decoded_because=self._decoded_because,
        )

    def _add(self, keys: list[str], needs_true_shapes: bool) -> None:
        """Tries `keys` together, and by halves if that fails."""
        if not keys:
            return
        outcome = self._arrivals_of([*self._passed, *keys], needs_true_shapes)
        if not isinstance(outcome, str):
            self._passed, self._arrivals = [*self._passed, *keys], outcome
        elif len(keys) == 1:
            self._decoded_because[keys[0]] = outcome
        else:
            self._add(keys[: len(keys) // 2], needs_true_shapes)
            self._add(keys[len(keys) // 2 :], needs_true_shapes)

    def _arrivals_of(self, keys: list[str], needs_true_shapes: bool) -> frozenset[str] | str:
        """The keys of the output at which the values of `keys` arrive untouched, or why they do not."""
        trace = self._retrace(keys, _MARKER)
        if isinstance(trace, str):
            return trace
        if readers := trace.graph.operations_reading(tf.as_dtype(_MARKER)):
            return f"the mod gives them to {readers[0]}"
        arrivals = set()
        for key, spec in trace.specs.items():
            real, leaf = self._trace.specs[key], self._output.leaves.get(key)
            if getattr(spec, "dtype", None) != tf.as_dtype(_MARKER):
                if spec != real:
                    return "the mod's result depends on their shape or dtype"
            elif leaf and _arrives_as_declared(leaf, spec, real) and (leaf.is_blob or not needs_true_shapes):
                arrivals.add(key)
            else:
                return f"they are stored in another form as {key}"
        return frozenset(arrivals)

    def _retrace(self, keys: list[str], dtype: np.dtype) -> _Trace | str:
        try:
            trace = _trace(self._mod, with_scalars(self._schema, keys, dtype))
        except MemoryError:
            raise
        except Exception:  # Whatever the mod's code raises on meeting a scalar.
            return "the mod works on them"
        if trace.specs.keys() != self._trace.specs.keys() or trace.graph.outline() != self._outline:
            return "the mod works on them, or uses their shape or dtype"
        return trace


def _arrives_as_declared(leaf: Leaf, scalar: Any, real: Any) -> bool:
    """Whether each scalar stands for exactly one value of `leaf`."""
    rank = sum(not level.is_dataset for level in leaf.levels)
    return (
        isinstance(scalar, tf.TensorSpec)
        and (scalar.shape.rank, real.shape.rank) == (rank, rank + len(leaf.shape))
        and (tuple(real.shape.as_list()[rank:]), real.dtype.name) == (leaf.shape, dtype_name(leaf.dtype))
    )
