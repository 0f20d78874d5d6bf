"""A hash that is equal for episodes with equal values."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np
import xxhash

from rlds_dataset_mod.episodes.column import Column
from rlds_dataset_mod.episodes.episode import Episode
from rlds_dataset_mod.episodes.leaf import STRING, Leaf
from rlds_dataset_mod.episodes.schema import Schema
from rlds_dataset_mod.errors import RldsModError
from rlds_dataset_mod.images.video import VideoFrame
from rlds_dataset_mod.records.framing import Buffer


def compared_leaves(schema: Schema) -> list[Leaf]:
    """The steps, since copies usually differ in a path or an id. Without steps, every feature."""
    readable = [leaf for leaf in schema.leaves.values() if leaf.kind != "opaque"]
    return [leaf for leaf in readable if leaf.per_step] or readable


def episode_digest(
    episode: Episode, leaves: Iterable[Leaf] | None = None, with_image_edits: bool = False
) -> bytes:
    """16 bytes, over `leaves` or else `compared_leaves`.

    An encoded image or a video's frame counts by its stored bytes and is not decoded. Edits that are pending
    on it are ignored unless `with_image_edits`, because the same edits of equal images give equal images.
    """
    chosen = compared_leaves(episode.schema) if leaves is None else leaves
    return _columns_digest(
        (episode.column(leaf) for leaf in sorted(chosen, key=lambda leaf: leaf.key)), with_image_edits
    )


def grouping_leaf(schema: Schema, key: str) -> Leaf:
    leaf = schema.leaf(key)
    if leaf.kind != "tensor":
        raise RldsModError(f"{leaf.key} is {leaf.describe()}; episodes are grouped by text or numbers.")
    return leaf


def first_value_digest(episode: Episode, leaf: Leaf) -> bytes:
    """16 bytes, of a feature's value at the first step, or of its only value."""
    column = episode.column(leaf)
    return _columns_digest([column.take(np.array([0])) if leaf.per_step and len(column) else column])


def _columns_digest(columns: Iterable[Column], with_image_edits: bool = False) -> bytes:
    hasher = xxhash.xxh3_128()
    for column in columns:
        for piece in _pieces(column, with_image_edits):
            hasher.update(len(piece).to_bytes(8, "little"))
            hasher.update(piece)
    return hasher.digest()


def _pieces(column: Column, with_image_edits: bool) -> Iterator[Buffer]:
    yield str([len(column.items), *(lengths.tolist() for lengths in column.row_lengths)]).encode()
    if column.leaf.is_blob:
        for cell in column.cells():
            counts_as_stored = cell.leaf.kind == "image" and not (with_image_edits and cell.edits)
            if counts_as_stored and isinstance(cell.stored, bytes | memoryview):
                yield cell.stored
            elif counts_as_stored and isinstance(cell.stored, VideoFrame):
                yield cell.stored.fingerprint()
            else:
                yield from _array_pieces(cell.value())
    else:
        values = column.flat_values()
        for array in [values] if isinstance(values, np.ndarray) else values:
            yield from _array_pieces(array)


def _array_pieces(array: np.ndarray) -> Iterator[Buffer]:
    yield str(array.shape).encode()
    yield from array.flat if array.dtype == STRING else [array.tobytes()]
