"""An episode's columns inside one tf.Example, and the way back to one."""

from __future__ import annotations

from functools import cached_property

from rlds_dataset_mod.episodes.column import Column
from rlds_dataset_mod.episodes.episode import Episode
from rlds_dataset_mod.episodes.leaf import Leaf
from rlds_dataset_mod.episodes.store import ColumnStore
from rlds_dataset_mod.formats.tfds.layout import read_column, stored_keys, write_column
from rlds_dataset_mod.records.example import join_example, split_example
from rlds_dataset_mod.records.framing import Buffer


class ExampleStore(ColumnStore):
    def __init__(self, record: Buffer) -> None:
        self.record = record

    @cached_property
    def features(self) -> dict[str, memoryview]:
        return split_example(self.record)

    def read(self, leaf: Leaf) -> Column:
        return read_column(leaf, self.features)

    def holds(self, leaf: Leaf) -> bool:
        return bool(stored_keys(leaf, self.features))

    def size(self, leaf: Leaf) -> int:
        return sum(len(self.features[key]) for key in stored_keys(leaf, self.features))

    def rename(self, old: Leaf, new: Leaf) -> None:
        for key in stored_keys(old, self.features):
            self.features[new.key + key.removeprefix(old.key)] = self.features.pop(key)

    def discard(self, leaf: Leaf) -> None:
        for key in stored_keys(leaf, self.features):
            del self.features[key]


def serialize(episode: Episode) -> list[Buffer]:
    """The pieces of the episode's record. This is where pending edits run, a frame at a time."""
    store = episode.store if isinstance(episode.store, ExampleStore) else None
    if store and not episode.is_changed:
        return [store.record]
    features: dict[str, list[Buffer]] = (
        {key: [value] for key, value in store.features.items()} if store else {}
    )
    for leaf in episode.schema.leaves.values():
        if episode.is_assigned(leaf) or (not store and episode.holds(leaf)):
            features.update(write_column(episode.column(leaf), leaf))
    return join_example(features)
