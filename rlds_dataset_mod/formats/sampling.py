"""Episodes from all over a dataset, without reading through it."""

from __future__ import annotations

import random
from collections.abc import Callable, Iterator, Sequence
from itertools import islice

from rlds_dataset_mod.episodes.episode import Episode
from rlds_dataset_mod.errors import RldsModError
from rlds_dataset_mod.formats.source import Shard, Source

# Reaching a record costs a seek for each one before it, so a sample stays near the starts of shards.
_POOL_EPISODES, _MIN_REACH = 2048, 32
_SAMPLE_BYTES, _REMOTE_SAMPLE_BYTES = 256 << 20, 32 << 20


def scattered(counts: Sequence[tuple[Shard, int]]) -> Iterator[tuple[Shard, int]]:
    """The first `count` record numbers of each shard, in a fixed order of which any start is a sample."""
    if not counts:
        return
    # In an object store each seek is a request.
    reach = 1 if counts[0][0].location.is_remote else max(_POOL_EPISODES // len(counts), _MIN_REACH)
    shuffler = random.Random(0)
    for start in range(0, max(count for _, count in counts), reach):
        pool = [(shard, n) for shard, count in counts for n in range(start, min(start + reach, count))]
        shuffler.shuffle(pool)
        yield from pool


def sample_episodes(source: Source, least: int, most: int, warn: Callable[[str], None]) -> Iterator[Episode]:
    """Up to `most` sound records of the shards that are present; down to `least` if they are large."""
    counts = [(s, s.episodes) for shards in source.splits.values() for s in shards if s.size is not None]
    budget = _REMOTE_SAMPLE_BYTES if source.folder.is_remote else _SAMPLE_BYTES
    damaged: set[Shard] = set()
    for shard, number in islice((place for place in scattered(counts) if place[0] not in damaged), most):
        try:
            (stored,) = shard.read(number, number + 1)
            episode = stored.open(source.schema)
        except RldsModError as error:
            warn(
                f"{shard.unusable_because() or str(error).rstrip('.')}. `rlds-mod verify` lists every fault."
            )
            damaged.add(shard)
            continue
        yield episode
        budget, least = budget - stored.size, least - 1
        if budget < stored.size and least <= 0:
            return
