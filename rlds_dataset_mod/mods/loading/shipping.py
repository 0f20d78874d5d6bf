"""Sends users' code to workers as it is at this moment."""

from __future__ import annotations

import inspect
import io
import marshal
import pickle
import sys
import types
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, Generic, TypeVar

import cloudpickle

from rlds_dataset_mod.errors import RldsModError
from rlds_dataset_mod.mods.blame import blame
from rlds_dataset_mod.mods.loading.live_state import capture, parsed_flags, restore_flags
from rlds_dataset_mod.mods.loading.ownership import is_library, is_ours
from rlds_dataset_mod.mods.loading.plugins import Plugin
from rlds_dataset_mod.mods.loading.reach import reached_from
from rlds_dataset_mod.mods.loading.table import mod_table

T = TypeVar("T")

# An executor may unpickle these for every task, and a worker should load its models only once.
# A job has up to two: its mods, and the function that loads its episodes.
_KEPT_OPEN = 2
_last_opened: dict[bytes, Any] = {}


class Shippable(Generic[T]):
    """Holds `content` itself until it is pickled, so that a run in this process needs nothing pickled.

    `code` is the mods or functions in it that may be the user's.
    """

    def __init__(self, content: T, code: Sequence[object], plugins: Sequence[Plugin] = ()) -> None:
        self._content: T | None = content
        self._code, self._plugins = code, plugins
        self._packed = b""

    def __getstate__(self) -> dict[str, object]:
        self._packed = self._packed or self._pack()
        return {"_content": None, "_plugins": self._plugins, "_packed": self._packed}

    def open(self) -> T:
        if self._content is not None:
            return self._content
        if self._packed not in _last_opened:
            for oldest in list(_last_opened)[: 1 - _KEPT_OPEN]:
                del _last_opened[oldest]
            _last_opened[self._packed] = self._unpack()
        return _last_opened[self._packed]

    def _pack(self) -> bytes:
        # Only the user's code can reach flags, or mods that the job does not name. Sending those with
        # every job would have workers import whatever they import, TensorFlow included.
        has_users_code = not all(map(is_ours, self._code))
        registry = dict(mod_table()) if has_users_code else {}
        reached = reached_from([self._code, registry])
        plugin_names = [plugin.module_name for plugin in self._plugins]
        modules = [module for module in _users_modules(reached) if module.__name__ not in plugin_names]
        importable = [module for module in modules if _is_importable(module.__name__)]
        with _by_value([module for module in modules if module not in importable]):
            flags = parsed_flags(_can_pickle) if has_users_code else {}
            registry = {name: mod for name, mod in registry.items() if _can_pickle(mod)}
            state = capture(reached, importable, _can_pickle)
            try:
                return _dumps((self._content, registry, state, flags))
            except MemoryError:
                raise
            except Exception as error:
                raise RldsModError(
                    f"Your code cannot be sent to worker processes ({error}). Create models, locks and open "
                    "files in a mod's setup() or on first use, or run with --n_workers=1."
                ) from error

    def _unpack(self) -> T:
        for plugin in self._plugins:
            plugin.load(in_worker=True)
        with blame("loading your code in a worker"):
            content, registry, state, flags = pickle.loads(self._packed)
            state.restore()
        if flags:  # Last, because the modules imported above define flags with their defaults.
            restore_flags(flags)
        mod_table().update(registry)
        return content


def _users_modules(reached: Sequence[object]) -> list[types.ModuleType]:
    names = {
        item.__name__ if inspect.ismodule(item) else item.__module__
        for item in reached
        if inspect.ismodule(item) or inspect.isclass(item) or inspect.isfunction(item)
    }
    return [
        sys.modules[name]
        for name in sorted(names & sys.modules.keys() - {"__main__"})
        if not is_library(name)
    ]


def _is_importable(name: str) -> bool:
    """False for a module that was loaded from a path, as an earlier run's plugin was."""
    return any(finder.find_spec(name.partition(".")[0], None) for finder in sys.meta_path)


@contextmanager
def _by_value(modules: Sequence[types.ModuleType]) -> Iterator[None]:
    with ExitStack() as stack:
        for module in modules:
            if module.__name__ not in cloudpickle.cloudpickle.list_registry_pickle_by_value():
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
        yield


def _can_pickle(value: object) -> bool:
    with suppress(Exception):
        return bool(_dumps(value))
    return False


def _dumps(value: object) -> bytes:
    buffer = io.BytesIO()
    _Pickler(buffer).dump(value)
    return buffer.getvalue()


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: object) -> object:
        if type(value).__name__ == "FlagValues":  # absl refuses to pickle them.
            return restore_flags, ({},)
        if isinstance(value, types.CodeType):  # cloudpickle would drop the name of its file.
            return marshal.loads, (marshal.dumps(value),)
        return super().reducer_override(value)
