"""Runs a user's `mod_dataset`, on one episode at a time or on a whole split. Imports TensorFlow."""

from __future__ import annotations

import itertools
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from rlds_dataset_mod.episodes.cell import Cell
from rlds_dataset_mod.episodes.column import Column, FeatureMismatch
from rlds_dataset_mod.episodes.episode import Episode
from rlds_dataset_mod.episodes.identity import Identity
from rlds_dataset_mod.episodes.leaf import Leaf
from rlds_dataset_mod.episodes.nested import Substitute, episode_from_nested, load_all
from rlds_dataset_mod.episodes.reads import value_hash
from rlds_dataset_mod.episodes.schema import Schema
from rlds_dataset_mod.errors import ModError
from rlds_dataset_mod.mods.blame import blame
from rlds_dataset_mod.mods.tensorflow.originals import Originals
from rlds_dataset_mod.mods.tensorflow.plan import DatasetMod, DatasetModPlan
from rlds_dataset_mod.mods.tensorflow.reading import RepeatedReader, for_reading
from rlds_dataset_mod.mods.tensorflow.stand_ins import Numbers, packed, unpacked, with_scalars
from rlds_dataset_mod.mods.tensorflow.tf_data import (
    Arrays,
    Element,
    call_mod_dataset,
    single_episode,
    to_arrays,
    to_dataset,
)

# In a stream, a decoded frame that comes out unchanged keeps its bytes if it is from one of this many.
_REMEMBERED_EPISODES = 16

# Given a function, reads the split from its start and yields what the function makes of each episode.
ReadSplit = Callable[[Callable[[Episode], Arrays]], Iterable[Arrays]]


class EpisodeRunner:
    """Traces the mod once, then iterates the result afresh for each episode.

    So memory stays at one episode, and every output and every error belongs to a known episode.
    """

    def __init__(self, mod: DatasetMod, schema: Schema, output: Schema, plan: DatasetModPlan) -> None:
        self._plan, self._output = plan, output
        self._text_outputs = () if plan.needs_true_shapes else plan.passed_outputs
        self._returned = with_scalars(output, self._text_outputs)
        self._pending: Arrays = {}
        self._index, self._was_fed = 0, False
        fed = schema if plan.needs_true_shapes else with_scalars(schema, plan.passed_inputs)
        source = single_episode(fed, self._feed)
        dataset = call_mod_dataset(mod, fed, source, lambda: self._index, seed=plan.random_seed)
        self._reader = RepeatedReader(dataset)

    def _feed(self) -> Arrays:
        self._was_fed = True
        return self._pending

    def run(self, episode: Episode) -> list[Episode]:
        plan, leaves = self._plan, episode.schema.leaves
        # Decoded here, outside TensorFlow, where damaged input would look like the mod's failure.
        episode.check_aligned(ignoring=[key for key in plan.passed_inputs if not leaves[key].is_blob])
        self._pending = to_arrays(episode, leaving_out=plan.passed_inputs)
        originals, numbers = Originals(episode, self._pending), Numbers(episode, plan.passed_inputs)
        stand_in = numbers.as_values if plan.needs_true_shapes else numbers.as_text
        self._pending |= {key: (stand_in(leaves[key]),) for key in plan.passed_inputs}
        self._index, self._was_fed = episode.index, False
        try:
            elements = self._reader.read(afresh=plan.may_keep_state)
            results = [self._read(element, episode, originals, numbers) for element in elements]
        finally:
            self._pending = {}
        if results and not self._was_fed:
            raise FeatureMismatch(
                "mod_dataset gave episodes without reading this one. Set SEQUENTIAL = True."
            )
        source_steps = [self._source_steps(result, episode, numbers) for result in results]
        if len(results) == 1 and self._text_outputs:
            results = [self._merged(results[0], episode, numbers)]
        else:
            results = [_resolved(result, self._output, numbers.cell, episode.identify) for result in results]
        for result, steps in zip(results, source_steps, strict=True):
            result.source_steps = steps
        return results

    def _source_steps(self, result: Episode, episode: Episode, numbers: Numbers) -> np.ndarray | None:
        """Known if the mod only maps steps, or if the values that it passed along and one other agree."""
        if self._plan.keeps_steps and result.num_steps == episode.num_steps:
            return episode.source_steps
        leaves = (self._output.leaves[key] for key in self._text_outputs)
        claims = {
            tuple(map(numbers.step, _texts(result, leaf)))
            for leaf in leaves
            if leaf.per_step and len(leaf.levels) == 1
        }
        claims = {claim for claim in claims if None not in claim}
        if len(claims) != 1:
            return _unknown_steps(result)
        steps = np.array(claims.pop(), np.int64)
        if not _small_values_follow(steps, episode, result):
            return _unknown_steps(result)
        return steps if episode.source_steps is None else episode.source_steps[steps]

    def _read(self, element: Element, episode: Episode, originals: Originals, numbers: Numbers) -> Episode:
        restore = _restorer([originals])

        def substitute(leaf: Leaf, value: np.ndarray) -> np.ndarray | Cell:
            is_stand_in = leaf.key in self._plan.passed_outputs
            return numbers.cell_of_value(value) if is_stand_in else restore(leaf, value)

        return load_all(
            episode_from_nested(self._returned, element, episode.split, episode.index, substitute)
        )

    def _merged(self, result: Episode, episode: Episode, numbers: Numbers) -> Episode:
        """`episode` changed to be `result`, so that the columns that came back as they were stay unread."""
        columns = [
            _column(result, leaf, numbers.cell)
            for key, leaf in self._output.leaves.items()
            if key not in self._text_outputs or not numbers.are_unchanged(leaf, _texts(result, leaf))
        ]
        episode.expect(self._output)
        for column in columns:
            episode.put(column.leaf, column)
        episode.adopt()
        return episode


