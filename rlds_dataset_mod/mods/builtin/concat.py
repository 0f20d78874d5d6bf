"""concat_features."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

import numpy as np

from rlds_dataset_mod.episodes.episode import Episode
from rlds_dataset_mod.episodes.leaf import BFLOAT16, Leaf, Node, dtype_name
from rlds_dataset_mod.episodes.schema import Schema
from rlds_dataset_mod.episodes.vectors import (
    Elements,
    as_numbers,
    cast,
    encoding_for,
    find_elements,
    is_float,
    width,
    write_matrix,
)
from rlds_dataset_mod.errors import RldsModError, listed
from rlds_dataset_mod.mods.bases import EpisodeMod


class ConcatFeatures(EpisodeMod):
    """Joins step features, slices such as "state[:6]" and numbers, in the order given, into `new`."""

    _depends_on_image_sizes = False

    def __init__(self, keys: str | Sequence[str | float], new: str, drop: bool = False) -> None:
        self._keys = [keys] if isinstance(keys, str) else list(keys)
        self._new, self._drop = new, drop
        if not any(isinstance(key, str) for key in self._keys):
            raise ValueError("keys must name at least one feature")
        if any(isinstance(key, int) and abs(key) >= 2**63 for key in self._keys):
            raise ValueError("a whole number in keys must fit 64 bits")

    def prepare(self, schema: Schema) -> Schema:
        self._parts = [find_elements(schema, key) if isinstance(key, str) else key for key in self._keys]
        elements = [part for part in self._parts if isinstance(part, Elements)]
        numbers = [part for part in self._parts if not isinstance(part, Elements)]
        sources = [part.leaf for part in elements]
        shape = (sum(len(part.indexes) for part in elements) + len(numbers),)
        dtype = _common_dtype(sources, numbers)
        doc = f"Joined from {', '.join(map(str, self._keys))}."

        aliased = (
            leaf.key for leaf in schema.leaves.values() if leaf.alias == self._new and "." in self._new
        )
        new = next(aliased, self._new)
        if replaced := _replaced_node(schema, sources, new):
            leaf = Leaf(replaced.path, sources[0].levels, {"description": doc}, shape, dtype)
            joined = schema.with_nodes(
                [*(n for n in schema.nodes.values() if not n.is_under(replaced.path)), leaf]
            )
        else:
            key = new if new.startswith("steps/") else f"steps/{new}"
            joined = schema.add(key, shape, dtype, doc)
            leaf = joined.leaves[key]
        self._leaf = leaf.replace(encoding=encoding_for(dtype, sources), names=_joined_names(self._parts))
        joined = joined.replace(self._leaf)
        if self._drop:
            joined = joined.drop(*(s.key for s in sources if s.key in joined.leaves and s.key != leaf.key))
        cast(np.array(numbers), self._leaf)

        gone = [old for key, old in schema.leaves.items() if key not in joined.leaves or key == leaf.key]
        if lost := [old.key for old in gone if not _is_all_joined(old, elements)]:
            self.warn(f"{leaf.key} takes the place of {listed(lost)} without holding all of its values.")
        return joined.replace(_as_successor(self._leaf, gone))

    def edit(self, episode: Episode) -> None:
        steps = episode.num_steps
        blocks = [
            self._block(part, episode)
            if isinstance(part, Elements)
            else cast(np.full((steps, 1), part), self._leaf)
            for part in self._parts
        ]
        write_matrix(episode, self._leaf, np.hstack(blocks))

    def _block(self, part: Elements, episode: Episode) -> np.ndarray:
        values = part.read(episode)
        block = cast(values, self._leaf)
        if values.dtype.kind in "iu" and (changed := values.astype(object) != as_numbers(block)).any():
            raise RldsModError(
                f"{part.leaf.key} holds {values[changed][0]}, which {dtype_name(self._leaf.dtype)} would "
                'round; put cast_features with dtype="float64" first.'
            )
        return block


def _replaced_node(schema: Schema, sources: list[Leaf], new: str) -> Node | None:
    """The part, or the dict around a part, that `new` names."""
    holders = {source.path[:end] for source in sources for end in range(2, len(source.path) + 1)}
    if not any(f"/{'/'.join(path)}".endswith(f"/{new}") for path in holders):
        return None
    return next((node for node in schema.match(new) if node.path in holders), None)


def _common_dtype(sources: list[Leaf], numbers: list[float]) -> np.dtype:
    """The widest float among the parts, since a flag or a padding zero should not widen an action."""
    if floats := {leaf.dtype for leaf in sources if is_float(leaf.dtype)}:
        if len(floats) == 1:
            return floats.pop()
        return np.result_type(*(np.float32 if dtype == BFLOAT16 else dtype for dtype in floats))
    if any(isinstance(number, float) for number in numbers):
        return np.dtype(np.float32)
    return np.result_type(*(leaf.dtype for leaf in sources), *([np.int64] if numbers else []))


def _joined_names(parts: list[Elements | float]) -> list[str] | None:
    """None unless some part has names. The other parts are then named by their keys."""
    if not any(isinstance(part, Elements) and part.leaf.names for part in parts):
        return None
    named: list[tuple[str, str]] = []  # Each name, and a longer one for when another part has it too.
    for part in parts:
        if not isinstance(part, Elements):
            named.append(("constant", f"constant_{len(named)}"))
            continue
        leaf, stem = part.leaf, part.leaf.path[-1]
        own = leaf.names or [stem if width(leaf) == 1 else f"{stem}_{n}" for n in range(width(leaf))]
        named += [(own[index], f"{'.'.join(leaf.path[1:])}.{own[index]}") for index in part.indexes]
    uses = Counter(name for name, _ in named)
    return [name if uses[name] == 1 else longer for name, longer in named]


def _as_successor(leaf: Leaf, gone: list[Leaf]) -> Leaf:
    """`leaf` with the role of the features whose place it takes."""
    if old := next((old for old in gone if old.key == leaf.key), None):
        return leaf.replace(role=old.role, role_is_guess=old.role_is_guess, alias=old.alias)
    roles = {old.role for old in gone if old.role}
    return leaf.replace(role=roles.pop(), role_is_guess=True) if len(roles) == 1 else leaf


def _is_all_joined(leaf: Leaf, elements: list[Elements]) -> bool:
    joined = {index for part in elements if part.leaf.key == leaf.key for index in part.indexes}
    return bool(joined) and len(joined) == width(leaf)
