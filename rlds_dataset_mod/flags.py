"""A field of a dataclass that is also a flag of the command line."""

from __future__ import annotations

import os
from dataclasses import Field, field, fields
from typing import Any

from rlds_dataset_mod.errors import RldsModError


def flag(default: Any, kind: type | tuple[str, ...], purpose: str, least: int | None = None) -> Any:
    """`kind` is a type, or a tuple of the words allowed. A `list` may be repeated, and is split at commas."""
    return field(default=default, metadata={"kind": kind, "help": purpose, "least": least})


def check_flags(options: Any) -> None:
    """Holds the fields of a frozen dataclass to their kinds, and makes each list a tuple of texts."""
    for option in fields(options):
        object.__setattr__(options, option.name, _checked(option, getattr(options, option.name)))


def _checked(option: Field[Any], value: Any) -> Any:
    kind, least = option.metadata["kind"], option.metadata["least"]
    if least is not None and value is not None and value < least:
        raise RldsModError(f"--{option.name} must be at least {least}, not {value}.")
    if isinstance(kind, tuple) and value not in (*kind, option.default):
        raise RldsModError(f"--{option.name} must be {' or '.join(kind)}, not {value!r}.")
    if kind is not list:
        return value
    given = [value] if isinstance(value, str | os.PathLike | int) else value or ()
    items = [str(item) if isinstance(item, int) else os.fspath(item) for item in given]
    parts = (part for item in items for part in ([item] if os.path.isfile(item) else item.split(",")))
    return tuple(part.strip() for part in parts if part.strip())