@dataclass(frozen=True)
class SplitRunner:
    """Gives the mod a whole split as one dataset. Its results are numbered in the order that they come."""

    label: str
    mod: DatasetMod
    schema: Schema
    output: Schema
    plan: DatasetModPlan

    def run(self, read_split: ReadSplit, split: str, count: int | None) -> Iterator[Episode]:
        recent: deque[Originals] = deque(maxlen=_REMEMBERED_EPISODES)
        failures: list[Exception] = []
        passed = self.plan.passed_inputs

        def feed(episode: Episode) -> Arrays:
            episode.check_aligned()
            arrays = to_arrays(episode, leaving_out=passed)
            recent.appendleft(Originals(episode, arrays))
            return arrays | {key: (packed(episode, self.schema.leaves[key]),) for key in passed}

        def generate() -> Iterator[Arrays]:
            try:
                yield from read_split(feed)
            except Exception as error:  # TensorFlow would turn it into one of its own, or ignore it.
                failures.append(error)

        try:
            for episode in self._results(generate, split, count, recent):
                if failures:
                    break
                yield episode
        except ModError:
            if not failures:
                raise
        if failures:
            raise failures[0]

    def _results(
        self,
        generate: Callable[[], Iterator[Arrays]],
        split: str,
        count: int | None,
        recent: deque[Originals],
    ) -> Iterator[Episode]:
        fed = with_scalars(self.schema, self.plan.passed_inputs)
        returned = with_scalars(self.output, self.plan.passed_outputs)
        with blame(f"mod {self.label}, in split {split}"):
            source = to_dataset(fed, generate)
            if count is not None:
                # For len(ds). With assert_cardinality, damage would make ignore_errors loop for ever.
                source = source.concatenate(to_dataset(fed, list).repeat()).take(count)
            elements = iter(for_reading(call_mod_dataset(self.mod, fed, source, seed=self.plan.random_seed)))
        for position in itertools.count():
            with blame(f"mod {self.label}, at its episode {position} of split {split}"):
                if (element := next(elements, None)) is None:
                    return
                nested = episode_from_nested(returned, element, split, position, _restorer(list(recent)))
                episode = _unpacked(load_all(nested), self.output)
            del element, nested
            yield episode


def _restorer(candidates: Sequence[Originals]) -> Substitute:
    """For one output episode. A frame that is found is dropped at once, so that it takes no memory."""
    positions: Counter[str] = Counter()

    def restore(leaf: Leaf, value: np.ndarray) -> np.ndarray | Cell:
        position, hashed = positions[leaf.key], value_hash(np.asarray(value))
        positions[leaf.key] += 1
        return next(filter(None, (one.find(leaf, position, hashed) for one in candidates)), value)

    return restore


def _small_values_follow(steps: np.ndarray, episode: Episode, result: Episode) -> bool:
    """Whether one that varies is from these steps too. A mod may have moved only frames, as to mend a lag."""
    for key, leaf in episode.schema.leaves.items():
        if leaf.per_step and len(leaf.levels) == 1 and result.schema.leaves.get(key) == leaf:
            after = result.column(leaf).items
            if isinstance(after, np.ndarray) and not leaf.is_blob and (after != after[:1]).any():
                before = episode.column(leaf).items
                if isinstance(before, np.ndarray) and np.array_equal(after, before[steps]):
                    return True
    return False


def _unknown_steps(episode: Episode) -> np.ndarray:
    return np.full(episode.num_steps, -1)


def _texts(result: Episode, leaf: Leaf) -> list[bytes]:
    return np.asarray(result.column(result.schema.leaves[leaf.key]).flat_values()).tolist()


def _column(result: Episode, leaf: Leaf, cell_of: Callable[[bytes], Cell]) -> Column:
    """`leaf`'s column in `result`, with the true values if it holds stand-ins."""
    column = result.column(leaf)
    return (
        column
        if column.leaf is leaf
        else Column(leaf, list(map(cell_of, _texts(result, leaf))), column.row_lengths)
    )


def _resolved(
    result: Episode, schema: Schema, cell_of: Callable[[bytes], Cell], identify: Callable[[], Identity] | None
) -> Episode:
    episode = Episode(schema, split=result.split, index=result.index, identify=identify)
    for leaf in schema.leaves.values():
        episode.put(leaf, _column(result, leaf, cell_of))
    return episode


def _unpacked(result: Episode, schema: Schema) -> Episode:
    """One of a stream. It stands for a recording if all the steps' values that it passed along are from it.

    A goal image, say, may well be another episode's.
    """
    identities: set[Identity] = set()

    def cell_of(text: bytes) -> Cell:
        cell, identity = unpacked(text)
        if cell.leaf.per_step or not schema.is_rlds:
            identities.add(identity)
        return cell

    episode = _resolved(result, schema, cell_of, None)
    episode.source_steps = _unknown_steps(episode)
    if len(identities) == 1:
        episode.identify = lambda: next(iter(identities))
    return episode
