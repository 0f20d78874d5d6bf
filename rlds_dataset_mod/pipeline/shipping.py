"""Sends users' code to workers as it is at this moment.

A fresh interpreter knows nothing of classes defined in a script or notebook, of class attributes
changed at run time, of additions to the registry, or of parsed flags.
"""

from __future__ import annotations

import inspect
import io
import linecache
import pickle
import sys
import types
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any, Generic, TypeVar

import cloudpickle

from rlds_dataset_mod.errors import RldsModError
from rlds_dataset_mod.mods.blame import blame
from rlds_dataset_mod.mods.fingerprint import is_ours
from rlds_dataset_mod.mods.plugins import Plugin
from rlds_dataset_mod.mods.registry import TFDS_MOD_FUNCTIONS

T = TypeVar("T")

# An executor may unpickle a parcel for every task; a worker should load its models only once.
_last_opened: dict[bytes, Any] = {}


class Parcel(Generic[T]):
    """Holds `content` itself until it is pickled, so that a run in this process needs nothing pickled."""

    def __init__(self, content: T, plugins: Sequence[Plugin] = (), mods: Iterable[Any] | None = None) -> None:
        self._content: T | None = content
        self._plugins = plugins
        self._mod_classes = None if mods is None else [type(mod) for mod in mods]
        self._packed = b""

    def __getstate__(self) -> dict[str, Any]:
        self._packed = self._packed or self._pack()
        return {"_content": None, "_plugins": self._plugins, "_packed": self._packed}

    def open(self) -> T:
        if self._content is not None:
            return self._content
        if self._packed not in _last_opened:
            _last_opened.clear()
            _last_opened[self._packed] = self._unpack()
        return _last_opened[self._packed]

    def _pack(self) -> bytes:
        # Only a function of the user's can reach mods that the job does not name; sending them to
        # every job would have workers import whatever they import, TensorFlow included.
        registry = {}
        if self._mod_classes is None or not all(map(is_ours, self._mod_classes)):
            registry = {name: mod for name, mod in TFDS_MOD_FUNCTIONS.items() if _can_pickle(mod)}
        mod_classes = [*(self._mod_classes or ()), *filter(inspect.isclass, registry.values())]
        attributes = [
            (base, name, value)
            for base in dict.fromkeys(base for mod_class in mod_classes for base in mod_class.__mro__)
            for name, value in vars(base).items()
            if _may_have_been_set(base, name, value) and _can_pickle(value)
        ]
        # A notebook's cells are in no file, and TensorFlow's AutoGraph needs their text.
        cells = {name: entry for name, entry in list(linecache.cache.items()) if entry[1:2] == (None,)}
        try:
            return _dumps((self._content, registry, attributes, cells))
        except Exception as error:
            raise RldsModError(
                f"The mods cannot be sent to worker processes ({error}). Create models, locks and open files "
                "on first use rather than up front, or run with --n_workers=1."
            ) from error

    def _unpack(self) -> T:
        for plugin in self._plugins:
            plugin.load()
        with blame("loading the mods in a worker"):
            content, registry, attributes, cells = pickle.loads(self._packed)
        TFDS_MOD_FUNCTIONS.update(registry)
        linecache.cache.update(cells)
        for base, name, value in attributes:
            setattr(base, name, value)
        return content


def _may_have_been_set(base: type, name: str, value: Any) -> bool:
    if name.startswith(("__", "_abc")) or base.__module__ in ("abc", "builtins", "typing"):
        return False
    function = getattr(value, "__func__", value)
    if inspect.isfunction(function):
        return function.__module__ != base.__module__
    return not hasattr(value, "__get__")


def _can_pickle(value: Any) -> bool:
    with suppress(Exception):
        return bool(_dumps(value))
    return False


def _dumps(value: Any) -> bytes:
    buffer = io.BytesIO()
    _Pickler(buffer).dump(value)
    return buffer.getvalue()


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        flags = sys.modules.get("absl.flags")
        if flags and isinstance(value, flags.FlagValues):  # absl refuses to pickle them.
            return _restore_flags, (_flag_values(),)
        if flags and value is flags and flags.FLAGS.is_parsed():
            return _restore_flags_module, (_flag_values(),)
        return super().reducer_override(value)


def _flag_values() -> dict[str, Any]:
    from absl.flags import FLAGS

    return {name: FLAGS[name].value for name in FLAGS if _can_pickle(FLAGS[name].value)}


def _restore_flags(values: dict[str, Any]) -> Any:
    """A set of flags of its own: the worker's global one must stay free for modules that define flags."""
    from absl import flags

    restored = flags.FlagValues()
    for name, value in values.items():
        flags.DEFINE_string(name, None, "", flag_values=restored)
        restored[name].value = value
    restored.mark_as_parsed()
    return restored


def _restore_flags_module(values: dict[str, Any]) -> Any:
    from absl import flags

    return types.SimpleNamespace(**{**vars(flags), "FLAGS": _restore_flags(values)})
