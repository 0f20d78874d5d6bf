"""A step index that has been built: every episode as small columns, and frames that are read one by one."""

from __future__ import annotations

import bisect
import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any

import numpy as np

from rlds_dataset_mod.episodes.cell import Cell
from rlds_dataset_mod.episodes.column import Column
from rlds_dataset_mod.episodes.episode import Episode
from rlds_dataset_mod.episodes.leaf import Json, Leaf
from rlds_dataset_mod.episodes.store import LazyColumns
from rlds_dataset_mod.errors import DataError, ModError, RldsModError, listed
from rlds_dataset_mod.formats.places import ColumnPlace, checksum
from rlds_dataset_mod.formats.source import Shard
from rlds_dataset_mod.mods.loading.shipping import Shippable
from rlds_dataset_mod.pipeline.recipe import ModRecipe
from rlds_dataset_mod.storage import Location
from rlds_dataset_mod.training.edits import ChainEdits
from rlds_dataset_mod.training.index_file import IndexFile


class StepIndex:
    """The episodes that a pipeline gives, in its order. It pickles, and threads may share it.

    `lengths` are their steps, `starts` the running sum of those, `source_indexes` their indexes in the
    source's splits, and `splits` the episodes' numbers by split.
    """

    def __init__(
        self, file: IndexFile, shards: Mapping[str, Sequence[Shard]], recipe: Shippable[ModRecipe]
    ) -> None:
        self._file, self._shards, self._recipe = file, shards, recipe
        chain = recipe.open().chain
        self._source_schema, self.schema, self._edits = chain.input, chain.output, ChainEdits(chain)
        self.location, self.size, self.stamp = file.location, file.size, file.summary["stamp"]
        self.lengths, self.source_indexes = file.episodes["steps"], file.episodes["source_index"]
        ends = list(itertools.accumulate(file.summary["splits"].values(), initial=0))
        self.splits = dict(zip(file.summary["splits"], map(range, ends, ends[1:]), strict=True))

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopened, (self.location, self.stamp, self._shards, self._recipe)

    def __len__(self) -> int:
        return len(self.lengths)

    @cached_property
    def starts(self) -> np.ndarray:
        return np.concatenate([[0], np.cumsum(self.lengths)])

    def episode(self, number: int) -> Episode:
        """Reads nothing from the source until a frame is asked for."""
        content = self._file.content(number)
        loaders = {key: partial(self._column, number, content, key) for key in content["columns"]}
        return Episode(
            self.schema, LazyColumns(loaders), self._split_of(number), int(self.source_indexes[number])
        )

    def column(self, number: int, key: str) -> Column:
        """One of an episode's, for less than making the episode."""
        return self._column(number, self._file.content(number), key)

    def blank_steps(self, leaf: Leaf, number: int) -> np.ndarray:
        """Which frames of an episode are stored as no bytes at all, which some datasets use as padding."""
        content = self._file.content(number)
        frames, is_blank = content["columns"][leaf.key].get("frames"), np.zeros(self.lengths[number], bool)
        for position, source in enumerate(content["sources"] if frames is not None else ()):
            own = frames[:, 0] == position
            is_blank[own] = source["checksums"][frames[own, 1]] == np.uint64(checksum(Cell(b"", leaf)))
        return is_blank

    def require(self, leaves: Iterable[Leaf]) -> None:
        """Raises unless the frames of all these can be read."""
        if keys := [leaf.key for leaf in leaves if leaf.key in self._file.summary["remade_keys"]]:
            raise RldsModError(
                f"A mod makes new frames of {listed(keys)} from whole episodes or batches, and a step index "
                "holds no frames. Leave that out of `keys`, write the mod as a ValueMod, or apply it with "
                "`rlds-mod modify` first."
            )

    def slow_keys(self, leaves: Iterable[Leaf]) -> list[str]:
        """Those whose format can read a frame only with its whole episode."""
        return [leaf.key for leaf in leaves if leaf.key in self._file.summary["slow_keys"]]

    @contextmanager
    def located(self, number: int) -> Iterator[None]:
        """Adds an episode's place in the source to the errors of the block."""
        try:
            yield
        except (DataError, ModError) as error:
            index = int(self.source_indexes[number])
            where = self._shard(number, index).where(index)
            if isinstance(error, DataError):
                raise DataError(f"Damaged input in {where}: {str(error).rstrip('.')}.") from None
            raise ModError(f"In {where}: {error}") from error.__cause__

    def _split_of(self, number: int) -> str:
        return next(split for split, numbers in self.splits.items() if number in numbers)

    def _shard(self, number: int, index: int) -> Shard:
        """The one that holds the source's episode `index`, in the split of episode `number`."""
        shards = self._shards[self._split_of(number)]
        return shards[bisect.bisect_right(shards, index, key=lambda s: s.first_index + s.episodes)]

    def _column(self, number: int, block: Json, key: str) -> Column:
        leaf, content = self.schema.leaves[key], block["columns"][key]
        items: np.ndarray | Sequence[Cell]
        if "values" in content:
            items = _restored(content["values"])
        elif "uneven_values" in content:
            items = [Cell(_restored(value), leaf) for value in content["uneven_values"]]
        elif "frames" in content:
            items = _Frames(
                content, lambda source: self._reader(number, block["sources"][source]), self._edits
            )
        else:
            items = _RemadeFrames(content["count"], partial(self.require, [leaf]))
        return Column(leaf, items, tuple(content.get("row_lengths", ())))

    def _reader(self, number: int, source: Json) -> _Reader:
        shard, leaf = self._shard(number, source["index"]), self._source_schema.leaves[source["key"]]
        place = ColumnPlace(leaf, source["index"] - shard.first_index, source["offset"], source["table"])
        read = shard.places().reader(place)

        def checked(position: int) -> Cell:
            cell = read(position)
            if checksum(cell) != source["checksums"].item(position):
                step = f"step {position}, " if leaf.per_step else ""
                raise DataError(f"{step}key {leaf.key}: it is not what it was when the step index was built")
            return cell

        return checked


