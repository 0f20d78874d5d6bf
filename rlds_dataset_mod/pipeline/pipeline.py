"""A source with its fitted mods. Every command reads episodes through one."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

from rlds_dataset_mod.console import Console
from rlds_dataset_mod.engine.gathering import StagedGatherer
from rlds_dataset_mod.engine.job import Gatherer
from rlds_dataset_mod.engine.options import Options
from rlds_dataset_mod.engine.plan import Task, make_tasks, plan_spans, whole_splits
from rlds_dataset_mod.engine.receipt import Receipt
from rlds_dataset_mod.episodes.episode import Episode
from rlds_dataset_mod.episodes.leaf import Json
from rlds_dataset_mod.episodes.schema import Schema
from rlds_dataset_mod.errors import RldsModError, listed
from rlds_dataset_mod.formats.merged import cut_between_members
from rlds_dataset_mod.formats.selection import Selection
from rlds_dataset_mod.formats.source import Source, Span, read_span
from rlds_dataset_mod.mods.chain import Chain
from rlds_dataset_mod.mods.loading.choice import ChosenMod
from rlds_dataset_mod.mods.loading.plugins import Plugin
from rlds_dataset_mod.mods.loading.shipping import Shippable
from rlds_dataset_mod.pipeline.decide import Decider, reasons_to_look_first
from rlds_dataset_mod.pipeline.recipe import ModRecipe

T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class Pipeline:
    source: Source
    selection: Selection
    chosen: Sequence[ChosenMod]
    plugins: Sequence[Plugin]
    recipe: ModRecipe
    identity: Json  # Equal for two pipelines that give the same episodes from the same source files.
    options: Options
    console: Console

    @property
    def chain(self) -> Chain:
        return self.recipe.chain

    @property
    def schema(self) -> Schema:
        """That of the episodes after the mods, with the meaning that the flags give."""
        return self.chain.output

    @property
    def first_pass_for(self) -> list[str]:
        """The mods and flags that still wait for `decided`."""
        return [] if self.recipe.decision else reasons_to_look_first(self.chain, self.options)

    def decided(self, gatherer: Gatherer | None = None) -> Pipeline:
        """The pipeline after its first pass, if it needs one. Without `gatherer`, nothing is written."""
        if not self.first_pass_for:
            return self
        gatherer = gatherer or StagedGatherer(self.options, self.console)
        decider = Decider(
            self.recipe, self.tasks(), self.selection.shards, self._pack, gatherer, self.options, self.console
        )
        return dataclasses.replace(self, recipe=decider.decided())

    def spans(self, is_quick: bool = False) -> list[Span]:
        if self.chain.is_sequential:
            return whole_splits(self.selection.extents)
        return cut_between_members(self.source, plan_spans(self.selection.extents, is_quick=is_quick))

    def tasks(self, is_quick: bool = False) -> list[Task]:
        return make_tasks(self.spans(is_quick), self.selection.shards)

    def packed(self) -> Shippable[ModRecipe]:
        """The recipe in a form that can be sent to workers."""
        return self._pack(self.recipe)

    def episodes(self, span: Span) -> Iterator[Episode]:
        """What the mods make of these episodes of the source, in this process."""
        shards = self.selection.shards[span.split]
        if self.chain.is_sequential:
            (task,) = make_tasks([span], {span.split: shards})
            yield from (made for _, made in self.recipe.convert(task, Receipt.for_task(task), lambda e: e))
            return
        for stored in read_span(shards, span):
            with stored.located():
                episodes = self.recipe.apply(stored)
            yield from episodes

    def require_steps(self) -> None:
        if not self.schema.is_rlds:
            raise RldsModError(
                f"{self.source.folder} has no `steps`. Its keys are: {listed(self.schema.leaves)}."
            )

    def _pack(self, content: T) -> Shippable[T]:
        return Shippable(content, [item.mod for item in self.chosen], self.plugins)
