"""A dataset's feature tree, and the ways that users name its parts."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from typing import Any

from rlds_dataset_mod.episodes.leaf import Leaf, Node, Path, to_dtype
from rlds_dataset_mod.errors import RldsModError, listed, suggestion


def is_glob(pattern: str) -> bool:
    return any(character in pattern for character in "*?[")


class Schema:
    """Immutable. `leaves` maps each feature's full key, such as "steps/observation/image", to its Leaf."""

    def __init__(self, nodes: Iterable[Node]) -> None:
        self.nodes = {node.path: node for node in nodes}
        self.leaves = {node.key: node for node in self.nodes.values() if isinstance(node, Leaf)}
        self._leaf_by_name: dict[str, Leaf] = {}

    @property
    def is_rlds(self) -> bool:
        return any(leaf.per_step for leaf in self.leaves.values())

    def children(self, path: Path) -> list[Node]:
        return [node for node in self.nodes.values() if node.path and node.path[:-1] == path]

    def leaves_under(self, path: Path) -> list[Leaf]:
        return [leaf for leaf in self.leaves.values() if leaf.is_under(path)]

    def match(self, pattern: str) -> list[Node]:
        """The leaves or dicts that a key, an unambiguous ending of one, or a glob names."""
        nodes = [node for node in self.nodes.values() if node.path]
        for full_key in (pattern, f"steps/{pattern}"):
            if exact := [node for node in nodes if node.key == full_key]:
                return exact
        endings = [node for node in nodes if node.key.endswith(f"/{pattern}")]
        if len(endings) > 1:
            raise RldsModError(f"{pattern!r} is ambiguous: it could be {listed(n.key for n in endings)}.")
        if endings or not is_glob(pattern):
            return endings
        return [n for n in nodes if fnmatchcase(n.key, pattern) or fnmatchcase(n.key, f"*/{pattern}")]

    def find(self, pattern: str) -> list[Leaf]:
        """The leaves that `pattern` names, those inside a dict included."""
        return list(
            {leaf.key: leaf for n in self.match(pattern) for leaf in self.leaves_under(n.path)}.values()
        )

    def leaf(self, name: str) -> Leaf:
        """The one leaf that `name` means."""
        if name not in self._leaf_by_name:
            found = self.find(name)
            if not found:
                raise RldsModError(self.no_match(name))
            if len(found) > 1:
                raise RldsModError(
                    f"{name!r} is ambiguous: it could be {listed(leaf.key for leaf in found)}."
                )
            self._leaf_by_name[name] = found[0]
        return self._leaf_by_name[name]

    def no_match(self, pattern: str) -> str:
        nearest = suggestion(pattern.rpartition("/")[2], (path[-1] for path in self.nodes if path))
        return f"no feature matches {pattern!r}.{nearest} The keys are: {listed(self.leaves, limit=100)}."

    def replace(self, *leaves: Leaf) -> Schema:
        """A schema with these leaves in place of those at the same paths."""
        for leaf in leaves:
            old = self.leaves.get(leaf.key)
            if (old is None or old.storage != leaf.storage) and (problem := leaf.storage_problem()):
                raise RldsModError(f"{leaf.key} cannot be {leaf.describe()}: {problem}.")
        return Schema([*self.nodes.values(), *leaves])

    def add(self, key: str, shape: Sequence[int | None], dtype: Any, doc: str = "") -> Schema:
        """A schema with one more tensor; under "steps/" it has a value for each step."""
        schema, path = self._with_parents(key)
        levels = schema.nodes[path[:-1]].levels
        encoding = "bytes" if None in shape and to_dtype(dtype).kind != "O" else "none"
        spec = {"description": doc} if doc else {}
        return schema.replace(Leaf(path, levels, spec, tuple(shape), to_dtype(dtype), encoding=encoding))

    def drop(self, *names: str) -> Schema:
        """A schema without these features, or the dicts that they leave empty."""
        return self._without([node.path for name in names for node in self.match(name)])

    def move(self, node: Node, key: str) -> Schema:
        """A schema in which `node`, with all that it holds, is called `key`."""
        schema, path = self._with_parents(key)
        if path[: len(node.path)] == node.path:
            raise RldsModError(f"{node.key} cannot move inside itself.")
        if schema.nodes[path[:-1]].levels != self.nodes[node.path[:-1]].levels:
            raise RldsModError(f"{node.key} cannot become {key}: it would enter or leave a sequence.")
        shift = len(path) - len(node.path)
        moved = [
            dataclasses.replace(
                inner,
                path=path + inner.path[len(node.path) :],
                levels=tuple(
                    dataclasses.replace(level, depth=level.depth + shift * (level.depth >= len(node.path)))
                    for level in inner.levels
                ),
            )
            for inner in self.nodes.values()
            if inner.is_under(node.path)
        ]
        return Schema([*schema.nodes.values(), *moved])._without([node.path])

    def _without(self, paths: list[Path]) -> Schema:
        kept = {p: node for p, node in self.nodes.items() if not any(node.is_under(path) for path in paths)}
        for path in paths:
            while (path := path[:-1]) and not any(other[:-1] == path for other in kept):
                kept.pop(path, None)
        return Schema(kept.values())

    def _with_parents(self, key: str) -> tuple[Schema, Path]:
        """The path of a new feature called `key`, and this schema with every dict above it."""
        nodes = {node.key: node for node in self.nodes.values()}
        first = key.partition("/")[0]
        if "/" in key and first not in nodes and f"steps/{first}" in nodes:
            key = f"steps/{key}"
        if key in nodes:
            raise RldsModError(f"there is already a feature {key}.")
        parent = max((n for n in nodes.values() if key.startswith(f"{n.key}/") or not n.path), key=_depth)
        names = tuple(key.removeprefix(f"{parent.key}/").split("/"))
        if isinstance(parent, Leaf) or "" in names:
            raise RldsModError(f"{key!r} cannot name a new feature.")
        parents = [Node(parent.path + names[:end], parent.levels) for end in range(1, len(names))]
        return Schema([*self.nodes.values(), *parents]), parent.path + names


def _depth(node: Node) -> int:
    return len(node.path)


def describe_changes(before: Schema, after: Schema) -> list[str]:
    lines = []
    for key in sorted(before.leaves.keys() | after.leaves.keys()):
        old, new = before.leaves.get(key), after.leaves.get(key)
        if old and new and old.describe() != new.describe():
            lines.append(f"~ {key}: {old.describe()} -> {new.describe()}")
        elif old and not new:
            lines.append(f"- {key}: {old.describe()}")
        elif new and not old:
            lines.append(f"+ {key}: {new.describe()}")
    return lines
