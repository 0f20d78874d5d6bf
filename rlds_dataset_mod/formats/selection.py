"""Which of a source's episodes a run reads, checked before any work."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from rlds_dataset_mod.console import Console, counted
from rlds_dataset_mod.errors import RldsModError, listed
from rlds_dataset_mod.formats.slices import chosen_ranges
from rlds_dataset_mod.formats.source import Extent, Shard, Source, Span
from rlds_dataset_mod.storage import PARALLEL_REQUESTS


@dataclass(frozen=True)
class Selection:
    shards: dict[str, list[Shard]]  # Those to read, for every chosen split.
    extents: list[Extent]  # In order. Each lies in one shard, and may start or end inside it.
    left_out: list[str]  # Names of the shards that --allow_missing_shards passed over.

    @property
    def episodes(self) -> int:
        return sum(extent.span.stop - extent.span.start for extent in self.extents)

    def indexes(self, split: str) -> list[int]:
        spans = [extent.span for extent in self.extents if extent.span.split == split]
        return [index for span in spans for index in range(span.start, span.stop)]


def everything(source: Source) -> Selection:
    """Unchecked, for readers that meet a missing shard only if they ask for it."""
    shards = [shard for shards in source.splits.values() for shard in shards if shard.episodes]
    spans = (Span(shard.split, shard.first_index, shard.first_index + shard.episodes) for shard in shards)
    return Selection(source.splits, list(map(_extent, shards, spans)), [])


def select_episodes(
    source: Source,
    console: Console,
    split_names: Sequence[str] = (),
    max_episodes: int | None = None,
    allow_missing_shards: bool = False,
) -> Selection:
    """`split_names` may hold TFDS's slices, such as "train[:10%]". `max_episodes` counts within them."""
    ranges = chosen_ranges(source, split_names)
    everything = [shard for split in ranges for shard in source.splits[split]]
    is_remote = any(shard.location.is_remote for shard in everything)
    with ThreadPoolExecutor(PARALLEL_REQUESTS if is_remote else 1) as pool:
        failed_downloads = dict(
            zip(everything, pool.map(lambda shard: shard.unusable_because(), everything), strict=True)
        )
    chosen: dict[str, list[Shard]] = {split: [] for split in ranges}
    extents, unusable = list[Extent](), list[Shard]()
    for split, in_split in ranges.items():
        wanted = max_episodes or source.count(split)
        for shard in source.splits[split]:
            if not shard.episodes and shard.size:
                list(shard.read(0, 0))  # No task reads it; this fails if it holds records after all.
            spans = _spans_in(shard, in_split, wanted)
            is_usable = shard.size is not None and not failed_downloads[shard]
            if spans and is_usable:
                chosen[split].append(shard)
                extents += (_extent(shard, span) for span in spans)
            elif spans:
                unusable.append(shard)
            if is_usable or not allow_missing_shards:
                wanted -= sum(span.stop - span.start for span in spans)
    if unusable and not (allow_missing_shards and extents):
        missing = [shard for shard in unusable if shard.size is None]
        lines = [source.describe_missing(missing)] if missing else []
        if causes := [failed_downloads[shard] for shard in unusable if failed_downloads[shard]]:
            lines.append(listed(causes, 20, "\n"))
        if extents:
            lines.append("To convert the other shards, add --allow_missing_shards.")
        raise RldsModError("\n".join(lines))
    if not extents:
        raise RldsModError(f"{source.folder} has no episodes in {listed(ranges)}.")
    if unusable:
        console.warn(
            f"leaving out {counted(len(unusable), 'missing shard')} with "
            f"{counted(sum(shard.episodes for shard in unusable), 'episode')}: "
            f"{listed((failed_downloads[shard] or shard.location.name for shard in unusable), 5, '; ')}."
        )
    return Selection(chosen, extents, [shard.location.name for shard in unusable])


def _spans_in(shard: Shard, ranges: Sequence[range], most: int) -> list[Span]:
    """The first `most` episodes of `shard` that lie in `ranges`."""
    spans = []
    for chosen in ranges:
        start = max(chosen.start, shard.first_index)
        stop = min(chosen.stop, shard.first_index + shard.episodes, start + most)
        if start < stop:
            spans.append(Span(shard.split, start, stop))
            most -= stop - start
    return spans


def _extent(shard: Shard, span: Span) -> Extent:
    return Extent(span, shard.size_of(span.stop - span.start), shard.location.is_remote)
