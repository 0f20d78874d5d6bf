"""Traces a `mod_dataset` to learn whether it looks across episodes, and which values it only passes along.

It is called twice. The first graph shows what it does to episodes, and which values its operations use.
The second call gets a long split, and text in the place of the other values. If the two graphs are the
same, down to their constants, the mod depends neither on the split's length nor on those values. Only if
they differ is it called again, to find out why. Imports TensorFlow.
"""

from __future__ import annotations

import contextlib
import io
import math
import time
import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import tensorflow as tf

from rlds_dataset_mod.episodes.leaf import STRING, Leaf, dtype_name
from rlds_dataset_mod.episodes.schema import Schema
from rlds_dataset_mod.mods.tensorflow.graph import Carried, DatasetGraph
from rlds_dataset_mod.mods.tensorflow.plan import DatasetMod, DatasetModPlan
from rlds_dataset_mod.mods.tensorflow.stand_ins import can_hold_a_number, with_scalars
from rlds_dataset_mod.mods.tensorflow.tf_data import Arrays, Spec, call_mod_dataset, single_episode

_ELEMENTS_OF_A_LARGE_TENSOR = 4096
# A mod_dataset that loads a model is not called again and again.
_MAX_SECONDS_A_TRACE = 20.0
_EPISODES_OF_A_LONG_SPLIT = 100_003
_PYTHON_SEES_SHAPES = "the mod calls Python code, which may look at their shapes"


class _Trace(NamedTuple):
    graph: DatasetGraph
    specs: dict[str, tf.TypeSpec]  # Of its result, by key.
    # Those of the datasets that it gave to the mod_dataset of a NumPy mod.
    inner_graphs: list[DatasetGraph]
    episode: tuple[Carried, ...]  # The keys of what it was given.

    @property
    def graphs(self) -> list[DatasetGraph]:
        return [self.graph, *self.inner_graphs]


class _CannotInspect(Exception):
    """Its message continues the words "its mod_dataset"."""


def analyse(mod: DatasetMod, schema: Schema, output: Schema, follows_first_release: bool) -> DatasetModPlan:
    setting = getattr(mod, "SEQUENTIAL", None)
    large = [leaf for leaf in schema.leaves.values() if _is_large(leaf)]
    seed, _ = tf.compat.v1.get_seed(None)
    started = time.monotonic()
    trace: _Trace | None
    try:
        trace = _trace(mod, schema)
        across = next(filter(None, (graph.operation_across_episodes() for graph in trace.graphs)), None)
        doubt = next(filter(None, (graph.possible_state() for graph in trace.graphs)), "")
    except _CannotInspect as error:
        trace, across, doubt = None, None, str(error)
    is_slow = time.monotonic() - started > _MAX_SECONDS_A_TRACE
    is_stream = setting or across or (doubt and setting is None)

    obstacle = "the job was begun that way" if follows_first_release else _obstacle(trace, doubt)
    search = _Search(mod, schema, output, trace, large) if trace and not obstacle else None
    is_long_tried = bool(trace) and not is_stream and not follows_first_release
    is_confirmed = is_long_tried and search and search.passes_all(_EPISODES_OF_A_LONG_SPLIT)
    if trace and is_long_tried and not is_confirmed:
        had_no_stand_ins = search and not search.untried  # So that call differed in the length alone.
        if had_no_stand_ins or not _traces_alike(mod, schema, trace, _EPISODES_OF_A_LONG_SPLIT):
            obstacle = obstacle or "mod_dataset is not the same on every call"
            if _traces_alike(mod, schema, trace, 1):
                across = "len or cardinality"
            else:
                doubt = doubt or "differs from call to call, so the workers would disagree"
    because = "it sets SEQUENTIAL" if setting else ""
    if across:
        because = f"its mod_dataset uses {across} on episodes"
    elif doubt and setting is None and not follows_first_release:
        because = f"its mod_dataset {doubt} (if each episode is independent, set SEQUENTIAL = False)"
    if doubt and not because:
        seed = None  # The mod starts afresh for each episode, so all would get the same numbers.
    # Steps that are a Sequence are tensors, which any operation may rearrange.
    has_datasets = all(leaf.levels[0].is_dataset for leaf in schema.leaves.values() if leaf.per_step)
    keeps_steps = bool(trace and has_datasets and not _obstacle(trace, doubt) and trace.graph.keeps_steps)
    plan = DatasetModPlan(because, may_keep_state=bool(doubt), random_seed=seed, keeps_steps=keeps_steps)

    if because and trace and trace.graph.calls_python:
        obstacle = obstacle or _PYTHON_SEES_SHAPES
    elif is_slow and not is_confirmed:
        obstacle = obstacle or "mod_dataset takes too long to be traced again"
    if search and not obstacle:
        return search.plan(plan)
    return replace(plan, decoded_because={leaf.key: obstacle for leaf in large})


def _obstacle(trace: _Trace | None, doubt: str) -> str:
    """Why the graph cannot show where values go, if it cannot."""
    if trace is None or trace.inner_graphs or doubt.startswith("builds"):
        return "the episodes pass through Python code"
    return "the mod gives a dataset to Python code" if trace.graph.gives_python_a_dataset else ""


def _traces_alike(mod: DatasetMod, schema: Schema, first: _Trace, episodes: int) -> _Trace | None:
    """Another trace, if it is like the first. What a mod works out in Python shows only as a constant."""
    try:
        # What the mod has to say, it said the first time.
        with warnings.catch_warnings(), contextlib.redirect_stdout(io.StringIO()):
            warnings.simplefilter("ignore")
            second = _trace(mod, schema, episodes)
    except MemoryError:
        raise
    except Exception:  # Whatever the mod's code raises on meeting that length, or a stand-in.
        return None
    is_alike = [graph.outline() for graph in second.graphs] == [graph.outline() for graph in first.graphs]
    return second if is_alike and second.specs.keys() == first.specs.keys() else None


