"""Corrects a schema whose declared image sizes are not the stored ones."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable
from contextlib import suppress

import numpy as np

from rlds_dataset_mod.episodes.leaf import fits_shape
from rlds_dataset_mod.episodes.schema import Schema
from rlds_dataset_mod.errors import DataError
from rlds_dataset_mod.formats.sampling import scattered
from rlds_dataset_mod.formats.source import Shard, Source
from rlds_dataset_mod.images.decode import read_header

_EPISODES_TO_CONFIRM = 16
# A larger side is a corrupt header, not a camera.
_MAX_PLAUSIBLE_SIDE = 8192


def with_stored_sizes(source: Source, shards: Iterable[Shard], warn: Callable[[str], None]) -> Schema:
    """Looks at one episode, and at others from all over the dataset if that one disagrees with the schema."""
    schema = source.schema
    if source.DECLARES_TRUE_SIZES:
        return schema
    images = [
        leaf for leaf in schema.leaves.values() if leaf.kind == "image" and leaf.shape[:2] != (None, None)
    ]
    sizes: dict[str, set[tuple[int, int]]] = {leaf.key: set() for leaf in images}
    wrong = []
    counts = [(shard, shard.episodes) for shard in shards if shard.episodes]
    places = itertools.chain(((shard, 0) for shard, _ in counts[:1]), scattered(counts))
    for _, (shard, number) in zip(range(_EPISODES_TO_CONFIRM if images else 0), places, strict=False):
        (stored,) = shard.read(number, number + 1)
        for leaf in images:
            with suppress(DataError):  # The run itself reports damage, or skips it.
                for cell in stored.open(schema).column(leaf).cells():
                    if not isinstance(cell.stored, np.ndarray):
                        size = read_header(cell.stored)[1:3]
                        if 0 < min(size) <= max(size) <= _MAX_PLAUSIBLE_SIDE:
                            sizes[leaf.key].add(size)
        wrong = [
            leaf for leaf in images if not all(fits_shape(size, leaf.shape[:2]) for size in sizes[leaf.key])
        ]
        if not wrong and any(sizes.values()):
            break
    for leaf in wrong:
        found = sorted(sizes[leaf.key])
        warn(
            f"{leaf.key} is declared {leaf.shape[0]}x{leaf.shape[1]} but stored as "
            f"{', '.join(f'{height}x{width}' for height, width in found[:3])}; going by the stored size."
        )
        schema = schema.replace(
            leaf.replace(shape=(*(found[0] if len(found) == 1 else (None, None)), leaf.shape[2]))
        )
    return schema
