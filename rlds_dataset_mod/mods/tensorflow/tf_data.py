"""Episodes as a tf.data.Dataset, with the element spec that TFDS gives. Imports TensorFlow."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Iterator
from contextvars import ContextVar
from typing import NamedTuple, TypeAlias

import numpy as np
import tensorflow as tf

from rlds_dataset_mod.episodes.column import Column, FeatureMismatch
from rlds_dataset_mod.episodes.episode import Episode
from rlds_dataset_mod.episodes.leaf import BFLOAT16, Leaf, Level, Node, Path, dtype_name, to_dtype
from rlds_dataset_mod.episodes.nested import episode_from_nested
from rlds_dataset_mod.episodes.schema import Schema
from rlds_dataset_mod.errors import DataError
from rlds_dataset_mod.mods.context import holding, running_mod, slice_start
from rlds_dataset_mod.mods.tensorflow.plan import DatasetMod
from rlds_dataset_mod.mods.tensorflow.reversal import reversing_quickly

# For each key, its innermost values followed by the arrays that give them their structure.
Arrays = dict[str, tuple[np.ndarray, ...]]
# An episode or a part of one as tf.data holds it, and its type.
Element: TypeAlias = "tf.Tensor | tf.RaggedTensor | tf.data.Dataset | dict[str, Element]"
Spec: TypeAlias = "tf.TypeSpec | dict[str, Spec]"
_Assembled: TypeAlias = "tf.Tensor | tf.RaggedTensor | tuple[tf.RaggedTensor, tf.Tensor]"
# Marks in a graph where our part ends and the mod's begins.
SOURCE_NAME = "rlds_mod_episodes"


class Feed(NamedTuple):
    """What the pipeline knows of a dataset that it hands to `mod_dataset`, and element specs do not say."""

    schema: Schema
    element_spec: Spec
    source_index: Callable[[], int] | None
    # Set while the mod is only being traced: collects the datasets that it hands on to NumPy mods.
    inner_datasets: list[tf.data.Dataset] | None


current_feed: ContextVar[Feed | None] = ContextVar("current_feed", default=None)


def call_mod_dataset(
    mod: DatasetMod,
    schema: Schema,
    source: tf.data.Dataset,
    source_index: Callable[[], int] | None = None,
    inner_datasets: list[tf.data.Dataset] | None = None,
    seed: int | None = None,
) -> tf.data.Dataset:
    if seed is not None:
        tf.random.set_seed(seed)
    feed = Feed(schema, source.element_spec, source_index, inner_datasets)
    with holding(running_mod, mod), holding(current_feed, feed), reversing_quickly():
        dataset = mod.mod_dataset(source)
    if not isinstance(dataset, tf.data.Dataset):
        raise FeatureMismatch(f"mod_dataset must return a tf.data.Dataset, not {type(dataset).__name__}")
    return dataset


def apply_to_dataset(
    fit: Callable[[Schema], tuple[Schema, Callable[[Episode], bool]]], ds: tf.data.Dataset
) -> tf.data.Dataset:
    """`mod_dataset` for every NumPy mod. `fit` returns the output schema, and the work on one episode."""
    feed = current_feed.get()
    schema = feed.schema if feed and feed.element_spec == ds.element_spec else _schema_of(ds.element_spec)
    (output, process), start = fit(schema), slice_start.get()

    def generate() -> Iterator[Arrays]:
        for position, element in enumerate(ds, start):
            index = feed.source_index() if feed and feed.source_index else position
            episode = episode_from_nested(schema, element, index=index)
            if process(episode):
                yield to_arrays(episode)

    if feed and feed.inner_datasets is not None:
        feed.inner_datasets.append(ds)
        return single_episode(output, lambda: next(generate()))
    return to_dataset(output, generate)


def to_arrays(episode: Episode, leaving_out: Container[str] = ()) -> Arrays:
    leaves = (leaf for key, leaf in episode.schema.leaves.items() if key not in leaving_out)
    return {leaf.key: _column_arrays(leaf, episode.column(leaf)) for leaf in leaves}


def to_dataset(schema: Schema, generate: Callable[[], Iterable[Arrays]]) -> tf.data.Dataset:
    return _nested(schema, tf.data.Dataset.from_generator(generate, output_signature=_signatures(schema)))


def single_episode(schema: Schema, fetch: Callable[[], Arrays], repeats: int = 1) -> tf.data.Dataset:
    """Calls `fetch` each time it is iterated. A generator is slower to start, and resets malloc's tuning."""
    signature = _signatures(schema)
    specs = tf.nest.flatten(signature)

    def load(_: tf.Tensor) -> dict[str, tuple[tf.Tensor, ...]]:
        tensors = tf.numpy_function(lambda: tf.nest.flatten(fetch()), [], [spec.dtype for spec in specs])
        for tensor, spec in zip(tf.nest.flatten(tensors), specs, strict=True):
            tensor.set_shape(spec.shape)
        return tf.nest.pack_sequence_as(signature, tf.nest.flatten(tensors))

    episodes = tf.data.Dataset.range(repeats).map(tf.autograph.experimental.do_not_convert(load))
    return _nested(schema, episodes)


