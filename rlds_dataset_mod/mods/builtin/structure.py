"""Mods that add, drop, rename or repack features."""

from __future__ import annotations

import math

import numpy as np

from rlds_dataset_mod.episodes.episode import Episode
from rlds_dataset_mod.episodes.leaf import Leaf
from rlds_dataset_mod.episodes.schema import Schema, is_glob
from rlds_dataset_mod.errors import RldsModError, listed
from rlds_dataset_mod.mods.bases import EpisodeMod, Keys, as_patterns

_ELEMENTS_WORTH_COMPRESSING = 1024


class _StructureMod(EpisodeMod):
    _depends_on_image_sizes = False

    def edit(self, episode: Episode) -> None:
        """Nothing to do where the episode need only follow the new schema."""


class AddEpisodeId(_StructureMod):
    """Stores each episode's index in the source split; under "steps/", on every step."""

    def __init__(self, key: str = "episode_id") -> None:
        self._key = key

    def prepare(self, schema: Schema) -> Schema:
        added = schema.add(self._key, (), np.int64, doc="Index of the episode in the source split.")
        (self._leaf,) = (leaf for key, leaf in added.leaves.items() if key not in schema.leaves)
        return added

    def edit(self, episode: Episode) -> None:
        episode[self._leaf.key] = np.full(
            episode.num_steps if self._leaf.per_step else (), episode.index, np.int64
        )


class DropFeatures(_StructureMod):
    """Removes features, or whole dicts of them."""

    def __init__(self, keys: Keys) -> None:
        self._patterns = as_patterns(keys)

    def prepare(self, schema: Schema) -> Schema:
        for pattern in self._patterns:
            if not schema.match(pattern):
                self.warn(schema.no_match(pattern))
        remaining = schema.drop(*self._patterns)
        if not remaining.leaves:
            raise RldsModError("it would drop every feature.")
        return remaining


class RenameFeature(_StructureMod):
    """Renames a feature or a dict. A `new` without "/" stays in the same dict; one with "/" is a path."""

    def __init__(self, old: str, new: str) -> None:
        self._old, self._new = old, new

    def prepare(self, schema: Schema) -> Schema:
        nodes = schema.match(self._old)
        if not nodes:
            raise RldsModError(schema.no_match(self._old))
        if len(nodes) > 1:
            raise RldsModError(f"{self._old!r} is ambiguous: it could be {listed(n.key for n in nodes)}.")
        (node,) = nodes
        new = self._new
        if isinstance(node, Leaf) and node.alias == self._old:  # Then `new` may be such a name too.
            new = new.removeprefix(self._old.removesuffix(node.path[-1]))
        key = new if "/" in new else "/".join((*node.path[:-1], new))
        if node.per_step and len(node.path) > 1 and not key.startswith("steps/"):
            key = f"steps/{key}"
        renamed = schema.move(node, key)
        moved = renamed.match(key)[0]
        pairs = zip(schema.leaves_under(node.path), renamed.leaves_under(moved.path), strict=True)
        # Longest first: when a dict moves inside itself, a new key may be an old one that is still to move.
        self.renamed_leaves = sorted(pairs, key=lambda pair: -len(pair[0].key) * moved.is_under(node.path))
        return renamed

    def edit(self, episode: Episode) -> None:
        for old, new in self.renamed_leaves:
            episode.rename(old, new)


class CompressTensors(_StructureMod):
    """Stores tensors with zlib, which loses nothing; by default those of 1,024 elements or more."""

    def __init__(self, keys: Keys | None = None) -> None:
        self._patterns = None if keys is None else as_patterns(keys)

    def prepare(self, schema: Schema) -> Schema:
        if self._patterns is None:
            chosen = [leaf for leaf in schema.leaves.values() if _is_compressible(leaf) and _is_large(leaf)]
            if not chosen:
                self.warn(
                    f"no tensor is large, so it changes nothing. The keys are: {listed(schema.leaves, 100)}."
                )
        else:
            chosen = [leaf for pattern in self._patterns for leaf in self._named(schema, pattern)]
        return schema.replace(*(leaf.replace(encoding="zlib") for leaf in chosen if leaf.encoding != "zlib"))

    def _named(self, schema: Schema, pattern: str) -> list[Leaf]:
        found = schema.find(pattern)
        chosen = [leaf for leaf in found if _is_compressible(leaf)]
        if len(found) == 1 and not chosen and not is_glob(pattern):
            raise RldsModError(f"{found[0].key} is {found[0].describe()}, which TFDS cannot store with zlib.")
        if not chosen:
            self.warn(schema.no_match(pattern, "numeric tensor"))
        return chosen


def _is_compressible(leaf: Leaf) -> bool:
    # The class, not the kind: a ClassLabel or an Audio is a tensor too, but has no encoding of its own.
    is_plain = "tensor" in leaf.spec or "pythonClassName" not in leaf.spec
    is_decodable = leaf.is_numeric and leaf.dtype not in (np.uint32, np.uint64) and len(leaf.levels) < 2
    return leaf.kind == "tensor" and is_plain and is_decodable and not leaf.is_optional


def _is_large(leaf: Leaf) -> bool:
    return (
        math.prod(_ELEMENTS_WORTH_COMPRESSING if side is None else side for side in leaf.shape)
        >= _ELEMENTS_WORTH_COMPRESSING
    )
