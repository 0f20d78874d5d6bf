"""Finds a pipeline's step index in the cache, or builds it with the engine's tasks."""

from __future__ import annotations

import dataclasses
import os
import re
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass

from rlds_dataset_mod.console import Console, counted
from rlds_dataset_mod.engine.execute import execute
from rlds_dataset_mod.engine.plan import Task, stamp_of
from rlds_dataset_mod.engine.receipt import Receipt
from rlds_dataset_mod.episodes.episode import Episode
from rlds_dataset_mod.episodes.leaf import Json
from rlds_dataset_mod.episodes.meaning import meaning_to_json
from rlds_dataset_mod.episodes.schema import Schema
from rlds_dataset_mod.episodes.store import ColumnStore
from rlds_dataset_mod.errors import listed
from rlds_dataset_mod.formats.source import Shard, StoredEpisode
from rlds_dataset_mod.mods.loading.fingerprint import ignoring_changes_by_the_run
from rlds_dataset_mod.mods.loading.shipping import Shippable
from rlds_dataset_mod.pipeline.pipeline import Pipeline
from rlds_dataset_mod.pipeline.recipe import ModRecipe
from rlds_dataset_mod.storage import Location, PathLike
from rlds_dataset_mod.storage.json_files import digest
from rlds_dataset_mod.training.cache import cache_folder, sole_builder
from rlds_dataset_mod.training.index import StepIndex
from rlds_dataset_mod.training.index_file import VERSION, DamagedIndex, IndexFile, writing
from rlds_dataset_mod.training.recording import Recorder

_KEY_LISTS = ("remade_keys", "slow_keys")


def open_index(
    pipeline: Pipeline, cache_dir: PathLike | None = None, console: Console | None = None
) -> StepIndex:
    """Builds it, on the pipeline's workers, if it is not there or the source has changed since."""
    pipeline.require_steps()
    console = console or pipeline.console
    shards = [shard for of_split in pipeline.selection.shards.values() for shard in of_split]
    if any(shard.location.is_remote for shard in shards):
        console.warn(
            f"{pipeline.source.folder} is remote, so the index reads all of it once, and then each frame "
            "takes a request. Streaming with RLDSDataset suits a bucket better; or copy it to a disk."
        )
    location = index_location(pipeline, cache_dir)
    stamp = digest([pipeline.identity, meaning_to_json(pipeline.source.schema), stamp_of(shards)])
    if not (file := _current(location, stamp)):
        with sole_builder(location, console):
            if not (file := _current(location, stamp)):
                again = " again, since it no longer matches the source" if location.stat() else ""
                console.say(f"Building the step index of {pipeline.source.folder}{again}: {location}")
                _build(dataclasses.replace(pipeline, console=console), location, stamp)
                file = IndexFile(location)
    if skipped := file.summary["skipped"]:
        places = (f"{episode['split']}[{episode['episode']}]" for episode in skipped)
        console.warn(
            f"the step index leaves out {counted(len(skipped), 'damaged episode')}: {listed(places, 5)}."
        )
    return StepIndex(file, pipeline.selection.shards, pipeline.packed())


def index_location(pipeline: Pipeline, cache_dir: PathLike | None = None) -> Location:
    """The name leaves out the source's contents, so that the index of a changed source replaces the old."""
    request = {key: value for key, value in pipeline.identity.items() if key != "source"}
    # Two ways of reading the same files may be in use at once.
    flags = {name: getattr(pipeline.options, name) for name in pipeline.source.READ_FLAGS}
    request |= {name: value for name, value in sorted(flags.items()) if value}
    name = re.sub(r"\W", "_", pipeline.source.name.name)[:50]
    return (
        cache_folder(cache_dir)
        / f"{name}-{digest([pipeline.source.folder.canonical(), request])}.steps{VERSION}"
    )


def _current(location: Location, stamp: str) -> IndexFile | None:
    try:
        file = IndexFile(location)
    except (FileNotFoundError, NotADirectoryError, DamagedIndex):
        return None
    return file if file.summary["stamp"] == stamp else None


def _build(pipeline: Pipeline, location: Location, stamp: str) -> None:
    folder = location.parent / f"{location.name}.parts"
    folder.make_folder()
    with ignoring_changes_by_the_run():
        pipeline = pipeline.decided()
        recipe = pipeline.recipe
        work = _PartWriter(pipeline.packed(), folder, digest([stamp, recipe.decision, recipe.skips_damage]))
        tasks = pipeline.tasks(is_quick=True)
        pending = [task for task in tasks if not _current(work.part(task), work.stamp)]
        done = sum(task.episodes for task in tasks) - sum(task.episodes for task in pending)
        with closing(
            execute(work, pending, pipeline.options, pipeline.console, episodes_done=done)
        ) as results:
            for _ in results:
                pass
    counts = dict.fromkeys(pipeline.selection.shards, 0)
    summary: Json = {"stamp": stamp, "splits": counts, "skipped": [], **{name: [] for name in _KEY_LISTS}}
    tallies = pipeline.chain.new_tallies()
    with writing(folder / "whole", summary) as add:
        for task in tasks:
            part = IndexFile(work.part(task))
            for number in range(len(part.episodes)):
                add(part.block(number))
            counts[task.span.split] += len(part.episodes)
            summary["skipped"] += part.summary["skipped"]
            summary.update({name: sorted({*summary[name], *part.summary[name]}) for name in _KEY_LISTS})
            for total, tally in zip(tallies, part.summary["tallies"], strict=False):
                total.update(tally)
    os.replace((folder / "whole").url, location.url)
    folder.remove()
    pipeline.console.report(*pipeline.chain.report(tallies))


@dataclass(frozen=True)
class _PartWriter:
    recipe: Shippable[ModRecipe]
    folder: Location
    stamp: str

    def part(self, task: Task) -> Location:
        return self.folder / digest(task.span)

    def __call__(self, task: Task) -> None:
        recipe, receipt = self.recipe.open(), Receipt.for_task(task)
        recorder = Recorder(recipe.chain)
        watched = dataclasses.replace(task, shards=tuple(_WatchedShard.of(s, recorder) for s in task.shards))
        summary: Json = {"stamp": self.stamp}
        with writing(self.part(task), summary) as add:
            for _, block in recipe.convert(watched, receipt, recorder.record):
                add(block)
            summary.update({name: sorted(getattr(recorder, name)) for name in _KEY_LISTS})
            summary.update(skipped=receipt.skipped, tallies=receipt.tallies)


@dataclass(frozen=True)
class _WatchedShard(Shard):
    """Shows the recorder each episode as it is opened, before any mod has seen it."""

    shard: Shard
    recorder: Recorder

    @classmethod
    def of(cls, shard: Shard, recorder: Recorder) -> _WatchedShard:
        common = {field.name: getattr(shard, field.name) for field in dataclasses.fields(Shard)}
        return cls(**common, shard=shard, recorder=recorder)

    def read(self, start: int, stop: int, contents: bool = True) -> Iterator[StoredEpisode]:
        return map(self._watched, self.shard.read(start, stop, contents))

    def column_store(self, content: object) -> ColumnStore:
        return self.shard.column_store(content)

    def _watched(self, stored: StoredEpisode) -> StoredEpisode:
        watched = _WatchedEpisode(*stored)
        watched.recorder = self.recorder
        return watched


class _WatchedEpisode(StoredEpisode):
    recorder: Recorder

    def open(self, schema: Schema) -> Episode:
        episode = super().open(schema)
        self.recorder.locate(self, episode)
        return episode