_Reader = Callable[[int], Cell]


class _Frames(Sequence[Cell]):
    """Reads each cell from the source when it is asked for."""

    def __init__(self, content: Json, open_source: Callable[[int], _Reader], edits: ChainEdits) -> None:
        self._content, self._open_source, self._edits = content, open_source, edits
        self._readers: dict[int, _Reader] = {}

    def __len__(self) -> int:
        return len(self._content["frames"])

    def __getitem__(self, item: Any) -> Any:
        if isinstance(item, slice):
            return [self[one] for one in range(len(self))[item]]
        source, position, edits = self._content["frames"][item].tolist()
        if source not in self._readers:
            self._readers[source] = self._open_source(source)
        cell = self._readers[source](position)
        pending = [self._edits[name] for name in self._content["edits"][edits]]
        return dataclasses.replace(cell, edits=(*cell.edits, *pending)) if pending else cell


@dataclasses.dataclass
class _RemadeFrames(Sequence[Cell]):
    length: int
    refuse: Callable[[], None]

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, item: Any) -> Any:
        self.refuse()


def _restored(stored: np.ndarray | Json) -> np.ndarray:
    if isinstance(stored, np.ndarray):
        return stored
    joined, codes = stored["texts"].tobytes(), stored["codes"]
    texts = [joined[start:end] for start, end in itertools.pairwise(stored["ends"].tolist())]
    return np.array(texts, object)[codes.reshape(-1)].reshape(codes.shape)


def _reopened(
    location: Location, stamp: str, shards: Mapping[str, Sequence[Shard]], recipe: Shippable[ModRecipe]
) -> StepIndex:
    if not location.stat() or (file := IndexFile(location)).summary["stamp"] != stamp:
        raise RldsModError(f"The step index {location} was removed or replaced while it was in use.")
    return StepIndex(file, shards, recipe)
