"""From the first pass to a recipe that knows which episodes to keep, where they go, and in what order."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np
import xxhash

from rlds_dataset_mod.console import Console, counted
from rlds_dataset_mod.engine.job import Gatherer
from rlds_dataset_mod.engine.options import Options
from rlds_dataset_mod.engine.plan import Task
from rlds_dataset_mod.errors import RldsModError, listed
from rlds_dataset_mod.formats.source import Shard
from rlds_dataset_mod.mods.blame import blame
from rlds_dataset_mod.mods.chain import Chain
from rlds_dataset_mod.mods.first_pass import KEEP, Facts, FirstPassFilter, LooksFirst, PassState
from rlds_dataset_mod.mods.loading.shipping import Shippable
from rlds_dataset_mod.mods.stages import Stage
from rlds_dataset_mod.pipeline.first_pass import FirstPass, Seen, joined_values, look_at_task
from rlds_dataset_mod.pipeline.holdout import TRAIN, VALIDATION, Holdout, held_out_groups, stably_held_out
from rlds_dataset_mod.pipeline.recipe import ModRecipe
from rlds_dataset_mod.pipeline.shuffle import ShuffledSplit


def looks_first(stage: Stage) -> bool:
    return stage.is_fast and isinstance(stage.mod, LooksFirst)


def _mod_of(stage: Stage) -> LooksFirst:
    assert isinstance(stage.mod, LooksFirst)
    return stage.mod


def _state_of(stage: Stage) -> PassState:
    state = _mod_of(stage)._pass
    assert state is not None
    return state


def reasons_to_look_first(chain: Chain, options: Options) -> list[str]:
    names = [stage.name for stage in chain.stages if looks_first(stage)]
    # A dry run writes no order.
    flags = {"--val_by": options.val_by, "--shuffle": options.shuffle and not options.dry_run}
    return list(dict.fromkeys([*names, *(flag for flag, is_set in flags.items() if is_set)]))


@dataclasses.dataclass
class Decider:
    recipe: ModRecipe
    tasks: Sequence[Task]
    shards: Mapping[str, Sequence[Shard]]
    pack: Callable[[FirstPass], Shippable[FirstPass]]
    gatherer: Gatherer
    options: Options
    console: Console
    _outcome: xxhash.xxh3_128 = dataclasses.field(default_factory=xxhash.xxh3_128)

    def decided(self) -> ModRecipe:
        options, recipe, passes = self.options, self.recipe, self._passes()
        self.console.say(
            f"Looking at every episode first, for {listed(reasons_to_look_first(recipe.chain, options))}."
        )
        for stage in filter(looks_first, recipe.chain.stages):
            state = _state_of(stage)
            state.is_decided = state.is_looking = state.lets_by = False
        damaged: set[tuple[str, int]] = set()
        for number, stages in enumerate(passes):
            seen = self._look(number, stages, options.val_by if stages is passes[-1] else None)
            # Each filter has let all episodes by, and its verdicts are applied to the later facts here.
            kept = {split: found.rows["index"] for split, found in seen.items()}
            for position, stage in enumerate(stages):
                facts = {split: _among(found.facts[position], kept[split]) for split, found in seen.items()}
                self._decide(stage, facts, seen, kept)
            for split, found in seen.items():
                damaged.update(
                    (split, index) for index in found.rows["index"][found.rows["is_damaged"]].tolist()
                )
        recipe = dataclasses.replace(recipe, known_damage=frozenset(damaged))
        if options.val_by:
            marked = self._hold_out(_among(seen[TRAIN].facts[-1], kept[TRAIN]), seen[TRAIN])
            self._outcome.update(marked.tobytes())
            recipe = dataclasses.replace(recipe, holdout=Holdout(marked=marked))
        if options.shuffle and not options.dry_run:
            shuffled = {
                split: ShuffledSplit.of(split, self.shards[split], rows["index"], rows, options.seed)
                for split, (rows, _) in seen.items()
            }
            for order in shuffled.values():
                self._outcome.update(order.checksums.tobytes())  # Any task may have read any episode.
            recipe = dataclasses.replace(recipe, shuffled=shuffled)
        return dataclasses.replace(recipe, decision=self._outcome.hexdigest())

    def _passes(self) -> list[list[Stage]]:
        """Filters share a pass. What follows an edit, or a mod that remembers episodes, needs its own."""
        chain = self.recipe.chain
        passes: list[list[Stage]] = [[]]
        for stage in filter(looks_first, chain.stages):
            passes[-1].append(stage)
            if chain.is_sequential or not isinstance(stage.mod, FirstPassFilter):
                passes.append([])
        return passes if passes[-1] or self.options.val_by or len(passes) == 1 else passes[:-1]

    def _look(self, number: int, stages: Sequence[Stage], group_key: str | None) -> dict[str, Seen]:
        for stage in stages:
            _state_of(stage).is_looking = True
            _state_of(stage).lets_by = stage is not stages[-1] or bool(group_key)
        first_pass = FirstPass(self.recipe, [(stage.name, _state_of(stage)) for stage in stages], group_key)
        work = partial(look_at_task, self.pack(first_pass))
        name = f"pass{number}-{self._outcome.hexdigest()[:16]}"
        by_split: dict[str, list[Seen]] = {}
        with self.recipe.chain.state_restored():  # With one worker, the same mods go on to write.
            for task, data in zip(self.tasks, self.gatherer.gather(name, work, self.tasks), strict=True):
                by_split.setdefault(task.span.split, []).append(Seen.from_bytes(data))
        return {split: _joined(parts, first_pass.names) for split, parts in by_split.items()}

    def _decide(
        self, stage: Stage, facts: dict[str, Facts], seen: Mapping[str, Seen], kept: dict[str, np.ndarray]
    ) -> None:
        mod, state = _mod_of(stage), _state_of(stage)
        # A split that no episode reached gets facts of the others' shape.
        like = joined_values((found.values[:1] for found in facts.values()), stage.name)
        facts = {
            split: found if len(found.values) else Facts(found.indexes, like[:0])
            for split, found in facts.items()
        }
        mod._warnings = []
        with blame(f"mod {stage.name}"):
            if isinstance(mod, FirstPassFilter):
                state.decision = self._verdicts(mod.decide(facts), facts, seen, kept)
            else:
                for found in facts.values():
                    self._outcome.update(found.indexes.tobytes() + found.values.tobytes())
                state.decision = mod.decide(facts) if len(like) else None
        state.is_decided = True
        for warning in mod._warnings:
            self.console.warn(f"{stage.name}: {warning}")

    def _verdicts(
        self, given: object, facts: Mapping[str, Facts], seen: Mapping[str, Seen], kept: dict[str, np.ndarray]
    ) -> dict[str, np.ndarray]:
        """For each split, an array that an episode's index looks up."""
        if not isinstance(given, Mapping) or given.keys() != facts.keys():
            raise RldsModError(f"decide() must return a dict with the splits {listed(facts)}.")
        verdicts = {}
        for split, answers in given.items():
            rows, indexes = seen[split].rows, facts[split].indexes
            # Bytes serve a built-in mod that stores its reason for dropping.
            if np.shape(answers) != indexes.shape or (
                len(indexes) and np.asarray(answers).dtype not in (bool, np.uint8)
            ):
                raise RldsModError(f"decide() must return {len(indexes):,} bools for {split}.")
            verdicts[split] = np.zeros(rows["index"][-1] + 1, np.uint8)
            # A damaged episode goes on to its damage, so that it is listed as skipped and not as dropped.
            verdicts[split][rows["index"][rows["is_damaged"]]] = KEEP
            verdicts[split][indexes] = answers
            kept[split] = np.setdiff1d(kept[split], indexes[verdicts[split][indexes] != KEEP])
            self._outcome.update(verdicts[split].tobytes())
        return verdicts

    def _hold_out(self, facts: Facts, train: Seen) -> np.ndarray:
        key, fraction, seed = self.options.val_by, self.options.val_fraction, self.options.seed
        assert fraction is not None
        values, groups, sizes = np.unique(facts.values, return_inverse=True, return_counts=True)
        if len(sizes) < 2:
            raise RldsModError(
                f"--val_by={key} needs at least 2 groups, but the {counted(len(groups), 'episode')} "
                f"kept in {TRAIN} have {counted(len(sizes), 'value')} of it."
            )
        stable = self.options.stable_val
        is_held_out = (
            stably_held_out(values, fraction, seed) if stable else held_out_groups(sizes, fraction, seed)
        )
        marked = np.zeros(train.rows["index"][-1] + 1, bool)
        marked[facts.indexes] = is_held_out[groups]
        self.console.say(
            f"{VALIDATION} takes {is_held_out.sum():,} of the {len(sizes):,} values of {key}, with "
            f"{marked.sum():,} of {counted(len(groups), 'episode')} ({marked.sum() / len(groups):.1%})."
        )
        return marked


def _joined(parts: Sequence[Seen], names: Sequence[str]) -> Seen:
    facts = [
        Facts(np.concatenate([f.indexes for f in of_mod]), joined_values((f.values for f in of_mod), name))
        for name, of_mod in zip(names, zip(*(part.facts for part in parts), strict=True), strict=True)
    ]
    return Seen(np.concatenate([part.rows for part in parts]), facts)


def _among(facts: Facts, indexes: np.ndarray) -> Facts:
    is_among = np.isin(facts.indexes, indexes)
    return Facts(facts.indexes[is_among], facts.values[is_among])
