"""The mods of a merge: one chain for each source, which together act as one."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import cast

import numpy as np

from rlds_dataset_mod.console import Console
from rlds_dataset_mod.episodes.column import Column
from rlds_dataset_mod.episodes.episode import Episode
from rlds_dataset_mod.episodes.schema import Schema
from rlds_dataset_mod.errors import RldsModError, listed
from rlds_dataset_mod.formats.merged import Member, MemberStarts, MergedSource
from rlds_dataset_mod.formats.source import Shard
from rlds_dataset_mod.jobs.fitting import describe_schema_changes, fit_mods
from rlds_dataset_mod.jobs.merged_schema import merged_schema, uncommon_keys
from rlds_dataset_mod.jobs.mod_recipe import ModRecipe
from rlds_dataset_mod.mods.bases import EpisodeMod
from rlds_dataset_mod.mods.builtin.choosing import DropDuplicates
from rlds_dataset_mod.mods.builtin.structure import DropFeatures
from rlds_dataset_mod.mods.chain import Chain
from rlds_dataset_mod.mods.contract import Tally
from rlds_dataset_mod.mods.deciding import fitted_to_splits, with_attributes
from rlds_dataset_mod.mods.loading.choice import ChosenMod

# A mod in a member's chain, with its position among the job's mods. Those that a flag adds have none.
_Step = tuple[int | None, ChosenMod]


class MergedChain(Chain):
    """Passes each episode to its own source's chain. `stages` has one stage for each of the job's mods."""

    def __init__(
        self,
        chains: list[Chain],
        positions: Sequence[Sequence[int | None]],
        starts: MemberStarts,
        output: Schema,
    ) -> None:
        super().__init__([], chains[0].input, Console())
        self.chains, self.output = chains, output
        self._positions, self._starts = positions, starts
        stages = {
            position: stage
            for chain, in_chain in zip(chains, positions, strict=True)
            for position, stage in zip(in_chain, chain.stages, strict=True)
            if position is not None
        }
        self.stages = [stages[position] for position in sorted(stages)]

    @contextmanager
    def state_restored(self) -> Iterator[None]:
        with ExitStack() as stack:
            for chain in self.chains:
                stack.enter_context(chain.state_restored())
            yield

    def chain_of(self, shard: Shard) -> Chain:
        return self.chains[self._starts.member_at(shard.split, shard.first_index)]

    def run(
        self, episode: Episode, tallies: list[Tally], start: int = 0, stop: int | None = None
    ) -> Iterator[Episode]:
        assert (start, stop) == (0, None), "only a sequential chain is run in parts"
        member = self._starts.member_at(episode.split, episode.index)
        chain = self.chains[member]
        return chain.run(
            Episode(chain.input, episode.store, episode.split, episode.index),
            [Tally() if position is None else tallies[position] for position in self._positions[member]],
        )


class MergeRecipe(ModRecipe):
    def chain_for(self, shard: Shard) -> Chain:
        return cast(MergedChain, self.chain).chain_of(shard)


def _full_keys(source_key: str | None) -> list[str]:
    """Where `Schema.add` may put the key: "observation/day" is a step feature, and "day" is not."""
    if source_key is None:
        return []
    return [source_key, f"steps/{source_key}"] if "/" in source_key else [source_key]


class _StoreSourceName(EpisodeMod):
    _depends_on_image_sizes = False

    def __init__(self, key: str, name: str) -> None:
        self._key, self._name = key, name

    def prepare(self, schema: Schema) -> Schema:
        self._leaf = None
        stored = (schema.leaves.get(key) for key in _full_keys(self._key))
        if any(leaf and leaf.is_text and not leaf.shape for leaf in stored):
            self._notes.append(f"{self._key} is there already, and keeps its values.")
            return schema
        added = schema.add(self._key, (), "string", doc="The dataset that the episode was merged from.")
        (self._leaf,) = (leaf for key, leaf in added.leaves.items() if key not in schema.leaves)
        return added

    def edit(self, episode: Episode) -> None:
        if leaf := self._leaf:
            names = np.full(episode.num_steps if leaf.per_step else 1, self._name.encode(), object)
            episode.put(leaf, Column(leaf, names))


@dataclass(kw_only=True)
class _MemberConsole(Console):
    """Says which source a line is about, and says it once however often the mods are fitted."""

    label: str
    of_the_merge: Console
    said: set[str] = field(default_factory=set)

    def say(self, text: str) -> None:
        if text not in self.said:
            self.said.add(text)
            self.of_the_merge.say(f"{self.label}: {text}")

    def warn(self, text: str) -> None:
        self.of_the_merge.warn(f"{self.label}: {text}")


def fit_to_members(
    source: MergedSource,
    shards: Sequence[Shard],
    splits: Sequence[str],
    chosen: Sequence[ChosenMod],
    console: Console,
) -> MergedChain:
    """Refuses sources whose schemas differ after the mods."""
    members, steps = source.members, _steps_of_members(source, splits, chosen)
    consoles = [_MemberConsole(label=member.label, of_the_merge=console) for member in members]

    def fit(number: int) -> Chain:
        mods = [item for _, item in steps[number]]
        return _fit(members[number], members[number].own(shards), mods, consoles[number])

    chains = [fit(number) for number in range(len(members))]
    if source.settings.keep_common:
        for number, keys in enumerate(uncommon_keys([chain.output for chain in chains])):
            if keys:
                steps[number].append((None, ChosenMod("--keep_common", DropFeatures(keys), {})))
                chains[number] = fit(number)
    output = merged_schema([chain.output for chain in chains], [member.label for member in members])
    changes: dict[str, list[str]] = {}
    for member, chain in zip(members, chains, strict=True):
        changes.setdefault(describe_schema_changes(member.source, chain), []).append(member.label)
    for text, labels in changes.items():
        console.say(text if len(changes) == 1 else f"{listed(labels, 4)}: {text}")
    return MergedChain(chains, [[at for at, _ in found] for found in steps], source.starts(), output)


def _steps_of_members(
    source: MergedSource, splits: Sequence[str], chosen: Sequence[ChosenMod]
) -> list[list[_Step]]:
    """Each member's own mods, then its name, so that the shared mods can read that, and then those."""
    key, edges = source.settings.source_key, [0, *itertools.accumulate(source.settings.own_mods)]
    shared = [
        with_attributes(item, DropDuplicates, _ignored_keys=_full_keys(key), _with_image_edits=edges[-1] > 0)
        for item in fitted_to_splits(chosen[edges[-1] :], source, splits)
    ]
    steps: list[list[_Step]] = []
    for member, (start, stop) in zip(source.members, itertools.pairwise(edges), strict=True):
        own = fitted_to_splits(chosen[start:stop], member.source, splits, member.starts)
        naming = [(None, ChosenMod("--source_key", _StoreSourceName(key, member.label), {}))] if key else []
        steps.append([*enumerate(own, start), *naming, *enumerate(shared, edges[-1])])
    return steps


def _fit(member: Member, shards: Sequence[Shard], mods: Sequence[ChosenMod], console: Console) -> Chain:
    try:
        chain = fit_mods(member.source, shards, mods, console)
    except RldsModError as error:
        raise type(error)(f"In {member.label}: {error}") from error.__cause__
    if chain.is_sequential:
        raise RldsModError(
            "One of the mods must see each split in order, so it cannot run in a merge. "
            "Apply it with `rlds-mod modify` before or after."
        )
    return chain
