"""Corrects a schema whose declared image sizes are not the stored ones."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from weakref import WeakKeyDictionary

from rlds_dataset_mod.episodes.leaf import Leaf, fits_shape
from rlds_dataset_mod.episodes.schema import Schema
from rlds_dataset_mod.errors import DataError
from rlds_dataset_mod.formats.sampling import scattered
from rlds_dataset_mod.formats.source import Shard, Source, StoredEpisode

_EPISODES_TO_CONFIRM = 16
# A larger side is a corrupt header, not a camera.
_MAX_PLAUSIBLE_SIDE = 8192

_Sizes = defaultdict[str, set[tuple[int, int]]]  # The heights and widths found under each key.

# By a source's schema, and then by record. The mods and a sink may both ask, and a record may be remote.
_already_read = WeakKeyDictionary[Schema, dict[tuple[Shard, int], _Sizes]]()


def with_stored_sizes(source: Source, shards: Iterable[Shard], warn: Callable[[str], None]) -> Schema:
    """Looks at one episode, and at others from all over the dataset if that one disagrees with the schema."""
    schema = source.schema
    if source.DECLARES_TRUE_SIZES:
        return schema
    images = [
        leaf for leaf in schema.leaves.values() if leaf.kind == "image" and leaf.shape[:2] != (None, None)
    ]
    counts = [(shard, shard.episodes) for shard in shards if shard.episodes]
    if not (images and counts):
        return schema
    first = (counts[0][0], 0)
    # Unchecked bytes may confirm the schema, but only checked ones may correct it.
    unchecked = first[0].first_unchecked()
    if unchecked and _all_fit(_sizes_in(unchecked, schema, images), images):
        return schema
    sizes: _Sizes = defaultdict(set)
    known = _already_read.setdefault(schema, {})
    for shard, number in itertools.islice(itertools.chain([first], scattered(counts)), _EPISODES_TO_CONFIRM):
        if (shard, number) not in known:
            (stored,) = shard.read(number, number + 1)
            known[shard, number] = _sizes_in(stored, schema, images)
        for key, seen in known[shard, number].items():
            sizes[key] |= seen
        if _all_fit(sizes, images):
            return schema
    for leaf in _wrongly_declared(sizes, images):
        found = sorted(sizes[leaf.key])
        warn(
            f"{leaf.key} is declared {leaf.shape[0]}x{leaf.shape[1]} but stored as "
            f"{', '.join(f'{height}x{width}' for height, width in found[:3])}; going by the stored size."
        )
        schema = schema.replace(
            leaf.replace(shape=(*(found[0] if len(found) == 1 else (None, None)), leaf.shape[2]))
        )
    return schema


def _sizes_in(stored: StoredEpisode, schema: Schema, images: list[Leaf]) -> _Sizes:
    sizes: _Sizes = defaultdict(set)
    for leaf in images:
        with suppress(DataError):  # The run itself reports damage, or skips it.
            for cell in stored.open(schema).column(leaf).cells():
                header = cell.header() if cell.is_encoded else None
                if header and 0 < min(size := header[1:3]) <= max(size) <= _MAX_PLAUSIBLE_SIDE:
                    sizes[leaf.key].add(size)
    return sizes


def _all_fit(sizes: _Sizes, images: list[Leaf]) -> bool:
    return any(sizes.values()) and not _wrongly_declared(sizes, images)


def _wrongly_declared(sizes: _Sizes, images: list[Leaf]) -> list[Leaf]:
    return [leaf for leaf in images if not all(fits_shape(size, leaf.shape[:2]) for size in sizes[leaf.key])]
