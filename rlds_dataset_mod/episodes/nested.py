"""Episodes from nested dicts, as tf.data and tfds.as_numpy give them. Imports neither."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from rlds_dataset_mod.episodes.assignment import check_encoded_image
from rlds_dataset_mod.episodes.cell import Cell
from rlds_dataset_mod.episodes.column import Column, FeatureMismatch, column_from_values
from rlds_dataset_mod.episodes.episode import Episode
from rlds_dataset_mod.episodes.leaf import Leaf, Path
from rlds_dataset_mod.episodes.schema import Schema
from rlds_dataset_mod.errors import DataError, listed

STEPS_A_BATCH = 16
_MAX_BYTES_TO_JOIN = 1 << 20  # Of one batch. Joining holds the values twice.

# Given a feature and one value of it, returns what to keep in the value's place: itself, or a Cell.
Substitute = Callable[[Leaf, np.ndarray], np.ndarray | Cell]


class Batches(NamedTuple):
    """A sequence whose items come several at a time, stacked."""

    batches: Iterable[Any]


def episode_from_nested(
    schema: Schema, nested: Any, split: str = "", index: int = 0, substitute: Substitute | None = None
) -> Episode:
    """Each top-level entry is read on first use, so a filter need not decode the steps that it drops.

    `substitute` sees each image or packed tensor as it arrives, before the next steps are fetched.
    """
    names = {path: {child.path[-1] for child in schema.children(path)} for path in _dict_paths(schema)}
    _check_names(nested, (), names)

    def arrived(path: Path, value: Any) -> Any:
        leaf = schema.nodes[path]
        if not isinstance(leaf, Leaf) or not leaf.is_blob:
            return value
        if leaf.kind == "image" and isinstance(value, bytes):
            check_encoded_image(Cell(value, leaf), must_decode=False)
        elif isinstance(value, np.ndarray) and value.ndim > (0 if value.dtype == object else len(leaf.shape)):
            if substitute or value.dtype == object:
                return [arrived(path, item) for item in value]
        elif substitute:
            return substitute(leaf, value)
        return value

    @functools.cache
    def top_level(name: str) -> Any:
        return _to_numpy(nested[name], (name,), names, arrived)

    def load(leaf: Leaf) -> Column:
        return column_from_values(leaf, _pick(top_level(leaf.path[0]), leaf.path[1:]))

    episode = Episode(schema, split=split, index=index)
    for leaf in schema.leaves.values():
        episode.put(leaf, functools.partial(load, leaf))
    return episode


def load_all(episode: Episode) -> Episode:
    """Reads and checks everything now, so that a fault is blamed on what made the episode."""
    for leaf in episode.schema.leaves.values():
        episode.column(leaf)
    try:
        episode.check_aligned()
    except DataError as error:  # Here it is a bug, not damage that may be skipped.
        raise FeatureMismatch(str(error)) from None
    return episode


def _dict_paths(schema: Schema) -> list[Path]:
    return [path for path, node in schema.nodes.items() if not isinstance(node, Leaf)]


def _check_names(value: object, path: Path, names: dict[Path, set[str]]) -> None:
    where = "/".join(path) or "the episode"
    if not isinstance(value, Mapping) or path not in names:
        raise FeatureMismatch(f"{where} is a {type(value).__name__}, which is not what the features declare")
    if extra := value.keys() - names[path]:
        raise FeatureMismatch(f"{where} holds {listed(sorted(extra))}, which the features do not declare")
    if missing := names[path] - value.keys():
        raise FeatureMismatch(f"{where} lacks {listed(sorted(missing))}, which the features declare")


def _to_numpy(
    value: Any, path: Path, names: dict[Path, set[str]], arrived: Callable[[Path, Any], Any]
) -> Any:
    if hasattr(value, "nested_row_splits"):  # A RaggedTensor.
        rows = value.flat_values.numpy()
        for splits in reversed([splits.numpy() for splits in value.nested_row_splits]):
            rows = [rows[start:end] for start, end in itertools.pairwise(splits)]
        value = rows
    elif hasattr(value, "element_spec") and has_fixed_shapes(value.element_spec):
        # Fetching steps from tf.data one at a time costs a millisecond each.
        value = Batches(value.batch(STEPS_A_BATCH))
    elif hasattr(value, "numpy"):
        value = value.numpy()
    if isinstance(value, Batches):
        return _joined([_to_numpy(_viewed(batch), path, names, arrived) for batch in value.batches])
    is_plain = isinstance(value, np.ndarray | bytes | str) or not isinstance(value, Iterable)
    if isinstance(value, Mapping) or (is_plain and path in names):
        _check_names(value, path, names)
        return {name: _to_numpy(item, (*path, name), names, arrived) for name, item in value.items()}
    return arrived(path, value) if is_plain else [_to_numpy(item, path, names, arrived) for item in value]


def has_fixed_shapes(spec: Any) -> bool:
    if isinstance(spec, Mapping):
        return bool(spec) and all(map(has_fixed_shapes, spec.values()))
    return type(spec).__name__ == "TensorSpec" and spec.shape.is_fully_defined()


def _viewed(batch: Any) -> Any:
    """A batch's tensors as arrays. `numpy()` would copy every frame."""
    if isinstance(batch, Mapping):
        return {name: _viewed(item) for name, item in batch.items()}
    return np.asarray(batch) if batch.dtype.name in ("uint8", "uint16", "float32") else batch.numpy()


def _joined(batches: list[Any]) -> Any:
    first = batches[0] if batches else None
    if isinstance(first, Mapping):
        return {name: _joined([batch[name] for batch in batches]) for name in first}
    if isinstance(first, np.ndarray) and first.nbytes <= _MAX_BYTES_TO_JOIN:
        return np.concatenate(batches)
    return [row for batch in batches for row in batch]


def _pick(value: Any, path: Path) -> Any:
    """The part of `value` at `path`, whether sequences are lists of dicts or dicts of lists."""
    if not path:
        return value
    if isinstance(value, Mapping):
        return _pick(value[path[0]], path[1:])
    return [_pick(item, path) for item in value]
