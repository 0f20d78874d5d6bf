"""A hash of users' code and the values that it reaches, the same in every process that runs it.

Source text will not do: a notebook's classes have none, and it misses attributes set at run time.
"""

from __future__ import annotations

import dis
import enum
import functools
import hashlib
import importlib.machinery
import inspect
import os
import re
import sys
import sysconfig
import types
from collections import deque
from collections.abc import ItemsView, Iterator, KeysView, Mapping, ValuesView
from contextlib import contextmanager, suppress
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
def ignoring_changes_by_the_run() -> Iterator[None]:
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


def reached_from(value: Any) -> list[Any]:
    """The functions, classes, modules and containers that `value`'s fingerprint covers."""
    seen: dict[int, Any] = {}
    deque(_tokens(value, seen), maxlen=0)
    return list(seen.values())


def is_ours(value: Any) -> bool:
    return (getattr(value, "__module__", None) or "").partition(".")[0] == "rlds_dataset_mod"


def _is_installed(file: str) -> bool:
    return any(folder in file for folder in _LIBRARY_FOLDERS)


def is_library(module_name: str) -> bool:
    file = getattr(sys.modules.get(module_name), "__file__", None) or ""
    is_installed = module_name != "__main__" and _is_installed(file)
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
    if isinstance(value, list | tuple | deque | KeysView | ValuesView | ItemsView | bytearray):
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
    if is_library(value.__module__) and not is_mod:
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
    if is_library(function.__module__ or ""):
        return own
    names = names_used(function.__code__)
    reached = {name: function.__globals__[name] for name in names if name in function.__globals__}
    cells = [cell.cell_contents for cell in function.__closure__ or () if cell != types.CellType()]
    members = [_members_used(item, names) for item in (*reached.values(), *cells)]
    return [*own, reached, cells, members, _imported_sources(function.__code__)]


def _members_used(item: Any, names: list[str]) -> Mapping[str, Any]:
    """What code that mentions `names` can read from a module of the user's, or from parsed flags."""
    if isinstance(item, types.ModuleType) and (
        item.__name__ == "absl.flags" or not is_library(item.__name__)
    ):
        members = {name: vars(item)[name] for name in names if name in vars(item)}
        # Without the name just used, so that modules that import each other do not loop.
        return {
            name: [member, _members_used(member, [n for n in names if n != name])]
            for name, member in members.items()
        }
    if type(item).__name__ == "FlagValues":
        return {name: item[name].value for name in names if name in item}
    return {}


def _imported_sources(code: types.CodeType) -> list[bytes]:
    """The text of the user's modules that a function imports when it runs, found without importing them."""
    sources = []
    for name in _imported_names(code):
        file = _module_file(name)
        if file and file.endswith(".py") and "rlds_dataset_mod" not in name and not _is_installed(file):
            with open(file, "rb") as source:
                sources.append(source.read())
    return sources


def _imported_names(code: types.CodeType) -> Iterator[str]:
    for inner in filter(inspect.iscode, code.co_consts):
        yield from _imported_names(inner)
    module = ""
    for instruction in dis.get_instructions(code):
        if instruction.opname == "IMPORT_NAME":
            module = instruction.argval
            yield module
        elif instruction.opname == "IMPORT_FROM":
            yield f"{module}.{instruction.argval}"


def _module_file(name: str) -> str | None:
    folders, spec = sys.path, None
    for part in name.split("."):
        spec = importlib.machinery.PathFinder.find_spec(part, folders) if part else None
        if spec is None:
            return None
        folders = list(spec.submodule_search_locations or ())
    return spec.origin if spec else None


def names_used(code: types.CodeType) -> list[str]:
    inner = [
        name
        for constant in code.co_consts
        if isinstance(constant, types.CodeType)
        for name in names_used(constant)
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
    if hasattr(kind, "__array__"):  # Tensors and data frames.
        with suppress(Exception):
            return [np.asarray(value)]
    if hasattr(kind, "download_and_prepare") and hasattr(kind, "data_dir"):  # A TFDS builder.
        return [os.fspath(value.data_dir)]
    slots = [
        name
        for name in dir(kind)
        if inspect.ismemberdescriptor(getattr(kind, name, None)) and name[:2] != "__"
    ]
    attributes = {**{name: getattr(value, name, None) for name in slots}, **getattr(value, "__dict__", {})}
    if "__wrapped__" in attributes:  # tf.function, functools.cache and the like.
        return [attributes["__wrapped__"]]
    if is_ours(kind) or not is_library(kind.__module__) or hasattr(kind, "mod_dataset"):
        if is_ours(kind.__init__):  # Its private attributes are ours to rename, and follow from these.
            attributes = {
                name: item for name, item in attributes.items() if name[0] != "_" or name == "_arguments"
            }
        return [kind, attributes]
    # A library's objects, such as models and locks, hold state that differs from one process to the next.
    return [attributes] if kind.__name__ in ("Namespace", "SimpleNamespace") else []
