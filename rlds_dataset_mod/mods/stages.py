"""One mod fitted to a schema: on the fast path, or on the slow path through TensorFlow."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from rlds_dataset_mod.console import Console, warn
from rlds_dataset_mod.episodes.episode import Episode
from rlds_dataset_mod.episodes.schema import Schema
from rlds_dataset_mod.errors import RldsModError, listed
from rlds_dataset_mod.mods.bases import EpisodeFilter, StepFilter
from rlds_dataset_mod.mods.context import holding, running_mod
from rlds_dataset_mod.mods.contract import DROPPED_EPISODES, NumpyMod, Tally, overrides
from rlds_dataset_mod.mods.loading.choice import ChosenMod
from rlds_dataset_mod.mods.loading.ownership import is_ours
from rlds_dataset_mod.mods.loading.state import attribute_sizes, state_restored
from rlds_dataset_mod.mods.meaning import meaning_after
from rlds_dataset_mod.mods.tensorflow.features import schema_after
from rlds_dataset_mod.mods.tensorflow.plan import DatasetModPlan

if TYPE_CHECKING:
    from rlds_dataset_mod.mods.tensorflow.runner import EpisodeRunner, ReadSplit


@dataclass
class FastStage:
    chosen: ChosenMod
    mod: NumpyMod  # A copy of the chosen mod, fitted to the schema.
    output: Schema

    is_fast = True
    sees_whole_split = False
    # Set in a chain that gives every mod each split in order, where a mod's memory does no harm.
    may_keep_state = False

    @property
    def name(self) -> str:
        return self.chosen.name

    @property
    def is_filter(self) -> bool:
        return isinstance(self.mod, EpisodeFilter | StepFilter)

    @cached_property
    def _is_users_filter(self) -> bool:
        return self.is_filter and not is_ours(type(self.mod))

    @property
    def sequential_because(self) -> str:
        return "it sets SEQUENTIAL" if self.mod.SEQUENTIAL else ""

    def run(self, episode: Episode, tally: Tally) -> list[Episode]:
        if not self._is_users_filter:
            return [episode] if self.mod._run(episode, tally) else []
        with _watched(self, self.mod._ready()):
            return [episode] if self.mod._run(episode, tally) else []

    def report(self, tally: Tally) -> list[str]:
        return list(self.mod._report(tally))

    def warnings(self, tally: Tally) -> list[str]:
        return list(self.mod._final_warnings(tally))


@dataclass
class SlowStage:
    chosen: ChosenMod
    input: Schema
    output: Schema
    plan: DatasetModPlan

    is_fast = is_filter = may_keep_state = False
    has_dropped = False  # Only then is it known to be a filter.

    @property
    def name(self) -> str:
        return self.chosen.name

    @property
    def mod(self) -> Any:
        return self.chosen.mod

    @property
    def sequential_because(self) -> str:
        return self.plan.whole_split_because

    @property
    def sees_whole_split(self) -> bool:
        return bool(self.plan.whole_split_because)

    @cached_property
    def _runner(self) -> EpisodeRunner:
        from rlds_dataset_mod.mods.tensorflow.runner import EpisodeRunner

        return EpisodeRunner(self.mod, self.input, self.output, self.plan)

    def forget_trace(self) -> None:
        vars(self).pop("_runner", None)

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_runner"}

    def run(self, episode: Episode, tally: Tally) -> list[Episode]:
        """A mod that wants the whole split gets a split of one episode, which serves only for a preview."""
        if self.sees_whole_split:
            results = list(self.run_on_split(lambda feed: [feed(episode)], episode.split, 1))
        else:
            runner = self._runner
            with _watched(self, self.mod if self.has_dropped else None):
                results = runner.run(episode)
            self.has_dropped = self.has_dropped or not results
        tally[DROPPED_EPISODES] += not results
        return results

    def run_on_split(self, read_split: ReadSplit, split: str, count: int | None) -> Iterator[Episode]:
        from rlds_dataset_mod.mods.tensorflow.runner import SplitRunner

        return SplitRunner(self.name, self.mod, self.input, self.output, self.plan).run(
            read_split, split, count
        )

    def report(self, tally: Tally) -> list[str]:
        return []

    def warnings(self, tally: Tally) -> list[str]:
        return []

    def describe_decoding(self) -> list[str]:
        reasons = self.plan.decoded_because
        lines = [
            f"{self.name} decodes {listed(key for key in reasons if reasons[key] == reason)}: {reason}."
            for reason in dict.fromkeys(reasons.values())
        ]
        if self.plan.passed_inputs:
            lines.append(f"{self.name} does not decode {listed(sorted(self.plan.passed_inputs))}.")
        return lines


Stage = FastStage | SlowStage


@contextmanager
def _watched(stage: Stage, mod: object) -> Iterator[None]:
    """Warns if `mod`, a filter, changes its attributes during the block and has not said that it does."""
    if (
        mod is None
        or stage.may_keep_state
        or is_ours(type(mod))
        or getattr(mod, "SEQUENTIAL", None) is not None
    ):
        yield
        return
    before = attribute_sizes(mod)
    yield
    if changed := [name for name, size in attribute_sizes(mod).items() if before.get(name, ()) != size]:
        warn(
            f"{stage.name} changes its attribute {changed[0]} while it runs. Each worker has its own, so "
            "what it keeps may differ from run to run. Set SEQUENTIAL = True on its class to give it each "
            "split in order, or SEQUENTIAL = False if that attribute is only a cache."
        )


def make_stage(chosen: ChosenMod, schema: Schema, console: Console, rate_is_given: bool) -> Stage:
    if not chosen.is_fast and (opaque := [leaf for leaf in schema.leaves.values() if leaf.kind == "opaque"]):
        raise RldsModError(
            f"{opaque[0].key} is a {opaque[0].describe()}, which cannot pass through mod_dataset; "
            "put drop_features before this mod, or write it on a NumPy base."
        )

    def warn_of_mod(text: str) -> None:
        console.warn(f"{chosen.name}: {text}")

    if overrides(chosen.mod, "mod_features"):
        with holding(running_mod, chosen.mod):
            output = schema_after(chosen.mod.mod_features, schema)
        output = meaning_after(chosen.mod, False, schema, output, warn_of_mod, rate_is_given)
    else:
        prepared = chosen.mod._prepared(schema)
        prepared._label = chosen.name
        for warning in prepared._warnings:
            warn_of_mod(warning)
        for note in prepared._notes:
            console.say(f"{chosen.name}: {note}")
        output = prepared._output = meaning_after(
            prepared, chosen.is_fast, schema, prepared._output, warn_of_mod, rate_is_given
        )
        if chosen.is_fast:
            return FastStage(chosen, prepared, output)
    from rlds_dataset_mod.mods.tensorflow.analysis import analyse

    with state_restored([chosen.mod]):
        return SlowStage(
            chosen, schema, output, analyse(chosen.mod, schema, output, chosen.follows_first_release)
        )