def _nested(schema: Schema, flat: tf.data.Dataset) -> tf.data.Dataset:
    def nest(arrays: dict[str, tuple[tf.Tensor, ...]]) -> Element:
        tensors = {key: _assemble(schema.leaves[key], *parts) for key, parts in arrays.items()}
        return _nest(schema, schema.nodes[()], 0, tensors)

    return flat.map(tf.autograph.experimental.do_not_convert(nest), name=SOURCE_NAME)


def _varies_by_step(leaf: Leaf) -> bool:
    """Whether values of different shapes must travel flat, to get their shapes back step by step."""
    return None in leaf.shape and len(leaf.levels) == 1 and leaf.levels[0].is_dataset


def _signatures(schema: Schema) -> dict[str, tuple]:
    return {key: _signature(leaf) for key, leaf in schema.leaves.items()}


def _signature(leaf: Leaf) -> tuple:
    dtype, counts = tf.as_dtype(dtype_name(leaf.dtype)), tf.TensorSpec([None], tf.int64)
    if _varies_by_step(leaf):
        return tf.TensorSpec([None], dtype), tf.TensorSpec([None, len(leaf.shape)], tf.int64)
    count = leaf.levels[0].length if len(leaf.levels) == 1 else None
    return tf.TensorSpec([count, *leaf.shape], dtype), *[counts] * (len(leaf.levels) - 1)


def _column_arrays(leaf: Leaf, column: Column) -> tuple[np.ndarray, ...]:
    values = column.flat_values()
    if _varies_by_step(leaf):
        shapes = np.array([value.shape for value in values], np.int64).reshape(-1, len(leaf.shape))
        flat = values.reshape(-1) if isinstance(values, np.ndarray) else np.concatenate(values, axis=None)
        return flat, shapes
    if not isinstance(values, np.ndarray) or not tf.TensorShape(leaf.shape).is_compatible_with(
        values.shape[1:]
    ):
        if len(values):
            raise DataError(f"key {leaf.key}: its values are not all of one shape that fits {leaf.shape}")
        values = np.empty((0, *(side or 0 for side in leaf.shape)), leaf.dtype)
    return values.view(tf.bfloat16.as_numpy_dtype) if leaf.dtype == BFLOAT16 else values, *column.row_lengths


def _assemble(leaf: Leaf, values: tf.Tensor, *structure: tf.Tensor) -> _Assembled:
    if _varies_by_step(leaf):
        (shapes,) = structure
        return tf.RaggedTensor.from_row_lengths(
            values, tf.reduce_prod(shapes, axis=1), validate=False
        ), shapes
    if structure:
        return tf.RaggedTensor.from_nested_row_lengths(values, structure, validate=False)
    return values if leaf.levels else values[0]


def _nest(schema: Schema, node: Node, sliced: int, tensors: dict[str, _Assembled]) -> Element:
    """`node`'s part of an element; `sliced` counts the Datasets that have already been entered."""
    if sliced < len(node.levels) and node.levels[sliced].is_dataset:
        leaves = schema.leaves_under(node.path)
        if not any(_varies_by_step(leaf) or len(leaf.levels) > sliced + 1 for leaf in leaves):
            # Slicing alone gives the steps, which spares a function call for each.
            return tf.data.Dataset.from_tensor_slices(_nest(schema, node, sliced + 1, tensors))
        inside = {leaf.key: tensors[leaf.key] for leaf in leaves}
        return tf.data.Dataset.from_tensor_slices(inside).map(
            tf.autograph.experimental.do_not_convert(lambda row: _nest(schema, node, sliced + 1, row))
        )
    if not isinstance(node, Leaf):
        return {child.path[-1]: _nest(schema, child, sliced, tensors) for child in schema.children(node.path)}
    if _varies_by_step(node):
        return tf.ensure_shape(tf.reshape(*tensors[node.key]), node.shape)
    return tensors[node.key]


def _schema_of(element_spec: Spec) -> Schema:
    return Schema(_nodes(element_spec, (), ()))


def _nodes(spec: Spec, path: Path, levels: tuple[Level, ...]) -> Iterator[Node]:
    if isinstance(spec, tf.data.DatasetSpec):
        yield from _nodes(spec.element_spec, path, (*levels, Level(len(path), is_dataset=True)))
    elif isinstance(spec, dict):
        yield Node(path, levels)
        for name, child in sorted(spec.items()):
            yield from _nodes(child, (*path, name), levels)
    else:
        sequences = spec.ragged_rank + 1 if isinstance(spec, tf.RaggedTensorSpec) else 0
        if spec.shape.rank is None:
            raise ValueError(f"{'/'.join(path)} has an unknown rank; give it one with tf.ensure_shape")
        shape, dtype = tuple(spec.shape.as_list()[sequences:]), to_dtype(spec.dtype.name)
        encoding = "bytes" if None in shape and spec.dtype != tf.string else "none"
        yield Leaf(path, (*levels, *[Level(len(path))] * sequences), {}, shape, dtype, encoding=encoding)
