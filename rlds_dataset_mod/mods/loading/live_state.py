"""What this process knows of users' code, and a worker that imports it afresh would not.

That is: globals and class attributes set at run time, functions whose file has been edited since it
was imported, parsed flags, and the text of the code.
"""

from __future__ import annotations

import inspect
import linecache
import sys
import types
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from rlds_dataset_mod.mods.loading.ownership import is_library, module_of
from rlds_dataset_mod.mods.loading.reach import names_used


@dataclass(frozen=True)
class LiveState:
    attributes: list[tuple[object, str, object]]  # A module or class, a name in it, and its value.
    codes: list[tuple[types.ModuleType, str, types.CodeType]]
    # For linecache. TensorFlow's AutoGraph needs a function's text, and a worker may not have its file.
    sources: dict[str, tuple[int, None, list[str], str]]

    def restore(self) -> None:
        linecache.cache.update(self.sources)
        for owner, name, value in self.attributes:
            setattr(owner, name, value)
        for module, qualified_name, code in self.codes:
            function = _function_at(module, qualified_name)
            if function is None:
                raise LookupError(f"{module.__file__} no longer defines {qualified_name}")
            function.__code__ = code


def capture(
    reached: Sequence[object], modules: Sequence[types.ModuleType], can_send: Callable[[object], bool]
) -> LiveState:
    """`reached` is all that the mods' code refers to; `modules` are the user's that workers will import."""
    functions = [item for item in reached if inspect.isfunction(item)]
    names = sorted({name for function in functions for name in names_used(function.__code__)})
    classes = dict.fromkeys(base for item in reached if inspect.isclass(item) for base in item.__mro__)
    attributes: list[tuple[object, str, object]] = [
        (module, name, vars(module)[name])
        for module in modules
        for name in names
        if name in vars(module) and _may_have_been_set(module.__name__, name, vars(module)[name])
    ]
    attributes += [attribute for base in classes for attribute in _class_attributes(base)]
    codes = [
        (module, function.__qualname__, function.__code__)
        for module in modules
        for function in functions
        if _function_at(module, function.__qualname__) is function
    ]
    files = {f.__code__.co_filename for f in functions if not is_library(module_of(f))}
    # Without a time stamp, an entry is never checked against the disk.
    sources = {file: (0, None, lines, file) for file in sorted(files) if (lines := linecache.getlines(file))}
    return LiveState([attribute for attribute in attributes if can_send(attribute)], codes, sources)


def _class_attributes(base: type) -> Iterator[tuple[type, str, object]]:
    # Enum members, named tuples' fields and the like belong to their metaclass.
    is_plain = type(base).__name__ in ("type", "ABCMeta") and not issubclass(base, tuple)
    if is_plain and (hasattr(base, "mod_dataset") or not is_library(base.__module__)):
        for name, value in vars(base).items():
            if _may_have_been_set(base.__module__, name, value):
                yield base, name, value


def _may_have_been_set(home: str, name: str, value: object) -> bool:
    # A bare object is a sentinel, which a copy would not equal.
    if name.startswith(("__", "_abc")) or name == "TFDS_MOD_FUNCTIONS" or type(value) is object:
        return False
    function = getattr(value, "__func__", value)
    if inspect.isfunction(function) or inspect.isclass(function):
        return function.__module__ != home
    return not hasattr(value, "__get__")


def _function_at(module: types.ModuleType, qualified_name: str) -> types.FunctionType | None:
    found: Any = module
    for name in qualified_name.split("."):
        found = getattr(found, name, None)
    function = getattr(found, "__func__", found)
    return function if inspect.isfunction(function) else None


def parsed_flags(can_send: Callable[[object], bool]) -> dict[str, object]:
    flags = getattr(sys.modules.get("absl.flags"), "FLAGS", None)
    if flags is None or not flags.is_parsed():
        return {}
    return {name: flags[name].value for name in flags if can_send(flags[name].value)}


def restore_flags(values: dict[str, object]) -> object:
    from absl import flags

    for name, value in values.items():
        if name not in flags.FLAGS:  # A module that is imported later may still define it.
            flags.DEFINE_string(name, None, "", allow_override=True)
        flags.FLAGS[name].value = value
    flags.FLAGS.mark_as_parsed()
    return flags.FLAGS
