"""A dataset's feature tree, and the ways that users name its parts."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from functools import cached_property
from types import EllipsisType
from typing import Literal

from numpy.typing import DTypeLike

from rlds_dataset_mod.episodes.leaf import Leaf, Node, Path, to_dtype
from rlds_dataset_mod.errors import RldsModError, listed, suggestion


def is_glob(pattern: str) -> bool:
    return any(character in pattern for character in "*?[")


class _Index:
    """Makes each look-up in a schema take the same time, however many features it has."""

    def __init__(self, nodes: Iterable[Node]) -> None:
        self.children: dict[Path, list[Node]] = {}
        self.leaves_under: dict[Path, list[Leaf]] = {}
        self.by_key: dict[str, list[Node]] = {}
        self.by_ending: dict[str, list[Node]] = {}
        self.by_alias: dict[str, Leaf] = {}
        for node in nodes:
            if not node.path:
                continue
            self.children.setdefault(node.path[:-1], []).append(node)
            self.by_key.setdefault(node.key, []).append(node)
            ending = node.key
            while ending := ending.partition("/")[2]:
                self.by_ending.setdefault(ending, []).append(node)
            if isinstance(node, Leaf):
                if node.alias:
                    self.by_alias[node.alias] = node
                for depth in range(len(node.path) + 1):
                    self.leaves_under.setdefault(node.path[:depth], []).append(node)


class Schema:
    """Immutable. `leaves` maps each feature's full key, such as "steps/observation/image", to its Leaf.

    `fps` is the number of steps a second and `robot` the type of robot; each is None where it is unknown.
    `assumed_fps` is the last known rate, after a mod that may have changed it made `fps` unknown.
    """

    def __init__(
        self,
        nodes: Iterable[Node],
        *,
        fps: float | None = None,
        robot: str | None = None,
        assumed_fps: float | None = None,
    ) -> None:
        self.fps, self.robot, self.assumed_fps = _plain_rate(fps), robot, _plain_rate(assumed_fps)
        self.nodes = {node.path: node for node in nodes}
        self.leaves = {node.key: node for node in self.nodes.values() if isinstance(node, Leaf)}
        self._leaf_by_name: dict[str, Leaf] = {}

    def with_nodes(self, nodes: Iterable[Node]) -> Schema:
        """Other features, at the same rate and of the same robot."""
        return Schema(nodes, fps=self.fps, robot=self.robot, assumed_fps=self.assumed_fps)

    def with_meaning(
        self,
        *,
        fps: float | EllipsisType | None = ...,
        robot: str | EllipsisType | None = ...,
        assumed_fps: float | EllipsisType | None = ...,
    ) -> Schema:
        """A copy with what is given; None means unknown. Giving `fps` ends an earlier assumption."""
        if assumed_fps is ...:
            assumed_fps = self.assumed_fps if fps is ... else None
        return Schema(
            self.nodes.values(),
            fps=self.fps if fps is ... else fps,
            robot=self.robot if robot is ... else robot,
            assumed_fps=assumed_fps,
        )

    def subsampled(self, every: float) -> Schema:
        """A copy whose rate is that of keeping one step in `every`."""
        fps, assumed = (rate and rate / every for rate in (self.fps, self.assumed_fps))
        return self.with_meaning(fps=fps, assumed_fps=assumed)

    @property
    def is_rlds(self) -> bool:
        return any(leaf.per_step for leaf in self.leaves.values())

    @cached_property
    def step_leaves_by_cost(self) -> list[Leaf]:
        """The step features, with those that are cheapest to read first."""
        leaves = (leaf for leaf in self.leaves.values() if leaf.per_step)
        return sorted(leaves, key=lambda leaf: (leaf.shape != (), leaf.is_blob or leaf.is_text))

    @cached_property
    def _index(self) -> _Index:
        return _Index(self.nodes.values())

    def children(self, path: Path) -> list[Node]:
        return list(self._index.children.get(path, ()))

    def leaves_under(self, path: Path) -> list[Leaf]:
        return list(self._index.leaves_under.get(path, ()))

    def match(self, pattern: str) -> list[Node]:
        """The leaves or dicts that a key, an unambiguous ending of one, an alias or a glob names."""
        for full_key in (pattern, f"steps/{pattern}"):
            if exact := self._index.by_key.get(full_key):
                return list(exact)
        if aliased := self._index.by_alias.get(pattern):
            return [aliased]
        endings = list(self._index.by_ending.get(pattern, ()))
        if len(endings) > 1:
            raise RldsModError(f"{pattern!r} is ambiguous: it could be {listed(n.key for n in endings)}.")
        if endings or not is_glob(pattern):
            return endings
        nodes = (node for node in self.nodes.values() if node.path)
        found = [n for n in nodes if fnmatchcase(n.key, pattern) or fnmatchcase(n.key, f"*/{pattern}")]
        return found or [leaf for alias, leaf in self._index.by_alias.items() if fnmatchcase(alias, pattern)]

    def find(self, pattern: str) -> list[Leaf]:
        """The leaves that `pattern` names, those inside a dict included."""
        return list(
            {leaf.key: leaf for n in self.match(pattern) for leaf in self.leaves_under(n.path)}.values()
        )

    def require(self, pattern: str, flag: str = "") -> list[Leaf]:
        """Like `find`, but finding nothing is an error, which names the `flag` that gave the pattern."""
        if found := self.find(pattern):
            return found
        raise RldsModError(f"{flag}: " * bool(flag) + self.no_match(pattern))

    def leaf(self, name: str) -> Leaf:
        """The one leaf that `name` means."""
        if name not in self._leaf_by_name:
            found = self.require(name)
            if len(found) > 1:
                raise RldsModError(
                    f"{name!r} is ambiguous: it could be {listed(leaf.key for leaf in found)}."
                )
            self._leaf_by_name[name] = found[0]
        return self._leaf_by_name[name]

    def no_match(self, pattern: str, kind: str = "feature") -> str:
        nearest = suggestion(pattern.rpartition("/")[2], (path[-1] for path in self.nodes if path))
        return f"no {kind} matches {pattern!r}.{nearest} The keys are: {listed(self.leaves, limit=100)}."

    def replace(self, *leaves: Leaf) -> Schema:
        """A schema with these leaves in place of those at the same paths."""
        for leaf in leaves:
            old = self.leaves.get(leaf.key)
            if (old is None or old.storage != leaf.storage) and (problem := leaf.storage_problem()):
                raise RldsModError(f"{leaf.key} cannot be {leaf.describe()}: {problem}.")
        return self.with_nodes([*self.nodes.values(), *leaves])

    def add(
        self,
        key: str,
        shape: Sequence[int | None],
        dtype: DTypeLike,
        doc: str = "",
        *,
        kind: Literal["tensor", "image"] = "tensor",
        encoding: str | None = None,
    ) -> Schema:
        """A schema with one more feature; under "steps/" it has a value for each step.

        `encoding` is "png" (the default) or "jpeg" for an image, and may be "bytes" or "zlib" for a tensor.
        """
        if kind not in ("tensor", "image"):
            raise RldsModError(f'the kind of {key} must be "tensor" or "image", not {kind!r}.')
        schema, path = self._with_parents(key)
        levels = schema.nodes[path[:-1]].levels
        is_image, is_packed = kind == "image", None in shape and to_dtype(dtype).kind != "O"
        encoding = encoding or ("png" if is_image else "bytes" if is_packed else "none")
        spec = {"description": doc} if doc else {}
        leaf = Leaf(path, levels, spec, tuple(shape), to_dtype(dtype), kind, encoding, format_chosen=is_image)
        return schema.replace(leaf)

    def drop(self, *names: str) -> Schema:
        """A schema without these features, or the dicts that they leave empty."""
        return self._without([node.path for name in names for node in self.match(name)])

    def move(self, node: Node, key: str) -> Schema:
        """A schema in which `node`, with all that it holds, is called `key`."""
        rest = self
        if key.startswith(f"{node.key}/"):  # It moves into a new dict that takes its name.
            if len(node.levels) > len(self.nodes[node.path[:-1]].levels) and not isinstance(node, Leaf):
                raise RldsModError(f"{node.key} is a sequence, which cannot move inside itself.")
            rest = self.with_nodes(other for other in self.nodes.values() if not other.is_under(node.path))
        schema, path = rest._with_parents(key)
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
        moved = [inner.replace(alias=None) if isinstance(inner, Leaf) else inner for inner in moved]
        result = self.with_nodes([*schema.nodes.values(), *moved])
        return result._without([node.path]) if rest is self else result

    def _without(self, paths: list[Path]) -> Schema:
        kept = {p: node for p, node in self.nodes.items() if not any(node.is_under(path) for path in paths)}
        for path in paths:
            while (path := path[:-1]) and not any(other[:-1] == path for other in kept):
                kept.pop(path, None)
        return self.with_nodes(kept.values())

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
        return self.with_nodes([*self.nodes.values(), *parents]), parent.path + names


def _plain_rate(rate: float | None) -> float | None:
    """A whole rate is an int, so that it is shown and stored as 15 and not as 15.0."""
    if rate is None:
        return None
    if not 0 < rate < math.inf:
        raise RldsModError(f"a rate must be a positive number of steps a second, not {rate}.")
    return int(rate) if rate == int(rate) else float(rate)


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
