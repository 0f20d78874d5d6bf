"""A dataset's standardized episodes and statistics, kept in the cache beside its step index."""

from __future__ import annotations

import os
from collections.abc import Iterable
from functools import partial

import numpy as np

from rlds_dataset_mod.console import Console
from rlds_dataset_mod.engine.options import Options
from rlds_dataset_mod.episodes.cell import Cell
from rlds_dataset_mod.episodes.column import Column
from rlds_dataset_mod.episodes.leaf import Leaf
from rlds_dataset_mod.errors import RldsModError
from rlds_dataset_mod.formats.registry import open_source
from rlds_dataset_mod.formats.slices import chosen_ranges
from rlds_dataset_mod.mods.builtin.structure import DropFeatures
from rlds_dataset_mod.pipeline.opening import open_pipeline
from rlds_dataset_mod.storage import Location
from rlds_dataset_mod.storage.json_files import digest
from rlds_dataset_mod.training.building import open_index
from rlds_dataset_mod.training.cache import sole_builder
from rlds_dataset_mod.training.index_file import DamagedIndex, EpisodeBlock, IndexFile, pack_block, writing
from rlds_dataset_mod.vla.settings import DatasetSettings, Nested
from rlds_dataset_mod.vla.standardizing import BLANK, Standardizer, Trajectory
from rlds_dataset_mod.vla.statistics import describe

# Of what the blocks and the summary hold. It is part of the file's name.
_VERSION = 1
# Less is indexed before a worker process would have started.
_BYTES_WORTH_WORKERS = 1 << 28


class Trajectories:
    """The episodes of all splits, numbered as in the step index. Threads may share it."""

    def __init__(self, settings: DatasetSettings, cache_dir: str | os.PathLike[str] | None) -> None:
        self._name, self.source = settings.name, open_source(settings.name, settings.data_dir)
        self._standardize = Standardizer(settings, self.source.schema)
        self.varies = self._standardize.varies
        unread = sorted(self.source.schema.leaves.keys() - {leaf.key for leaf in self._standardize.inputs})
        mods = [DropFeatures(unread)] if unread else []
        size = sum(shard.size or 0 for shards in self.source.splits.values() for shard in shards)
        options = Options(n_workers=1 if size < _BYTES_WORTH_WORKERS else None)
        pipeline = open_pipeline(settings.name, settings.data_dir, mods, options)
        self._index = open_index(pipeline, cache_dir, Console())
        beside = self._index.location
        location = beside.parent / f"{beside.name}.{digest(self._standardize.identity)}.openvla{_VERSION}"
        if not (file := self._current(location)):
            with sole_builder(location, Console()):
                file = self._current(location) or self._build(location)
        self._file = file
        self.lengths: np.ndarray = file.episodes["steps"]
        self.is_labelled: np.ndarray = file.summary["is_labelled"]
        self.statistics: Nested = file.summary["statistics"]
        self.widths: dict[str, int] = file.summary["widths"]  # Of the action, and of proprio if there is any.

    def episodes_in(self, split: str) -> np.ndarray:
        """`split` may be a slice, such as "train[:95%]"."""
        ((name, ranges),) = chosen_ranges(self.source, [split]).items()
        numbers = np.array(self._index.splits.get(name, ()), np.int64)
        wanted = [index for chosen in ranges for index in chosen]
        return numbers[np.isin(self._index.source_indexes[numbers], wanted)]

    def __getitem__(self, number: int) -> Trajectory:
        if not self.varies:
            content = self._file.content(number)
            return Trajectory(**content)._replace(instructions=list(map(bytes, content["instructions"])))
        trajectory = self._standardized(number)
        if len(trajectory.action) != self.lengths[number]:
            raise RldsModError(
                f"The standardize_fn of {self._name} gives an episode another number of steps at each call, "
                "so its samples cannot be numbered. To thin out long episodes, set subsample_length."
            )
        return trajectory

    def frames(self, number: int, wanted: Iterable[int]) -> list[Cell | None]:
        """Reads and decodes what these numbers in a trajectory's `frames` stand for. None is for BLANK."""
        columns: dict[str, Column] = {}

        def read(leaf: Leaf, step: int) -> Cell:
            if leaf.key not in columns:
                columns[leaf.key] = self._index.column(number, leaf.key)
            return Cell(columns[leaf.key].items[step].value(), leaf)

        with self._index.located(number):
            return [None if frame == BLANK else read(*self._standardize.frame_of(frame)) for frame in wanted]

    def _standardized(self, number: int) -> Trajectory:
        index = self._index
        with index.located(number):
            is_blank = partial(index.blank_steps, number=number)
            return self._standardize(index.episode(number), int(index.lengths[number]), is_blank)

    def _current(self, location: Location) -> IndexFile | None:
        try:
            file = IndexFile(location)
        except (FileNotFoundError, DamagedIndex):
            return None
        is_current = file.summary["stamp"] == self._index.stamp
        return file if is_current and not self._numbers_have_changed(file) else None

    def _numbers_have_changed(self, file: IndexFile) -> bool:
        if not self._standardize.numbers_may_change:
            return False
        Console().say(f"Checking that the standardize_fn of {self._name} still gives the same numbers.")
        for number in range(len(self._index)):
            fresh = self._standardized(number)
            if not _has_same_numbers(fresh, Trajectory(**file.content(number))):
                if _has_same_numbers(fresh, self._standardized(number)):
                    return True
                # If each rank computed its own, they would scale differently.
                Console().warn(
                    f"the numbers of {self._name} differ at each call, so its statistics are those of an "
                    f"earlier run. To compute them again, delete {file.location}."
                )
                break
        return False

    def _build(self, location: Location) -> IndexFile:
        console, count = Console(), len(self._index)
        console.say(f"Running the standardize_fn of {self._name}, and computing its statistics.")
        summary: Nested = {"stamp": self._index.stamp, "is_labelled": np.zeros(count, bool)}
        columns: dict[str, list[np.ndarray]] = {}
        with writing(location, summary) as add, console.progress(count, "episodes") as advance:
            for number in range(count):
                trajectory = self._standardized(number)
                texts = [np.frombuffer(text, np.uint8) for text in trajectory.instructions]
                block = pack_block(trajectory._asdict() | {"instructions": texts})
                add(EpisodeBlock(block, len(trajectory.action), int(self._index.source_indexes[number])))
                summary["is_labelled"][number] = trajectory.is_labelled
                for key in ("action", "proprio"):
                    if (values := getattr(trajectory, key)) is not None:
                        columns.setdefault(key, []).append(values)
                advance(1)
            steps = sum(map(len, columns["action"]))
            if not steps:
                raise RldsModError(f"The standardize_fn of {self._name} leaves no step in any episode.")
            summary["widths"] = widths = {key: values[0].shape[1] for key, values in columns.items()}
            # Without proprio, OpenVLA describes zeros in the shape of the action.
            columns.setdefault("proprio", [np.zeros((1, widths["action"]), np.float32)])
            statistics = {key: describe(np.concatenate(values)) for key, values in columns.items()}
            summary["statistics"] = statistics | {"num_transitions": steps, "num_trajectories": count}
        return IndexFile(location)


def _has_same_numbers(first: Trajectory, second: Trajectory) -> bool:
    pairs = (first.action, second.action), (first.proprio, second.proprio)
    return all(
        a is b or (a is not None and b is not None and np.array_equal(a, b, equal_nan=True)) for a, b in pairs
    )
