"""Plays the engine's real plan for a dataset on imagined cores, from costs that were measured."""

from __future__ import annotations

import heapq
import math
from dataclasses import dataclass

import numpy as np

from benchmarks.workloads import Data
from rlds_dataset_mod.engine.pieces import Piece, with_last_in_pieces
from rlds_dataset_mod.engine.plan import make_tasks, plan_spans
from rlds_dataset_mod.formats.sink import SMALL_PART_BYTES
from rlds_dataset_mod.formats.source import Extent, Shard, Span
from rlds_dataset_mod.formats.tfds.shards import TfdsShard
from rlds_dataset_mod.storage import locate

# An assumption: the lengths of episodes are log-normal, with this spread.
LENGTH_SPREAD = 0.3
# An assumption too: one worker writes the tables of this many episodes of an export.
_EPISODES_IN_FILE = 1000


@dataclass(frozen=True)
class Shape:
    sample: Data  # Frames like the dataset's, on which the work is timed.
    episodes: int
    steps: int  # In the mean episode.
    shards: int
    gibibytes: float


@dataclass(frozen=True, kw_only=True)
class Costs:
    """In seconds, except for `output_bytes`."""

    start: float  # Until the first task is handed out.
    fork: float  # For each worker.
    dispatch: float  # The parent's, for each task.
    receive: float  # The parent's, for each episode.
    publish_task: float
    publish_episode: float
    copy_byte: float
    step: float  # A worker's.
    output_bytes: float  # For each step.
    table_step: float = 0  # Of the workers that write an export's tables, once all tasks are done.
    is_export: bool = False


def seconds_on(cores: int, shape: Shape, costs: Costs) -> float:
    lengths = np.random.default_rng(0).lognormal(0, LENGTH_SPREAD, shape.episodes)
    before = np.concatenate([[0], np.cumsum(lengths * shape.steps / lengths.mean())])

    def steps_in(span: Span) -> float:
        return before[span.stop] - before[span.start]

    cuts = [shape.episodes * number // shape.shards for number in range(shape.shards + 1)]
    extents = [
        Extent(span, steps_in(span) / before[-1] * shape.gibibytes * 2**30)
        for span in map(Span, ["train"] * shape.shards, cuts, cuts[1:])
    ]

    class ImaginedShard(TfdsShard):
        def size_at(self, numbers: range) -> float:
            return before[self.first_index + numbers.stop] - before[self.first_index + numbers.start]

    shards: list[Shard] = [
        ImaginedShard(locate("/"), "train", span.stop - span.start, span.start, int(size), "")
        for span, size, _ in extents
    ]
    spans = plan_spans(extents)
    outputs = [steps_in(span) * costs.output_bytes for span in spans]

    parent = costs.start + costs.fork * cores
    free_at, task_ends = [parent] * cores, [0.0] * len(spans)
    pieces_done = [0] * len(spans)
    for task in with_last_in_pieces(make_tasks(spans, {"train": shards}), spans, cores):
        parent = max(parent, heapq.heappop(free_at)) + costs.dispatch + costs.receive * task.episodes
        end = parent + steps_in(task.span) * costs.step
        if isinstance(task, Piece):
            end += steps_in(task.span) * costs.output_bytes * costs.copy_byte
            task_ends[task.number] = max(end, task_ends[task.number])
            pieces_done[task.number] += 1
            if pieces_done[task.number] == task.count:
                task_ends[task.number] += outputs[task.number] * costs.copy_byte
        else:
            task_ends[task.number] = end
        heapq.heappush(free_at, end)
    if costs.is_export:
        files = math.ceil(shape.episodes / _EPISODES_IN_FILE)
        joining = costs.start + math.ceil(files / cores) * before[-1] / files * costs.table_step
        parts = len(spans) * (1 + shape.sample.cameras)
    else:
        joining, parts = (
            sum(size for size in outputs if size < SMALL_PART_BYTES) * costs.copy_byte,
            len(spans),
        )
    return max(task_ends) + joining + costs.publish_task * parts + costs.publish_episode * shape.episodes
