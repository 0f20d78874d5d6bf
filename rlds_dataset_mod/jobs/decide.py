"""From the first pass to a recipe that knows which episodes to keep, where they go, and in what order."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import xxhash

from rlds_dataset_mod.console import Console, counted
from rlds_dataset_mod.engine.job import Encode, Job, Scanner
from rlds_dataset_mod.engine.options import Options
from rlds_dataset_mod.engine.plan import Task
from rlds_dataset_mod.engine.receipt import Receipt
from rlds_dataset_mod.errors import RldsModError, listed
from rlds_dataset_mod.formats.source import Shard
from rlds_dataset_mod.jobs.first_pass import FirstPass, gather_rows
from rlds_dataset_mod.jobs.holdout import TRAIN, VALIDATION, Holdout, held_out_groups
from rlds_dataset_mod.jobs.mod_recipe import ModRecipe
from rlds_dataset_mod.jobs.shuffle import ShuffledSplit
from rlds_dataset_mod.mods.chain import Chain
from rlds_dataset_mod.mods.deciding import DecidingFilter, Facts, Verdict
from rlds_dataset_mod.mods.loading.choice import ChosenMod
from rlds_dataset_mod.mods.loading.plugins import Plugin
from rlds_dataset_mod.mods.loading.shipping import Shippable


def reasons_to_look_first(chosen: Sequence[ChosenMod], options: Options) -> list[str]:
    names = [item.name for item in chosen if isinstance(item.mod, DecidingFilter)]
    # A dry run writes no order.
    flags = {"--val_by": options.val_by, "--shuffle": options.shuffle and not options.dry_run}
    return list(dict.fromkeys([*names, *(flag for flag, is_set in flags.items() if is_set)]))


@dataclass(frozen=True)
class DecidedRecipe:
    recipe: ModRecipe
    shuffled: Mapping[str, ShuffledSplit]
    decision: str

    def chain_for(self, shard: Shard) -> Chain:
        return self.recipe.chain_for(shard)

    def convert(self, task: Task, receipt: Receipt, encode: Encode) -> Iterator[tuple[str, Any]]:
        receipt.decision = self.decision
        shuffled = self.shuffled.get(task.span.split)
        yield from self.recipe.convert(shuffled.task_for(task) if shuffled else task, receipt, encode)
        if shuffled:
            receipt.source_content = shuffled.source_content(task)


@dataclass
class _ScannedSplit:
    indexes: np.ndarray
    rows: np.ndarray
    is_kept: np.ndarray  # By the decisions so far.

    def reaching(self, position: int) -> np.ndarray:
        return self.is_kept & self.rows["has_fact"][:, position]

    def by_index(self, values: np.ndarray) -> np.ndarray:
        """`values`, which has one for each row, as an array that an episode's index looks up."""
        spread = np.zeros(self.indexes[-1] + 1, values.dtype)
        spread[self.indexes] = values
        return spread


