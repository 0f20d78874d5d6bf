"""Mods fitted to a schema and run in order, each on the fast path where it can be."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from rlds_dataset_mod.console import Console, counted
from rlds_dataset_mod.episodes.episode import Episode
from rlds_dataset_mod.episodes.schema import Schema
from rlds_dataset_mod.errors import listed, require_extra
from rlds_dataset_mod.mods.blame import blame
from rlds_dataset_mod.mods.contract import DROPPED_EPISODES, DROPPED_STEPS, Tally
from rlds_dataset_mod.mods.loading.choice import ChosenMod
from rlds_dataset_mod.mods.loading.ownership import is_ours
from rlds_dataset_mod.mods.loading.state import state_restored
from rlds_dataset_mod.mods.loading.table import replaces_built_in
from rlds_dataset_mod.mods.ordering import filters_first
from rlds_dataset_mod.mods.stages import SlowStage, Stage, make_stage


class Chain:
    def __init__(
        self, mods: Sequence[ChosenMod], schema: Schema, console: Console, rate_is_given: bool = False
    ) -> None:
        """With `rate_is_given`, a flag states the output's rate, so no mod can leave it unknown."""
        self.input = self.output = schema
        stages: list[Stage] = []
        for chosen in mods:
            if not chosen.is_fast:
                require_extra("tensorflow", "tf", f"mod {chosen.name}")
            with blame(f"mod {chosen.name}"):
                stages.append(make_stage(chosen, self.output, console, rate_is_given))
            self.output = stages[-1].output
        self._set_stages(stages)

    def extend(self, later: Chain) -> None:
        """Adds the very stages of `later`, which several chains may then share."""
        self.output = later.output
        self._set_stages([*self.stages, *later.stages])

    def _set_stages(self, stages: list[Stage]) -> None:
        self.stages = stages
        # Whether each split must pass through in order, in one process.
        self.is_sequential = any(stage.sequential_because for stage in self.stages)
        for stage in self.stages:
            stage.may_keep_state = self.is_sequential
        # Each stage with its position, in the order of running. A sequential chain is also run in parts.
        self._order = list(enumerate(self.stages)) if self.is_sequential else filters_first(self.stages)

    def for_episode(self, split: str, index: int) -> Chain:
        """In a merge, each source has a chain of its own."""
        return self

    def source_keys(self) -> dict[str, str]:
        """For each output key that the input has, its key there. Follows renames."""
        keys = {key: key for key in self.input.leaves}
        for stage in self.stages:
            renamed = {old.key: new.key for old, new in getattr(stage.mod, "renamed_leaves", ())}
            moved = ((renamed.get(key, key), first) for key, first in keys.items())
            keys = {key: first for key, first in moved if key in stage.output.leaves}
        return keys

    def announce(self, console: Console) -> None:
        slow = [stage for stage in self.stages if isinstance(stage, SlowStage)]
        if slow:
            path = (
                f"Taking the slow path (TensorFlow) for {listed(stage.name for stage in slow)}, "
                "which has its own mod_features or mod_dataset."
            )
            console.say("\n  ".join([path, *(line for stage in slow for line in stage.describe_decoding())]))
        elif self.stages:
            console.say("Taking the fast path.")
        for stage in self.stages:
            if stage.sequential_because:
                console.say(
                    f"{stage.name} gets each split as one stream, in order and in one process, because "
                    f"{stage.sequential_because}. A split that is interrupted starts again."
                )
            _warn_of_origin(stage.chosen, console)

    def new_tallies(self) -> list[Tally]:
        return [Tally() for _ in self.stages]

    def run(
        self, episode: Episode, tallies: list[Tally], start: int = 0, stop: int | None = None
    ) -> Iterator[Episode]:
        """What stages[start:stop] make of `episode`. Edits to single values are still pending."""
        if start == (len(self.stages) if stop is None else stop):
            yield episode
            return
        position, stage = self._order[start]
        with blame(f"mod {stage.name}"):
            results = stage.run(episode, tallies[position])
        for result in results:
            result.identify = episode.identify  # A mod_dataset makes new episodes.
            yield from self.run(result, tallies, start + 1, stop)

    @contextmanager
    def state_restored(self) -> Iterator[None]:
        """After the block, users' mods have forgotten the episodes that they saw in it."""
        try:
            with state_restored([stage.mod for stage in self.stages if not is_ours(type(stage.mod))]):
                yield
        finally:
            for stage in self.stages:
                if isinstance(stage, SlowStage):
                    stage.forget_trace()

    def report(self, tallies: list[Tally]) -> tuple[list[str], list[str]]:
        """What to say at the end of a run, and what to warn of."""
        lines: list[str] = []
        warnings: list[str] = []
        for stage, tally in zip(self.stages, tallies, strict=True):
            counts = {"episode": tally[DROPPED_EPISODES], "step": tally[DROPPED_STEPS]}
            dropped = [counted(count, noun) for noun, count in counts.items() if count]
            if dropped or stage.is_filter:
                lines.append(f"{stage.name} dropped {' and '.join(dropped) or 'nothing'}")
            lines += (f"{stage.name}: {line}" for line in stage.report(tally))
            warnings += (f"{stage.name}: {line}" for line in stage.warnings(tally))
        return lines, warnings


def depends_on_image_sizes(mods: Sequence[ChosenMod]) -> bool:
    return any(not chosen.is_fast or chosen.mod._depends_on_image_sizes for chosen in mods)


def _warn_of_origin(chosen: ChosenMod, console: Console) -> None:
    if replaces_built_in(chosen.name, chosen.mod):
        kind = type(chosen.mod)
        file = getattr(sys.modules.get(kind.__module__), "__file__", None) or "your code"
        console.warn(
            f"{chosen.name} is {kind.__name__} from {file}, in place of the built-in mod of that name."
        )
    code = None if chosen.follows_first_release else chosen.code
    if code and (warning := code.warning(chosen.name)):
        console.warn(f"{warning} Or define external_inputs() to return something that identifies it.")
