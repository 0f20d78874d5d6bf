"""The mods of a merge: one chain for each source, which together act as one."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from rlds_dataset_mod.episodes.episode import Episode
from rlds_dataset_mod.episodes.schema import Schema
from rlds_dataset_mod.formats.merged import MemberStarts
from rlds_dataset_mod.mods.chain import Chain
from rlds_dataset_mod.mods.contract import Tally


class MergedChain(Chain):
    """Passes each episode to its own source's chain. `stages` has one stage for each of the job's mods.

    `positions` gives each chain's stages their place among those; a stage that a flag added has none.
    """

    def __init__(
        self,
        chains: list[Chain],
        positions: Sequence[Sequence[int | None]],
        starts: MemberStarts,
        output: Schema,
    ) -> None:
        self.input, self.output = chains[0].input, output
        self._chains, self._positions, self._starts = chains, positions, starts
        stages = {
            position: stage
            for chain, in_chain in zip(chains, positions, strict=True)
            for position, stage in zip(in_chain, chain.stages, strict=True)
            if position is not None
        }
        self.stages = [stages[position] for position in sorted(stages)]
        self.is_sequential = any(chain.is_sequential for chain in chains)

    @contextmanager
    def state_restored(self) -> Iterator[None]:
        with ExitStack() as stack:
            for chain in self._chains:
                stack.enter_context(chain.state_restored())
            yield

    def for_episode(self, split: str, index: int) -> Chain:
        return self._chains[self._starts.member_at(split, index)]

    def source_keys(self) -> dict[str, str]:
        return self._chains[0].source_keys()

    def run(
        self, episode: Episode, tallies: list[Tally], start: int = 0, stop: int | None = None
    ) -> Iterator[Episode]:
        # It is run in parts only around a mod that gets the whole split, and all sources share those.
        member = 0 if start else self._starts.member_at(episode.split, episode.index)
        chain, positions = self._chains[member], self._positions[member]
        return chain.run(
            episode,
            [Tally() if position is None else tallies[position] for position in positions],
            positions.index(start - 1) + 1 if start else 0,
            None if stop in (None, len(self.stages)) else positions.index(stop),
        )