@dataclass(frozen=True)
class Decider:
    """The `decide` of a job."""

    job: Job
    recipe: ModRecipe
    chosen: Sequence[ChosenMod]  # The deciding filters among them have their own Decision.
    plugins: Sequence[Plugin]
    options: Options
    console: Console

    def __call__(self, scanner: Scanner) -> Job:
        options, filters = self.options, [c for c in self.chosen if isinstance(c.mod, DecidingFilter)]
        self.console.say(
            f"Looking at every episode first, for {listed(reasons_to_look_first(filters, options))}."
        )
        splits = self._scan(scanner, filters)
        outcome: list[np.ndarray] = []
        for position, item in enumerate(filters):
            item.mod._decision.verdicts = self._judge(item, position, splits)
            outcome += item.mod._decision.verdicts.values()
        damaged = frozenset(
            (name, index)
            for name, split in splits.items()
            for index in split.indexes[split.rows["is_damaged"]].tolist()
        )
        recipe, shuffled = dataclasses.replace(self.recipe, known_damage=damaged), {}
        if options.val_by:
            outcome.append(self._hold_out(len(filters), splits[TRAIN]))
            recipe = dataclasses.replace(recipe, holdout=Holdout(marked=outcome[-1]))
        if options.shuffle and not options.dry_run:
            for name, split in splits.items():
                shards = self.job.shards[name]
                shuffled[name] = ShuffledSplit.of(name, shards, split.indexes, split.rows, options.seed)
                outcome.append(shuffled[name].checksums)  # Any task may have read any episode.
        decision = xxhash.xxh3_128_hexdigest(b"".join(array.tobytes() for array in outcome))
        decided = self._shippable(DecidedRecipe(recipe, shuffled, decision))
        return dataclasses.replace(self.job, recipe=decided, decision=decision)

    def _shippable(self, content: Any) -> Shippable[Any]:
        return Shippable(content, [item.mod for item in self.chosen], self.plugins)

    def _scan(self, scanner: Scanner, filters: Sequence[ChosenMod]) -> dict[str, _ScannedSplit]:
        # One pass serves every filter: each lets all episodes by, and its verdicts are applied afterwards.
        for item in filters:
            item.mod._decision.verdicts = None
            item.mod._decision.ends_first_pass = item is filters[-1] and not self.options.val_by
        first_pass = FirstPass(self.recipe, [item.mod._decision for item in filters], self.options.val_by)
        tasks = self.job.tasks()
        found: dict[str, bytearray] = {task.span.split: bytearray() for task in tasks}
        work = partial(gather_rows, self._shippable(first_pass))
        with self.recipe.chain.state_restored():  # With one worker, the same mods go on to write.
            for task, rows in zip(tasks, scanner.gather("facts", work, tasks), strict=True):
                found[task.span.split] += rows
        splits = {}
        for name, data in found.items():
            indexes = np.concatenate([np.arange(s.start, s.stop) for s in self.job.spans if s.split == name])
            splits[name] = _ScannedSplit(
                indexes, np.frombuffer(data, first_pass.row_type), np.ones(len(indexes), bool)
            )
        return splits

    def _judge(
        self, item: ChosenMod, position: int, splits: Mapping[str, _ScannedSplit]
    ) -> dict[str, np.ndarray]:
        reaching = {name: split.reaching(position) for name, split in splits.items()}
        verdicts, warnings = item.mod._decide(
            {
                name: Facts(split.indexes[reaching[name]], split.rows["fact"][reaching[name], position])
                for name, split in splits.items()
            }
        )
        for warning in warnings:
            self.console.warn(f"{item.name}: {warning}")
        for name, split in splits.items():
            split.is_kept[reaching[name]] = verdicts[name] == Verdict.KEEP
            # A damaged episode goes on to its damage, so that it is listed as skipped and not as dropped.
            of_rows = np.where(split.rows["is_damaged"], Verdict.KEEP, Verdict.DROP).astype(np.uint8)
            of_rows[reaching[name]] = verdicts[name]
            verdicts[name] = split.by_index(of_rows)
        return verdicts

    def _hold_out(self, position: int, train: _ScannedSplit) -> np.ndarray:
        key, fraction, reaching = self.options.val_by, self.options.val_fraction, train.reaching(position)
        assert fraction is not None
        _, groups, sizes = np.unique(
            train.rows["fact"][reaching, position], return_inverse=True, return_counts=True
        )
        if len(sizes) < 2:
            raise RldsModError(
                f"--val_by={key} needs at least 2 groups, but the {counted(len(groups), 'episode')} "
                f"kept in {TRAIN} have {counted(len(sizes), 'value')} of it."
            )
        is_held_out = held_out_groups(sizes, fraction, self.options.seed)
        marked = np.zeros(len(reaching), bool)
        marked[reaching] = is_held_out[groups]
        self.console.say(
            f"{VALIDATION} takes {is_held_out.sum():,} of the {len(sizes):,} values of {key}, with "
            f"{marked.sum():,} of {counted(len(groups), 'episode')} ({marked.sum() / len(groups):.1%})."
        )
        return train.by_index(marked)
