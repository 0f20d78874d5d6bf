"""`--preview`: each camera as the source stores it, beside what the new dataset will store."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from rlds_dataset_mod.console import Console
from rlds_dataset_mod.episodes.episode import Episode
from rlds_dataset_mod.episodes.leaf import Leaf
from rlds_dataset_mod.episodes.pictures import cameras
from rlds_dataset_mod.errors import DataError, ModError
from rlds_dataset_mod.formats.source import Shard
from rlds_dataset_mod.images.sheet import Group, Tile
from rlds_dataset_mod.mods.chain import Chain
from rlds_dataset_mod.reports.frames import camera_name, episode_name, frame_tile

_EPISODES = 3


class CameraPair(NamedTuple):
    before: Leaf | None
    after: Leaf | None

    def __str__(self) -> str:
        return " renamed to ".join(dict.fromkeys(camera_name(leaf) for leaf in self if leaf))


def camera_pairs(chain: Chain) -> list[CameraPair]:
    """Follows each camera through the mods, so that one that takes another's name is not mistaken for it."""
    keys = {first: key for key, first in chain.source_keys().items()}
    kept = [
        CameraPair(leaf, chain.output.leaves.get(keys.get(leaf.key, ""))) for leaf in cameras(chain.input)
    ]
    return kept + [CameraPair(None, leaf) for leaf in cameras(chain.output) if leaf.key not in keys.values()]


def compare_sources(
    places: Mapping[Chain, Iterable[tuple[Shard, int]]], seconds: float, console: Console
) -> tuple[list[str], list[Group]]:
    """The cameras' names, and a group of tiles for each of a few episodes of each source."""
    pairs = {chain: camera_pairs(chain) for chain in places}
    labels = list(dict.fromkeys(str(pair) for own in pairs.values() for pair in own))
    count, groups = max(_EPISODES // len(places), 1), []
    for chain, own in pairs.items():
        found = (
            _compare_episodes(chain, own, places[chain], count, seconds / len(places), console) if own else []
        )
        for title, rows in found:
            by_label = dict(zip(map(str, own), rows, strict=True))
            groups.append(
                Group(title, [by_label.get(label, [Tile(None, note="absent")] * 2) for label in labels])
            )
    return labels, groups


def _compare_episodes(
    chain: Chain,
    pairs: list[CameraPair],
    places: Iterable[tuple[Shard, int]],
    count: int,
    seconds: float,
    console: Console,
) -> list[Group]:
    """A few episodes that the mods keep; dropped ones only if `seconds` of looking finds none."""
    kept: dict[tuple[str, int], Group] = {}
    dropped: dict[tuple[str, int], Group] = {}
    deadline, has_warned = time.monotonic() + seconds, False
    for shard, number in places:
        (stored,) = shard.read(number, number + 1)
        try:
            before = stored.open(chain.input)
            result = next(chain.run(stored.open(chain.input), chain.new_tallies()), None)
            if result is not None or len(dropped) < count:
                group = Group(episode_name(before), list(_rows(pairs, before, result)))
                (dropped if result is None else kept)[shard.split, stored.index] = group
        except DataError as error:  # What becomes of it is for the run to decide, by --on_error.
            if not has_warned:
                console.warn(
                    f"the preview passes over damage, first in {shard.where(stored.index)}: {error}."
                )
            has_warned = True
        except ModError:
            with stored.located():
                raise
        if len(kept) == count or time.monotonic() > deadline:
            break
    if dropped and not kept:
        console.warn("the mods dropped every episode that the preview tried.")
    return [group for _, group in sorted((kept or dropped).items())]


def _rows(pairs: list[CameraPair], before: Episode, after: Episode | None) -> Iterator[list[Tile]]:
    old_step, new_step = before.num_steps // 2, 0
    if after is not None:
        new_step = after.num_steps // 2
        # Where a mod_dataset does not tell which steps it kept, the middle of both is the nearest.
        kept = after.source_steps
        if kept is not None and len(kept) and kept[new_step] >= 0:
            old_step = int(kept[new_step])
    for old, new in pairs:
        left, limits = (
            frame_tile(before, old, old_step, "before: ") if old else (Tile(None, note="added"), None)
        )
        if after is None or new is None:
            yield [left, Tile(None, note="episode dropped" if after is None else "dropped")]
        else:
            yield [left, frame_tile(after, new, new_step, "after: ", limits, as_written=True)[0]]
