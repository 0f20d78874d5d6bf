"""Mods fitted to a schema and run in order, each on the fast path where it can be."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from rlds_dataset_mod.console import Console, counted
from rlds_dataset_mod.episodes.column import FeatureMismatch
from rlds_dataset_mod.episodes.episode import Episode
from rlds_dataset_mod.episodes.leaf import Leaf
from rlds_dataset_mod.episodes.schema import Schema
from rlds_dataset_mod.errors import RldsModError, listed, require_extra
from rlds_dataset_mod.formats.tfds.features_json import features_from_schema, schema_from_features
from rlds_dataset_mod.mods.bases import EpisodeFilter, StepFilter
from rlds_dataset_mod.mods.blame import blame
from rlds_dataset_mod.mods.context import running_mod
from rlds_dataset_mod.mods.contract import (
    DROPPED_EPISODES,
    DROPPED_STEPS,
    NumpyMod,
    Tally,
    overrides,
)
from rlds_dataset_mod.mods.loading.choice import ChosenMod

if TYPE_CHECKING:
    from rlds_dataset_mod.mods.tensorflow.runner import TensorFlowRunner


@dataclass
class _FastStage:
    name: str
    mod: NumpyMod

    @property
    def output(self) -> Schema:
        return self.mod._output

    def run(self, episode: Episode, tally: Tally) -> list[Episode]:
        return [episode] if self.mod._run(episode, tally) else []

    def report(self, tally: Tally) -> list[str]:
        return self.mod._report(tally)

    def warnings(self, tally: Tally) -> list[str]:
        return self.mod._final_warnings(tally)


@dataclass
class _SlowStage:
    name: str
    mod: Any
    input: Schema
    output: Schema

    @cached_property
    def _runner(self) -> TensorFlowRunner:
        from rlds_dataset_mod.mods.tensorflow.runner import TensorFlowRunner

        return TensorFlowRunner(self.mod, self.input, self.output)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_runner"}

    def run(self, episode: Episode, tally: Tally) -> list[Episode]:
        results = self._runner.run(episode)
        tally[DROPPED_EPISODES] += not results
        return results

    def report(self, tally: Tally) -> list[str]:
        return []

    def warnings(self, tally: Tally) -> list[str]:
        return []


class Chain:
    def __init__(self, mods: Sequence[ChosenMod], schema: Schema, console: Console) -> None:
        self.input = self.output = schema
        self.stages: list[_FastStage | _SlowStage] = []
        for chosen in mods:
            if not chosen.is_fast:
                require_extra("tensorflow", "tf", f"mod {chosen.name}")
            with blame(f"mod {chosen.name}"):
                self.stages.append(_stage(chosen, self.output, console))
            self.output = self.stages[-1].output
        # Whether each split must pass through in order, in one process.
        self.is_sequential = False

    def announce(self, console: Console) -> None:
        if slow := [stage.name for stage in self.stages if isinstance(stage, _SlowStage)]:
            console.say(
                f"Taking the slow path (TensorFlow) for {listed(slow)}, "
                "which has its own mod_features or mod_dataset."
            )
        else:
            console.say("Taking the fast path.")

    def new_tallies(self) -> list[Tally]:
        return [Tally() for _ in self.stages]

    def run(self, episode: Episode, tallies: list[Tally], start: int = 0) -> Iterator[Episode]:
        """What becomes of `episode`. Edits to single values are still pending in the results."""
        if start == len(self.stages):
            yield episode
            return
        stage = self.stages[start]
        with blame(f"mod {stage.name}"):
            results = stage.run(episode, tallies[start])
        for result in results:
            yield from self.run(result, tallies, start + 1)

    def report(self, tallies: list[Tally]) -> tuple[list[str], list[str]]:
        """What to say at the end of a run, and what to warn of."""
        lines: list[str] = []
        warnings: list[str] = []
        for stage, tally in zip(self.stages, tallies, strict=True):
            counts = {"episode": tally[DROPPED_EPISODES], "step": tally[DROPPED_STEPS]}
            if dropped := [counted(count, noun) for noun, count in counts.items() if count]:
                lines.append(f"{stage.name} dropped {' and '.join(dropped)}")
            elif isinstance(stage.mod, EpisodeFilter | StepFilter):
                lines.append(f"{stage.name} dropped nothing")
            lines += (f"{stage.name}: {line}" for line in stage.report(tally))
            warnings += (f"{stage.name}: {line}" for line in stage.warnings(tally))
        return lines, warnings


def depends_on_image_sizes(mods: Sequence[ChosenMod]) -> bool:
    return any(not chosen.is_fast or chosen.mod._depends_on_image_sizes for chosen in mods)


def _stage(chosen: ChosenMod, schema: Schema, console: Console) -> _FastStage | _SlowStage:
    if not chosen.is_fast and (opaque := [leaf for leaf in schema.leaves.values() if leaf.kind == "opaque"]):
        raise RldsModError(
            f"{opaque[0].key} is a {opaque[0].describe()}, which cannot pass through mod_dataset; "
            "put drop_features before this mod, or write it on a NumPy base."
        )
    if overrides(chosen.mod, "mod_features"):
        return _SlowStage(chosen.name, chosen.mod, schema, _output_of_mod_features(chosen.mod, schema))
    prepared = chosen.mod._prepared(schema)
    prepared._label = chosen.name
    for warning in prepared._warnings:
        console.warn(f"{chosen.name}: {warning}")
    for note in prepared._notes:
        console.say(f"{chosen.name}: {note}")
    if chosen.is_fast:
        return _FastStage(chosen.name, prepared)
    return _SlowStage(chosen.name, chosen.mod, schema, prepared._output)


def _output_of_mod_features(mod: Any, schema: Schema) -> Schema:
    token = running_mod.set(mod)
    try:
        features = mod.mod_features(features_from_schema(schema))
    finally:
        running_mod.reset(token)
    if not isinstance(features, dict) and not hasattr(features, "save_config"):
        raise FeatureMismatch(f"mod_features must return a FeaturesDict, not {type(features).__name__}")
    output = schema_from_features(features)
    return output.replace(
        *(_carried_over(schema.leaves.get(key), leaf) for key, leaf in output.leaves.items())
    )


def _carried_over(old: Leaf | None, new: Leaf) -> Leaf:
    """`new`, with what features.json has no place for."""
    if old is None or (old.kind, old.encoding) != (new.kind, new.encoding):
        return new.replace(format_chosen=bool(new.encoding))
    return new.replace(
        format_chosen=old.format_chosen, quality=old.quality, channels_flipped=old.channels_flipped
    )
