"""A hash of users' code and the values that it reaches, the same in every process that runs it.

Source text will not do: a notebook's classes have none, and it misses attributes set at run time.
"""

from __future__ import annotations

import enum
import functools
import hashlib
import inspect
import os
import re
import sys
import sysconfig
import types
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

_PLAIN = (type(None), bool, int, float, complex, str, bytes, range, slice, enum.Enum, os.PathLike, re.Pattern)
_LIBRARY_FOLDERS = (sysconfig.get_path("stdlib") + os.sep, f"{os.sep}site-packages{os.sep}")


# What a fingerprint was before a run in this process changed it; and those taken during the current run.
_before_its_run: dict[str, str] = {}
_taken: ContextVar[list[tuple[Any, str]] | None] = ContextVar("_taken", default=None)


def fingerprint(value: Any) -> str:
    current = _hash(value)
    result = _before_its_run.get(current, current)
    if (taken := _taken.get()) is not None:
        taken.append((value, result))
    return result


@contextmanager
def forgiving_own_changes() -> Iterator[None]:
    """A mod that fills a cache or loads a model during the block is still the same mod afterwards."""
    taken: list[tuple[Any, str]] = []
    token = _taken.set(taken)
    try:
        yield
    finally:
        _taken.reset(token)
        _before_its_run.update((_hash(value), before) for value, before in taken)


def _hash(value: Any) -> str:
    hasher = hashlib.sha256()
    for token in _tokens(value, {}):
        hasher.update(token if isinstance(token, bytes) else token.encode(errors="backslashreplace"))
        hasher.update(b"\0")
    return hasher.hexdigest()[:16]


def is_ours(value: Any) -> bool:
    return (getattr(value, "__module__", None) or "").partition(".")[0] == "rlds_dataset_mod"


def _is_library(module_name: str) -> bool:
    file = getattr(sys.modules.get(module_name), "__file__", None) or ""
    is_installed = module_name != "__main__" and any(folder in file for folder in _LIBRARY_FOLDERS)
    return is_installed or module_name.partition(".")[0] in ("rlds_dataset_mod", *sys.builtin_module_names)


def _tokens(value: Any, seen: dict[int, Any]) -> Iterator[str | bytes]:
    if isinstance(value, (*_PLAIN, np.generic, np.dtype)):
        yield repr(value)
        return
    # Equal tuples may or may not be one object, depending on whether the code came from a .pyc file.
    if not isinstance(value, tuple | frozenset | types.CodeType):
        if id(value) in seen:
            return
        seen[id(value)] = value  # Held, so that its id is not reused.
    yield type(value).__qualname__
    for part in _parts(value):
        yield from _tokens(part, seen)


def _parts(value: Any) -> list[Any]:
    if isinstance(value, np.ndarray):
        return [
            value.dtype,
            value.shape,
            value.tolist() if value.dtype == object else hashlib.sha256(value.tobytes()).digest(),
        ]
    if isinstance(value, dict | types.MappingProxyType):
        return list(value.items())
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, set | frozenset):
        return sorted(map(_hash, value))
    if isinstance(value, types.CodeType):
        return [value.co_code, value.co_names, value.co_consts]
    if isinstance(value, types.ModuleType):
        return [value.__name__]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, types.MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, property):
        return [value.fget]
    if inspect.isclass(value):
        return _class_parts(value)
    if isinstance(value, types.FunctionType):
        return _function_parts(value)
    return _object_parts(value)


def _class_parts(value: type) -> list[Any]:
    if is_ours(value):
        return [
            value.__qualname__,
            {name: item for name, item in vars(value).items() if _is_setting(name, item)},
        ]
    is_mod = hasattr(value, "mod_dataset")
    if _is_library(value.__module__) and not is_mod:
        return [value.__qualname__]
    members = {
        name: item
        for name, item in vars(value).items()
        if name != "_abc_impl" and (not name.startswith("__") or inspect.isfunction(item))
    }
    return [members, value.__bases__]


def _is_setting(name: str, item: Any) -> bool:
    """Whether this attribute of one of our classes is for users to change, or is a method that they did."""
    function = getattr(item, "__func__", item)
    return name in ("MAX_RES", "FLIP_KEYS") or (inspect.isfunction(function) and not is_ours(function))


def _function_parts(function: types.FunctionType) -> list[Any]:
    if is_ours(function):
        return [function.__qualname__]
    own = [function.__code__, function.__defaults__, function.__kwdefaults__]
    if _is_library(function.__module__ or ""):
        return own
    names = _names_used(function.__code__)
    reached = {name: function.__globals__[name] for name in names if name in function.__globals__}
    cells = [cell.cell_contents for cell in function.__closure__ or () if cell != types.CellType()]
    members = [_members_used(item, names) for item in (*reached.values(), *cells)]
    return [*own, reached, cells, members]


def _members_used(item: Any, names: list[str]) -> Mapping[str, Any]:
    """What code that mentions `names` can read from a module of the user's, or from parsed flags."""
    if isinstance(item, types.ModuleType) and not _is_library(item.__name__):
        return {name: vars(item)[name] for name in names if name in vars(item)}
    if type(item).__name__ == "FlagValues":
        return {name: item[name].value for name in names if name in item}
    return {}


def _names_used(code: types.CodeType) -> list[str]:
    inner = [
        name
        for constant in code.co_consts
        if isinstance(constant, types.CodeType)
        for name in _names_used(constant)
    ]
    return [*code.co_names, *inner]


def _object_parts(value: Any) -> list[Any]:
    kind = type(value)
    if isinstance(value, classmethod | staticmethod):
        return [value.__func__]
    if kind.__name__ == "FlagValues":
        return []
    if kind.__name__ == "FlagHolder":
        return [value.value]
    if kind.__name__ == "EagerTensor":
        return [value.numpy()]
    if hasattr(kind, "download_and_prepare") and hasattr(kind, "data_dir"):  # A TFDS builder.
        return [os.fspath(value.data_dir)]
    attributes = getattr(value, "__dict__", {})
    if "__wrapped__" in attributes:  # tf.function, functools.cache and the like.
        return [attributes["__wrapped__"]]
    if is_ours(kind) or not _is_library(kind.__module__) or hasattr(kind, "mod_dataset"):
        if is_ours(kind.__init__):  # Its private attributes are ours to rename, and follow from these.
            attributes = {
                name: item for name, item in attributes.items() if name[0] != "_" or name == "_arguments"
            }
        return [kind, attributes]
    return [attributes] if kind.__name__ in ("Namespace", "SimpleNamespace") else []
