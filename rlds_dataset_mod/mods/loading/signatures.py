"""A mod's parameters: shown to the user, and checked against their annotations."""

from __future__ import annotations

import inspect
import numbers
import os
import types
import typing
from collections import abc
from typing import Literal, Union

_UNIONS = (Union, types.UnionType)


def signature_of(mod_class: type) -> inspect.Signature:
    """That of `__init__` without `self`, with its annotations resolved where they can be."""
    initializer = mod_class.__init__  # type: ignore[misc]
    if initializer is object.__init__:
        return inspect.Signature()
    try:
        hints = typing.get_type_hints(initializer)
    except (NameError, TypeError):
        hints = {}
    parameters = list(inspect.signature(initializer).parameters.values())[1:]
    return inspect.Signature([p.replace(annotation=hints.get(p.name, p.empty)) for p in parameters])


def describe_signature(name: str, mod_class: type) -> str:
    parts = [
        parameter.name
        + ("" if parameter.annotation is parameter.empty else f": {_describe_type(parameter.annotation)}")
        + ("" if parameter.default is parameter.empty else f" = {parameter.default!r}")
        for parameter in signature_of(mod_class).parameters.values()
    ]
    return f"{name}({', '.join(parts)})"


def bind_arguments(
    mod_class: type, args: abc.Sequence[object], kwargs: dict[str, object]
) -> dict[str, object]:
    """The arguments by name. Raises TypeError for a wrong name or type."""
    signature = signature_of(mod_class)
    signature.bind_partial(*args, **kwargs)  # A misspelt name explains more than the missing one it causes.
    arguments = dict(signature.bind(*args, **kwargs).arguments)
    for name, value in arguments.items():
        parameter = signature.parameters[name]
        is_single = parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
        if is_single and not _is_instance(value, parameter.annotation):
            raise TypeError(f"{name} must be {_describe_type(parameter.annotation)}, not {value!r}")
    return arguments


def _is_instance(value: object, kind: object) -> bool:
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if origin in _UNIONS:
        return any(_is_instance(value, part) for part in parts)
    if origin is Literal:
        return value in parts
    if origin in (tuple, list, abc.Sequence):
        if not isinstance(value, tuple | list):
            return False
        if origin is tuple and parts and Ellipsis not in parts:
            return len(value) == len(parts) and all(map(_is_instance, value, parts))
        return not parts or all(_is_instance(item, parts[0]) for item in value)
    if kind in (int, float):
        return isinstance(value, numbers.Integral if kind is int else numbers.Real) and not isinstance(
            value, bool
        )
    if origin in (dict, abc.Mapping):
        return isinstance(value, abc.Mapping) and all(
            all(map(_is_instance, item, parts)) for item in value.items()
        )
    if origin is os.PathLike:
        return isinstance(value, os.PathLike)
    # Only what a literal can be is checked; a mod may convert text to anything else.
    return isinstance(value, kind) if kind in (str, bool, bytes, dict, type(None)) else True


def _describe_type(kind: object) -> str:
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if origin in _UNIONS:
        return " | ".join(map(_describe_type, parts))
    if origin is Literal:
        return " | ".join(map(repr, parts))
    if origin is tuple:
        return f"({', '.join(map(_describe_type, parts))})"
    if origin in (list, abc.Sequence):
        return f"[{_describe_type(parts[0]) if parts else 'any'}, ...]"
    if origin in (dict, abc.Mapping) and parts:
        return f"{{{': '.join(map(_describe_type, parts))}, ...}}"
    return {type(None): "None", Ellipsis: "..."}.get(kind) or getattr(kind, "__name__", str(kind))
