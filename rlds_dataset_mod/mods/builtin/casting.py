"""cast_features."""

from __future__ import annotations

from typing import Literal

import numpy as np

from rlds_dataset_mod.episodes.cell import Cell
from rlds_dataset_mod.episodes.column import Column, step_numbers
from rlds_dataset_mod.episodes.episode import Episode
from rlds_dataset_mod.episodes.leaf import Leaf, to_dtype
from rlds_dataset_mod.episodes.schema import Schema
from rlds_dataset_mod.episodes.vectors import cast, encoding_for, holds_numbers, is_float
from rlds_dataset_mod.errors import RldsModError, listed
from rlds_dataset_mod.mods.bases import EpisodeMod, Keys, as_patterns

Dtype = Literal[
    "float16", "bfloat16", "float32", "float64", "int8", "int16", "int32", "int64", "uint8", "uint16", "bool"
]


class CastFeatures(EpisodeMod):
    """Gives tensors another dtype. It refuses a value that would overflow or lose its fraction."""

    _depends_on_image_sizes = False

    def __init__(self, keys: Keys, dtype: Dtype) -> None:
        self._patterns, self._dtype = as_patterns(keys), to_dtype(dtype)
        if not self._patterns:
            raise ValueError("keys is empty")

    def prepare(self, schema: Schema) -> Schema:
        chosen = {leaf.key: leaf for pattern in self._patterns for leaf in self._named(schema, pattern)}
        self._pairs = [(leaf, self._output_of(leaf)) for leaf in chosen.values() if leaf.dtype != self._dtype]
        if chosen and not self._pairs:
            self.warn(f"it changes nothing, because that is already the dtype of {listed(chosen)}.")
        return schema.replace(*(new for _, new in self._pairs))

    def _named(self, schema: Schema, pattern: str) -> list[Leaf]:
        found = schema.find(pattern)
        if len(found) == 1:
            if not holds_numbers(found[0]):
                kind = "optional" if found[0].is_optional else found[0].describe()
                raise RldsModError(f"{found[0].key} is {kind}; only plain tensors of numbers can be cast.")
            return found
        # A dict or a glob also covers flags, labels and raw frames, which nobody means to turn into floats.
        alike = [
            leaf
            for leaf in found
            if holds_numbers(leaf) and _family(leaf.dtype) == _family(self._dtype) and not leaf.labels
        ]
        if not alike:
            self.warn(schema.no_match(pattern, f"{_family(self._dtype)} tensor" if found else "feature"))
        return alike

    def _output_of(self, leaf: Leaf) -> Leaf:
        # Plain values where they will do, because dlimp-based loaders do not decode "bytes".
        keeps_encoding = leaf.encoding == "zlib" or (leaf.is_blob and None in leaf.shape)
        encoding = leaf.encoding if keeps_encoding else encoding_for(self._dtype, [leaf])
        return leaf.replace(dtype=self._dtype, encoding=encoding, labels=None)

    def edit(self, episode: Episode) -> None:
        for old, new in self._pairs:
            column = episode.column(old)
            values = column.flat_values()
            if isinstance(values, np.ndarray):
                episode.put(new, Column(new, cast(values, new), column.row_lengths))
            else:
                steps = step_numbers(new, len(values), column.row_lengths)
                cells = [Cell(cast(value, new), new, step) for value, step in zip(values, steps, strict=True)]
                episode.put(new, Column(new, cells, column.row_lengths))


def _family(dtype: np.dtype) -> str:
    return "float" if is_float(dtype) else "bool" if dtype.kind == "b" else "integer"
