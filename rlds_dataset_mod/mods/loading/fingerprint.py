"""A hash of users' code and the values that it reaches, the same in every process that runs it.

Source text will not do: a notebook's classes have none, and it misses attributes set at run time.
"""

from __future__ import annotations

import hashlib
import io
import os
import random
import re
import secrets
import sys
import types
from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

import numpy as np

from rlds_dataset_mod.mods.loading.ownership import is_library, is_ours, module_of
from rlds_dataset_mod.mods.loading.reach import PLAIN, UNSHARED, Reach, closure_of

# Objects of these modules steer how work is done, and hold nothing that decides its result.
_MACHINERY = {
    "_thread",
    "threading",
    "logging",
    "queue",
    "_queue",
    "concurrent",
    "os",
    "tqdm",
    "absl",
    "_abc",
}
# Each element of a set is walked on its own, so sets that lead to each other can take exponential time.
_MAX_NESTED_SETS = 20_000
_THIS_PROCESS = secrets.token_hex()


class Fingerprint(NamedTuple):
    text: str
    # The types of the values that could not be looked into. With any, no other process gets the same text.
    unidentified: tuple[str, ...] = ()

    def warning(self, owner: str) -> str | None:
        if not self.unidentified:
            return None
        return (
            f"{owner} holds a {' and a '.join(self.unidentified)}, whose contents cannot be identified, so a "
            "later run will neither resume this job nor take it for done. Create it on first use."
        )


# What a fingerprint was before a run in this process changed it; and those taken during the current run.
_before_its_run: dict[Fingerprint, Fingerprint] = {}
_taken: ContextVar[list[tuple[Callable[[], Fingerprint], Fingerprint]] | None] = ContextVar(
    "_taken", default=None
)


def identify(value: object, trusts_unidentified: bool = False) -> Fingerprint:
    """`trusts_unidentified` counts only the type of a value that cannot be looked into."""
    return remembered(lambda: _Hasher(trusts_unidentified).fingerprint(value))


def fingerprint(value: object) -> str:
    return identify(value).text


@contextmanager
def ignoring_changes_by_the_run() -> Iterator[None]:
    """A mod that fills a cache or loads a model during the block is still the same mod afterwards."""
    taken: list[tuple[Callable[[], Fingerprint], Fingerprint]] = []
    token = _taken.set(taken)
    try:
        yield
    finally:
        _taken.reset(token)
        _before_its_run.update((compute(), before) for compute, before in taken)


def remembered(compute: Callable[[], Fingerprint]) -> Fingerprint:
    current = compute()
    result = _before_its_run.get(current, current)
    if (taken := _taken.get()) is not None:
        taken.append((compute, result))
    return result


def hash_tokens(tokens: Iterable[str]) -> str:
    hasher = hashlib.sha256()
    for token in tokens:
        hasher.update(token.encode(errors="backslashreplace") + b"\0")
    return hasher.hexdigest()[:16]


def array_parts(array: np.ndarray) -> list[object]:
    content = array.tolist() if array.dtype == object else hashlib.sha256(array.tobytes()).digest()
    return [array.dtype, array.shape, content]


def _is_global_generator(value: object) -> bool:
    """`from random import choice` reaches one, and each process seeds it differently."""
    return any(value is getattr(method, "__self__", None) for method in (random.random, np.random.random))


def _is_log(file: io.IOBase) -> bool:
    return file in (sys.stdout, sys.stderr) or file.closed or not file.readable()


class _Hasher:
    def __init__(self, trusts_unidentified: bool) -> None:
        self._trusts_unidentified = trusts_unidentified
        self._unidentified: set[str] = set()
        self._nested_sets = 0
        self._reach = Reach()

    def fingerprint(self, value: object) -> Fingerprint:
        try:
            digest = hash_tokens(self._tokens(value, ChainMap()))
        except RecursionError:
            self._unidentified.add("deeply nested value")
            digest = hash_tokens([_THIS_PROCESS, str(id(value))])
        # The prefix keeps it from ever equalling a fingerprint of release 0.1.0.
        return Fingerprint(f"2-{digest}", tuple(sorted(self._unidentified)))

    def _tokens(self, value: object, seen: ChainMap[int, tuple[str, object]]) -> Iterator[str]:
        if isinstance(value, re.Pattern):  # Its repr is cut short.
            value = ("pattern", value.pattern, value.flags)
        if isinstance(value, PLAIN):
            yield repr(os.fspath(value) if isinstance(value, os.PathLike) else value)
            return
        if not isinstance(value, UNSHARED):
            if id(value) in seen:
                yield seen[id(value)][0]
                return
            # The value is held, so that its id is not reused.
            seen[id(value)] = f"again {len(seen.maps)}.{len(seen.maps[0])}", value
        yield f"{type(value).__qualname__}("
        if isinstance(value, set | frozenset):
            self._nested_sets += len(seen.maps) > 2
            if self._nested_sets > _MAX_NESTED_SETS:
                raise RecursionError
            yield from sorted(hash_tokens(self._tokens(item, seen.new_child())) for item in value)
        else:
            for part in self._parts(value):
                yield from self._tokens(part, seen)
        yield ")"

    def _parts(self, value: object) -> list[object]:
        if isinstance(value, np.ndarray):
            return [*array_parts(value), getattr(value, "mask", None)]
        parts = self._reach.parts_of(value)
        if parts is None:
            return self._library_object_parts(value)
        if isinstance(value, types.CodeType):
            return [*parts, value.co_argcount, getattr(value, "co_exceptiontable", b"")]
        if isinstance(value, types.FunctionType) and not is_ours(value):
            if not is_library(module_of(value)):
                return [*parts, vars(value)]
            # A library's function holds the user's values only if a call made it.
            return [*parts, value.__qualname__, closure_of(value) if "<locals>" in value.__qualname__ else ()]
        if isinstance(value, dict | list | tuple) and type(value) not in (dict, list, tuple):
            return [
                *parts,
                type(value),
                getattr(value, "default_factory", None),
                getattr(value, "__dict__", None),
            ]
        return parts

    def _library_object_parts(self, value: object) -> list[object]:
        """What pickle would store of a date, a seeded generator, a model's weights and the like."""
        kind = type(value)
        if module_of(kind).partition(".")[0] in _MACHINERY or _is_global_generator(value):
            return []
        if isinstance(value, io.IOBase) and _is_log(value):
            return []
        try:
            reduced = value.__reduce_ex__(4)
            if isinstance(reduced, str):
                return [module_of(value), reduced]
            return [*reduced[:3], *(list(items or ()) for items in reduced[3:5])]
        except MemoryError:
            raise
        except Exception:  # Libraries refuse with errors of every type.
            if self._trusts_unidentified:
                return []
            self._unidentified.add(kind.__qualname__)
            return [_THIS_PROCESS, id(value)]
