"""What users' code can reach: the functions, classes, modules and values that it refers to.

The fingerprints of release 0.1.0 are computed from these parts too, so their order and nesting are fixed.
"""

from __future__ import annotations

import dis
import enum
import functools
import importlib.machinery
import inspect
import os
import re
import sys
import types
from collections import deque
from collections.abc import Callable, ItemsView, Iterator, KeysView, Mapping, ValuesView
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from rlds_dataset_mod.mods.loading import ownership
from rlds_dataset_mod.mods.loading.ownership import is_installed, module_of

# Values that their repr describes.
PLAIN = (
    *(type(None), bool, int, float, complex, str, bytes, range, slice),
    *(enum.Enum, os.PathLike, re.Pattern, np.generic, np.dtype),
)
# Two equal ones may or may not be one object, depending on whether the code came from a .pyc file.
UNSHARED = (tuple, frozenset, types.CodeType)


def reached_from(value: object) -> list[object]:
    """All that `value` leads to, other than plain values and what is inside libraries' objects."""
    reach, pending = Reach(), [value]
    seen: dict[int, object] = {}
    while pending:
        item = pending.pop()
        if not isinstance(item, PLAIN) and id(item) not in seen:
            seen[id(item)] = item
            if not isinstance(item, np.ndarray):
                pending += reach.parts_of(item) or ()
            if hasattr(type(item), "mod_dataset"):  # With what the package keeps on it, such as setup's work.
                pending += getattr(item, "__dict__", {}).values()
    return list(seen.values())


@dataclass(frozen=True)
class Reach:
    is_our_module: Callable[[str], bool] = ownership.is_our_module

    def parts_of(self, value: object) -> list[object] | None:
        """What `value` refers to directly. None for a library's object, such as a date, a lock or a model."""
        if isinstance(value, dict | types.MappingProxyType):
            return list(value.items())
        if isinstance(
            value, list | tuple | set | frozenset | deque | KeysView | ValuesView | ItemsView | bytearray
        ):
            return list(value)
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
        if isinstance(value, classmethod | staticmethod):
            return [value.__func__]
        if inspect.isclass(value):
            return self._class_parts(value)
        if isinstance(value, types.FunctionType):
            return self._function_parts(value)
        return self._object_parts(value)

    def _is_ours(self, value: object) -> bool:
        return self.is_our_module(module_of(value))

    def _is_library(self, module_name: str) -> bool:
        return self.is_our_module(module_name) or ownership.is_library(module_name)

    def _class_parts(self, value: type) -> list[object]:
        if self._is_ours(value):
            settings = {name: item for name, item in vars(value).items() if self._is_setting(name, item)}
            return [value.__qualname__, settings]
        if self._is_library(value.__module__) and not hasattr(value, "mod_dataset"):
            return [value.__qualname__]
        members = {
            name: item
            for name, item in vars(value).items()
            if name != "_abc_impl" and (not name.startswith("__") or inspect.isfunction(item))
        }
        return [members, value.__bases__]

    def _is_setting(self, name: str, item: object) -> bool:
        """Whether this attribute of one of our classes is for users to change, or a method that they did."""
        function = getattr(item, "__func__", item)
        return name in ("MAX_RES", "FLIP_KEYS") or (
            inspect.isfunction(function) and not self._is_ours(function)
        )

    def _function_parts(self, function: types.FunctionType) -> list[object]:
        if self._is_ours(function):
            return [function.__qualname__]
        own: list[object] = [function.__code__, function.__defaults__, function.__kwdefaults__]
        if self._is_library(module_of(function)):
            return own
        names = names_used(function.__code__)
        reached = {name: function.__globals__[name] for name in names if name in function.__globals__}
        cells = closure_of(function)
        members = [self._members_used(item, names) for item in (*reached.values(), *cells)]
        return [*own, reached, cells, members, _imported_sources(function.__code__)]

    def _members_used(self, item: Any, names: list[str]) -> Mapping[str, object]:
        """What code that mentions `names` can read from a module of the user's, or from parsed flags."""
        if isinstance(item, types.ModuleType) and (
            item.__name__ == "absl.flags" or not self._is_library(item.__name__)
        ):
            members = {name: vars(item)[name] for name in names if name in vars(item)}
            # Without the name just used, so that modules that import each other do not loop.
            return {
                name: [member, self._members_used(member, [n for n in names if n != name])]
                for name, member in members.items()
            }
        if type(item).__name__ == "FlagValues":
            return {name: item[name].value for name in names if name in item}
        return {}

    def _object_parts(self, value: Any) -> list[object] | None:
        kind = type(value)
        if kind.__name__ == "FlagValues":
            return []
        if kind.__name__ == "FlagHolder":
            return [value.value]
        if hasattr(kind, "__array__"):  # Tensors and data frames.
            try:
                return [np.asarray(value)]
            except MemoryError:
                raise
            except Exception:  # It is on a GPU, or is a handle; each library has its own error.
                pass
        if hasattr(kind, "download_and_prepare") and hasattr(kind, "data_dir"):  # A TFDS builder.
            return [os.fspath(value.data_dir)]
        slots = [
            name
            for name in dir(kind)
            if inspect.ismemberdescriptor(getattr(kind, name, None)) and name[:2] != "__"
        ]
        attributes = {
            **{name: getattr(value, name, None) for name in slots},
            **getattr(value, "__dict__", {}),
        }
        if "__wrapped__" in attributes:  # tf.function, functools.cache and the like.
            return [attributes["__wrapped__"]]
        if self._is_ours(kind) or not self._is_library(kind.__module__) or hasattr(kind, "mod_dataset"):
            if self._is_ours(kind.__init__):
                # Its private attributes are ours to rename, and follow from these.
                attributes = {
                    name: item for name, item in attributes.items() if name[0] != "_" or name == "_arguments"
                }
            # A step filter's default, which release 0.1.0 did not have.
            if hasattr(kind, "keep_steps") and attributes.get("carry") is False:
                del attributes["carry"]
            return [kind, attributes]
        return [attributes] if kind.__name__ in ("Namespace", "SimpleNamespace") else None


def closure_of(function: types.FunctionType) -> list[object]:
    values = []
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # It is empty.
            values.append(cell.cell_contents)
    return values


def _imported_sources(code: types.CodeType) -> list[bytes]:
    """The text of the user's modules that a function imports when it runs, found without importing them."""
    sources = []
    for name in _imported_names(code):
        file = _module_file(name)
        if file and file.endswith(".py") and "rlds_dataset_mod" not in name and not is_installed(file):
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
    inner = filter(inspect.iscode, code.co_consts)
    return [*code.co_names, *(name for nested in inner for name in names_used(nested))]
