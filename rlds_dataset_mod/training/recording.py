"""Makes an episode's block of the index: its small columns as they are, and its frames as places.

Whatever the mods did, a frame that they give is looked up by its checksum among those that were read.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from rlds_dataset_mod.episodes.cell import Cell, Edit
from rlds_dataset_mod.episodes.column import Column
from rlds_dataset_mod.episodes.episode import Episode
from rlds_dataset_mod.episodes.leaf import STRING, Json, Leaf
from rlds_dataset_mod.episodes.pictures import looks_like_picture
from rlds_dataset_mod.errors import DataError
from rlds_dataset_mod.formats.places import checksum, checksums
from rlds_dataset_mod.formats.source import StoredEpisode
from rlds_dataset_mod.mods.chain import Chain
from rlds_dataset_mod.training.edits import ChainEdits
from rlds_dataset_mod.training.index_file import EpisodeBlock, pack_block
from rlds_dataset_mod.training.samples import check_length

# Other tensors of this size, such as embeddings, stay in the source too, where the format allows it.
_LARGE_VALUE_BYTES = 1024


@dataclass(eq=False)
class _SourceColumn:
    content: Json  # As a block holds it.
    form: object


class Recorder:
    """Serves one task: `locate` is shown each episode that is read, and `record` each that the mods give."""

    def __init__(self, chain: Chain) -> None:
        self._edits = ChainEdits(chain)
        self._large = [leaf for leaf in chain.input.leaves.values() if _is_large(leaf)]
        self._large_outputs = {key for key, leaf in chain.output.leaves.items() if _is_large(leaf)}
        # Such a mod may give an episode long after reading it.
        self._remembers = any(stage.sees_whole_split for stage in chain.stages)
        self._latest: dict[str, tuple[Column, _SourceColumn]] = {}
        self._latest_episode: Episode | None = None
        self._by_form: dict[object, dict[int, tuple[_SourceColumn, int]]] = {}
        self._unlisted: list[_SourceColumn] = []  # They join `_by_form` when a frame is looked up.
        self._pictures = {key for key, leaf in chain.output.leaves.items() if looks_like_picture(leaf)}
        self.remade_keys: set[str] = set()  # Pictures with pixels that are not in the source.
        self.slow_keys: set[str] = set()  # Pictures that can be read only with their whole episode.

    def locate(self, stored: StoredEpisode, episode: Episode) -> None:
        self._latest, self._latest_episode = {}, episode
        if not self._remembers:
            self._by_form, self._unlisted = {}, []
        for leaf in self._large:
            with suppress(DataError):  # It shows when the column is recorded, unless a mod drops it.
                self._locate_column(stored, episode.column(leaf))

    def record(self, episode: Episode) -> EpisodeBlock:
        # Parsing a column of frames again, and hashing them, would be most of the work.
        untouched = self._latest if episode is self._latest_episode and not episode.is_changed else {}
        steps, sources, columns = episode.num_steps, dict[_SourceColumn, int](), {}
        for key, leaf in episode.schema.leaves.items():
            if leaf.kind != "opaque":
                column, source = untouched.get(key) or (episode.column(leaf), None)
                check_length(leaf, column, steps)
                columns[key] = self._column(leaf, column, source, sources)
        self._latest, self._latest_episode = {}, None  # Or it would stay in memory while the next is read.
        content = {"columns": columns, "sources": [source.content for source in sources]}
        return EpisodeBlock(pack_block(content), steps, episode.index)

    def _locate_column(self, stored: StoredEpisode, column: Column) -> None:
        leaf = column.leaf
        table = stored.shard.places().locate(stored, column)
        if not len(column.items) or (table is None and not looks_like_picture(leaf)):
            return
        first = Cell(column.items[0, ...], leaf) if isinstance(column.items, np.ndarray) else column.items[0]
        content = {"index": stored.index, "offset": stored.offset, "key": leaf.key, "table": table}
        source = _SourceColumn(content | {"checksums": checksums(column)}, _form(first, len(first.edits)))
        self._latest[leaf.key] = column, source
        self._unlisted.append(source)

    def _column(
        self, leaf: Leaf, column: Column, same_as: _SourceColumn | None, sources: dict[_SourceColumn, int]
    ) -> Json:
        content: Json = {"row_lengths": column.row_lengths} if column.row_lengths else {}
        if same_as:
            frames = np.zeros((len(column.items), 3), np.int32)
            frames[:, 0] = sources.setdefault(same_as, len(sources))
            frames[:, 1] = np.arange(len(frames))
            places: Json | None = {"frames": frames, "edits": [[]]}
        else:
            is_large = leaf.key in self._large_outputs and len(column.items)
            places = self._places(column.cells(), sources) if is_large else None
        if places:
            used, in_order = set(places["frames"][:, 0].tolist()), list(sources)
            if any(in_order[number].content["table"] is None for number in used):
                self.slow_keys.add(leaf.key)
            return content | places
        if leaf.key in self._pictures and len(column.items):
            for _ in column.cells():  # A format may find damage only as it makes each cell.
                pass
            self.remade_keys.add(leaf.key)
            return content | {"count": len(column.items)}
        values = column.flat_values()
        if isinstance(values, np.ndarray):
            return content | {"values": _storable(values)}
        return content | {"uneven_values": [_storable(np.asarray(value)) for value in values]}

    def _places(self, cells: Sequence[Cell], sources: dict[_SourceColumn, int]) -> Json | None:
        """For each cell: its column in `sources`, its position there, and which list of edits it needs."""
        for source in self._unlisted:
            self._by_form.setdefault(source.form, {}).update(
                (hashed, (source, place)) for place, hashed in enumerate(source.content["checksums"].tolist())
            )
        self._unlisted = []
        frames, edit_lists = [], dict[tuple[str | None, ...], int]()
        last_edits: tuple[Edit, ...] = ()
        names: tuple[str | None, ...] = ()
        for cell in cells:
            if cell.edits != last_edits:
                last_edits, names = cell.edits, tuple(map(self._edits.name, cell.edits))
            own = names.count(None)
            found = self._by_form.get(_form(cell, own), {}).get(checksum(cell))
            if found is None or None in names[own:]:
                return None
            number = sources.setdefault(found[0], len(sources))
            frames.append((number, found[1], edit_lists.setdefault(names[own:], len(edit_lists))))
        return {"frames": np.array(frames, np.int32), "edits": list(edit_lists)}


def _is_large(leaf: Leaf) -> bool:
    if leaf.kind != "tensor" or leaf.is_text:
        return leaf.kind == "image"
    size = math.prod(side or _LARGE_VALUE_BYTES for side in leaf.shape) * leaf.dtype.itemsize
    return looks_like_picture(leaf) or size >= _LARGE_VALUE_BYTES


def _form(cell: Cell, own_edits: int) -> object:
    """Two cells of one form and one checksum give the same value. The format left `own_edits` pending."""
    if isinstance(cell.stored, np.ndarray):
        return own_edits, cell.stored.shape, cell.stored.dtype
    return own_edits, cell.leaf.storage


def _storable(values: np.ndarray) -> Any:
    """Each different text is stored once, since an instruction is usually the same at every step."""
    if values.dtype != STRING:
        return values
    numbers: dict[bytes, int] = {}
    codes = np.array([numbers.setdefault(text, len(numbers)) for text in values.flat], np.uint32)
    return {
        "texts": np.frombuffer(b"".join(numbers), np.uint8),
        "ends": np.cumsum([0, *map(len, numbers)]),
        "codes": codes.astype(np.min_scalar_type(len(numbers))).reshape(values.shape),
    }
