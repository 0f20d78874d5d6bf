"""Saves what users' mods can change as they run, so that a preview or an earlier split leaves no trace.

Everything is put back in place, since a mod may hold the same set in an attribute, a global and a closure.
"""

from __future__ import annotations

import copy
import inspect
import itertools
import random
import types
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import numpy as np

from rlds_dataset_mod.mods.loading.ownership import is_library, module_of
from rlds_dataset_mod.mods.loading.reach import names_used, reached_from

_ABSENT = object()
_ITERATORS: tuple[type, ...] = (
    itertools.count,
    itertools.cycle,
    type(iter([])),
    type(iter(())),
    type(iter(range(0))),
)


@contextmanager
def state_restored(mods: Sequence[object]) -> Iterator[None]:
    """Undoes what the block does to the attributes, globals and containers that `mods` reach."""
    restorers = list(_restorers(reached_from(list(mods)))) if mods else []
    try:
        yield
    finally:
        for restore in restorers:
            restore()


def _restorers(reached: list[object]) -> Iterator[Callable[[], object]]:
    yield partial(random.setstate, random.getstate())
    yield partial(np.random.set_state, np.random.get_state())
    for item in reached:
        if isinstance(item, dict):
            yield partial(_refill, item, {key: _unspent(value) for key, value in item.items()})
        elif isinstance(item, set | list | deque | bytearray):
            yield partial(_refill, item, list(item))
        elif type(item) is np.ndarray and item.flags.writeable:
            yield partial(np.copyto, item, item.copy())
        elif isinstance(item, random.Random) and not isinstance(item, random.SystemRandom):
            yield partial(item.setstate, item.getstate())
        elif isinstance(item, np.random.RandomState):
            yield partial(item.set_state, item.get_state(legacy=False))
        elif isinstance(item, np.random.Generator):
            yield partial(setattr, item.bit_generator, "state", item.bit_generator.state)
        elif isinstance(item, types.FunctionType) and not is_library(module_of(item)):
            yield from _function_restorers(item)
        elif _is_users(item):
            yield partial(_set_attributes, item, {k: _unspent(v) for k, v in _attributes(item).items()})


def _is_users(item: object) -> bool:
    if inspect.ismodule(item):
        return not is_library(item.__name__) and item.__name__ != "__main__"
    kind = item if inspect.isclass(item) else type(item)
    return hasattr(kind, "mod_dataset") or kind is types.SimpleNamespace or not is_library(module_of(kind))


def _function_restorers(function: types.FunctionType) -> Iterator[Callable[[], object]]:
    namespace = function.__globals__
    saved = {name: _unspent(namespace.get(name, _ABSENT)) for name in names_used(function.__code__)}
    yield partial(_set_globals, namespace, saved)
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # It is empty.
            yield partial(setattr, cell, "cell_contents", _unspent(cell.cell_contents))


def _unspent(value: object) -> object:
    """An iterator cannot be wound back, so a copy takes its place."""
    with suppress(TypeError):
        return copy.copy(value) if type(value) in _ITERATORS else value
    return value


def _refill(container: Any, items: Any) -> None:
    if isinstance(container, dict):
        if container.keys() != items.keys() or any(container[k] is not v for k, v in items.items()):
            container.clear()
            for key, value in items.items():
                container[key] = value
    elif len(container) != len(items) or any(a is not b for a, b in zip(container, items, strict=True)):
        container.clear()
        (container.update if isinstance(container, set) else container.extend)(items)


def _set_globals(namespace: dict[str, object], saved: Mapping[str, object]) -> None:
    for name, value in saved.items():
        if value is _ABSENT:
            namespace.pop(name, None)
        else:
            namespace[name] = value


def _attributes(owner: object) -> dict[str, object]:
    slots = [] if inspect.isclass(owner) else getattr(type(owner), "__slots__", ())
    found = {name: getattr(owner, name) for name in slots if hasattr(owner, name)}
    found.update(getattr(owner, "__dict__", {}))
    return {name: value for name, value in found.items() if not name.startswith(("__", "_abc"))}


def _set_attributes(owner: object, saved: Mapping[str, object]) -> None:
    # Past a frozen dataclass's own __setattr__.
    plain: Any = type if inspect.isclass(owner) else object
    current = _attributes(owner)
    for name in current.keys() - saved.keys():
        if not inspect.ismodule(current[name]):  # A submodule is not imported a second time.
            plain.__delattr__(owner, name)
    for name, value in saved.items():
        if current.get(name, _ABSENT) is not value:
            plain.__setattr__(owner, name, value)


def attribute_sizes(mod: object) -> dict[str, object]:
    """A cheap summary of a mod's attributes, which changes when the mod remembers something."""
    owners = [mod, *(base for base in type(mod).__mro__ if not is_library(module_of(base)))]
    return {name: _summary(value) for owner in owners[::-1] for name, value in _attributes(owner).items()}


def _summary(value: object) -> object:
    if isinstance(value, dict | set | list | deque):
        items = value.values() if isinstance(value, dict) else value
        return len(value), [_size(item) for item in itertools.islice(items, 100)]
    if isinstance(value, np.random.Generator):
        return repr(value.bit_generator.state)
    if isinstance(value, random.Random) and not isinstance(value, random.SystemRandom):
        return value.getstate()
    return _size(value)


def _size(value: object) -> object:
    if isinstance(value, np.ndarray) and value.size <= 1024:
        return value.tobytes()
    if isinstance(value, int | float | str | bytes | itertools.count):
        return repr(value)
    return len(value) if isinstance(value, dict | set | list | deque) else id(value)
