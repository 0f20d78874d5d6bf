"""Reads which recordings a source holds, without reading the episodes."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from rlds_dataset_mod.episodes.identity import UNKNOWN, Identity, numbered_ids
from rlds_dataset_mod.formats.source import Shard, Source
from rlds_dataset_mod.storage import PARALLEL_REQUESTS


def splits_in_order(source: Source) -> list[str]:
    """`train` comes first, so that what another split repeats is the copy."""
    return sorted(source.splits, key=lambda split: split != "train")


def read_identities(
    source: Source, should_stop: Callable[[], bool] = bool
) -> dict[tuple[str, int], Identity]:
    """By split and index, with the copies of one recording numbered. Missing shards are passed over.

    Once `should_stop` says so, the result is incomplete.
    """
    shards = [shard for split in splits_in_order(source) for shard in source.splits[split] if shard.size]
    with ThreadPoolExecutor(PARALLEL_REQUESTS if source.folder.is_remote else 1) as pool:
        found = {
            place: identity
            for of_shard in pool.map(lambda shard: {} if should_stop() else _read(shard), shards)
            for place, identity in of_shard.items()
        }
    ids = numbered_ids([identity.id for identity in found.values()])
    return {place: Identity(text, found[place].origin) for place, text in zip(found, ids, strict=True)}


def _read(shard: Shard) -> dict[tuple[str, int], Identity]:
    return {
        (shard.split, stored.index): UNKNOWN if stored.damage else shard.identify(stored)
        for stored in shard.read(0, shard.episodes, contents=False)
    }