def _is_large(leaf: Leaf) -> bool:
    size = math.prod(_ELEMENTS_OF_A_LARGE_TENSOR if side is None else side for side in leaf.shape)
    return leaf.kind == "image" or (leaf.dtype != STRING and size >= _ELEMENTS_OF_A_LARGE_TENSOR)


def _trace(mod: DatasetMod, schema: Schema, episodes: int = 1) -> _Trace:
    reads: list[bool] = []

    def fetch() -> Arrays:
        reads.append(True)
        raise StopIteration  # TensorFlow takes this for the end of the data, and logs nothing.

    inner: list[tf.data.Dataset] = []
    source = single_episode(schema, fetch, episodes)
    try:
        dataset = call_mod_dataset(mod, schema, source, inner_datasets=inner)
    except Exception:
        if not reads:
            raise
    if reads:
        raise _CannotInspect("reads episodes itself")
    try:
        graph, inner_graphs = DatasetGraph(dataset), list(map(DatasetGraph, inner))
    except tf.errors.OpError:
        raise _CannotInspect("has a graph that TensorFlow cannot show") from None
    return _Trace(graph, dict(_specs(dataset.element_spec)), inner_graphs, _keys(source.element_spec))


def _specs(spec: Spec, path: tuple[str, ...] = ()) -> Iterator[tuple[str, tf.TypeSpec]]:
    if isinstance(spec, tf.data.DatasetSpec):
        yield from _specs(spec.element_spec, path)
    elif isinstance(spec, dict):
        for name in sorted(spec):
            yield from _specs(spec[name], (*path, name))
    else:
        yield "/".join(path), spec


def _keys(spec: Spec, path: tuple[str, ...] = ()) -> tuple[Carried, ...]:
    """In the order in which tf.data hands an element's tensors to a function."""
    if isinstance(spec, dict):
        return tuple(key for name in sorted(spec) for key in _keys(spec[name], (*path, name)))
    return (_keys(spec.element_spec, path) if isinstance(spec, tf.data.DatasetSpec) else "/".join(path),)


class _Search:
    """Finds the large values that the mod only passes along."""

    def __init__(
        self, mod: DatasetMod, schema: Schema, output: Schema, trace: _Trace, large: list[Leaf]
    ) -> None:
        self._mod, self._schema, self._output, self._trace = mod, schema, output, trace
        # Python code that the graph calls may have kept a shape from the trace, where no graph shows it.
        self._needs_true_shapes = trace.graph.calls_python
        self._passed: list[str] = []
        self._arrivals: frozenset[str] = frozenset()
        self._decoded_because: dict[str, str] = {}
        readers = trace.graph.readers(trace.episode)
        for leaf in large:
            if len(leaf.levels) > 1:
                self._decoded_because[leaf.key] = "they lie in nested sequences"
            elif leaf.key in readers:
                self._decoded_because[leaf.key] = f"the mod gives them to {readers[leaf.key]}"
            elif self._needs_true_shapes and not can_hold_a_number(leaf):
                self._decoded_because[leaf.key] = _PYTHON_SEES_SHAPES
        self.untried = [leaf.key for leaf in large if leaf.key not in self._decoded_because]

    def passes_all(self, episodes: int) -> bool:
        """Whether one call, on a split of this length, shows that it passes along all that is untried."""
        if self._add(self.untried, episodes):
            return False
        self.untried = []
        return True

    def plan(self, plan: DatasetModPlan) -> DatasetModPlan:
        self._add_by_halves(self.untried)
        return replace(
            plan,
            passed_inputs=frozenset(self._passed),
            passed_outputs=self._arrivals,
            needs_true_shapes=self._needs_true_shapes,
            decoded_because=self._decoded_because,
        )

    def _add_by_halves(self, keys: list[str]) -> None:
        if keys and (reason := self._add(keys, 1)):
            if len(keys) == 1:
                self._decoded_because[keys[0]] = reason
            else:
                self._add_by_halves(keys[: len(keys) // 2])
                self._add_by_halves(keys[len(keys) // 2 :])

    def _add(self, keys: list[str], episodes: int) -> str | None:
        """Notes where the values of `keys` arrive untouched, or returns why they do not."""
        passed = [*self._passed, *keys]
        # An operation that used one of them would now have another type, so the graph would differ.
        trace = _traces_alike(self._mod, with_scalars(self._schema, passed), self._trace, episodes)
        if trace is None:
            return "the mod works on them, or uses their shape or dtype"
        arrivals = set()
        for key, spec in trace.specs.items():
            real, leaf = self._trace.specs[key], self._output.leaves.get(key)
            if spec == real:
                continue
            if getattr(spec, "dtype", None) != tf.string or real.dtype == tf.string:
                return "the mod's result depends on their shape or dtype"
            if not (leaf and _arrives_as_declared(leaf, spec, real)) or (
                self._needs_true_shapes and not leaf.is_blob
            ):
                return f"they are stored in another form as {key}"
            arrivals.add(key)
        self._passed, self._arrivals = passed, frozenset(arrivals)
        return None


def _arrives_as_declared(leaf: Leaf, scalar: tf.TypeSpec, real: tf.TypeSpec) -> bool:
    """Whether each scalar stands for exactly one value of `leaf`."""
    rank = sum(not level.is_dataset for level in leaf.levels)
    return (
        isinstance(scalar, tf.TensorSpec)
        and (scalar.shape.rank, real.shape.rank) == (rank, rank + len(leaf.shape))
        and (tuple(real.shape.as_list()[rank:]), real.dtype.name) == (leaf.shape, dtype_name(leaf.dtype))
    )
