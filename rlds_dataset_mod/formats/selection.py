"""Which of a source's episodes a run reads, checked before any work."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from rlds_dataset_mod.console import Console, counted
from rlds_dataset_mod.errors import RldsModError, listed
from rlds_dataset_mod.formats.source import Extent, Shard, Source, Span
from rlds_dataset_mod.storage import PARALLEL_REQUESTS


@dataclass(frozen=True)
class Selection:
    shards: dict[str, list[Shard]]  # Those to read, for every chosen split.
    extents: list[Extent]
    left_out: list[str]  # Names of the shards that --allow_missing_shards passed over.

    def indexes(self, split: str) -> list[int]:
        spans = [extent.span for extent in self.extents if extent.span.split == split]
        return [index for span in spans for index in range(span.start, span.stop)]


def select_episodes(
    source: Source,
    console: Console,
    split_names: Sequence[str] = (),
    max_episodes: int | None = None,
    allow_missing_shards: bool = False,
) -> Selection:
    splits = source.choose_splits(split_names)
    everything = [shard for shards in splits.values() for shard in shards]
    with ThreadPoolExecutor(PARALLEL_REQUESTS if source.folder.is_remote else 1) as pool:
        failed_downloads = dict(
            zip(everything, pool.map(lambda shard: shard.unusable_because(), everything), strict=True)
        )
    chosen: dict[str, list[Shard]] = {split: [] for split in splits}
    extents, unusable = [], []
    for split, shards in splits.items():
        wanted = max_episodes or sum(shard.episodes for shard in shards)
        for shard in shards:
            if not shard.episodes and shard.size:
                list(shard.read(0, 0))  # No task reads it; this fails if it holds records after all.
            count = min(wanted, shard.episodes)
            is_usable = shard.size is not None and not failed_downloads[shard]
            if count and is_usable:
                span = Span(split, shard.first_index, shard.first_index + count)
                chosen[split].append(shard)
                extents.append(
                    Extent(span, (shard.size or 0) * count / shard.episodes, source.folder.is_remote)
                )
            elif count:
                unusable.append(shard)
            wanted -= count if is_usable or not allow_missing_shards else 0
    if unusable and not (allow_missing_shards and extents):
        missing = [shard for shard in unusable if shard.size is None]
        lines = [source.describe_missing(missing)] if missing else []
        if causes := [failed_downloads[shard] for shard in unusable if failed_downloads[shard]]:
            lines.append(listed(causes, 20, "\n"))
        if extents:
            lines.append("To convert the other shards, add --allow_missing_shards.")
        raise RldsModError("\n".join(lines))
    if not extents:
        raise RldsModError(f"{source.folder} has no episodes in {listed(splits)}.")
    if unusable:
        console.warn(
            f"leaving out {counted(len(unusable), 'missing shard')} with "
            f"{counted(sum(shard.episodes for shard in unusable), 'episode')}: "
            f"{listed((failed_downloads[shard] or shard.location.name for shard in unusable), 5, '; ')}."
        )
    return Selection(chosen, extents, [shard.location.name for shard in unusable])
