"""Turns what the user asked for into mod instances, each with a description that identifies it."""

from __future__ import annotations

import inspect
import itertools
import json
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from rlds_dataset_mod.episodes.leaf import Json
from rlds_dataset_mod.errors import RldsModError, listed, suggestion
from rlds_dataset_mod.mods.blame import blame
from rlds_dataset_mod.mods.contract import NumpyMod, overrides
from rlds_dataset_mod.mods.loading.calls import Call, parse_arguments, split_calls
from rlds_dataset_mod.mods.loading.fingerprint import Fingerprint, fingerprint, identify
from rlds_dataset_mod.mods.loading.ownership import is_ours
from rlds_dataset_mod.mods.loading.signatures import bind_arguments, describe_signature, signature_of
from rlds_dataset_mod.mods.loading.table import mod_table

# Text as for --mods, or a list of such texts, mod classes and mod instances.
Mods = str | Sequence[object]


@dataclass(frozen=True)
class ChosenMod:
    name: str
    mod: Any
    arguments: Json
    follows_first_release: bool = False  # See mods/first_release.py.

    @property
    def is_fast(self) -> bool:
        return not (overrides(self.mod, "mod_features") or overrides(self.mod, "mod_dataset"))

    def parameters(self, with_defaults: bool, hash_of: Callable[[object], str] = fingerprint) -> Json:
        declared = signature_of(type(self.mod)).parameters
        defaults = {
            name: _as_json(p.default, hash_of) for name, p in declared.items() if p.default is not p.empty
        }
        given = _as_json(self.arguments, hash_of)
        if with_defaults:
            return defaults | given
        return {
            name: value for name, value in given.items() if name not in defaults or defaults[name] != value
        }

    def identity(self) -> Json:
        """All that decides this mod's output.

        It leaves out default values and this package's own code, so that a later release still
        recognises the job.
        """
        code = self.code
        identity = self.identity_with(code.text if code else None, lambda value: self._identify(value).text)
        extras = {
            "method": self.mod._method() if isinstance(self.mod, NumpyMod) else None,
            "inputs": _as_json(self.inputs(), fingerprint),
        }
        return identity | {key: value for key, value in extras.items() if value is not None}

    @cached_property
    def code(self) -> Fingerprint | None:
        """None for a built-in mod. It is taken once, before any of the mod's hooks can change it."""
        return None if is_ours(type(self.mod)) and self.is_fast else self._identify(self.mod)

    def identity_with(self, code: str | None, hash_of: Callable[[object], str]) -> Json:
        identity: Json = {"name": self.name, "parameters": self.parameters(False, hash_of)}
        if code is not None:
            return identity | {"code": code}
        settings = {
            name: getattr(self.mod, name) for name in ("MAX_RES", "FLIP_KEYS") if hasattr(self.mod, name)
        }
        return identity | {"class": type(self.mod).__name__, **_as_json(settings, hash_of)}

    def _identify(self, value: object) -> Fingerprint:
        return identify(value, trusts_unidentified=self.inputs() is not None)

    def inputs(self) -> object:
        with blame(f"mod {self.name}"):
            return getattr(self.mod, "external_inputs", lambda: None)()


def choose_mods(mods: Mods | None) -> list[ChosenMod]:
    chosen: list[ChosenMod] = []
    items = [mods] if isinstance(mods, str) or not isinstance(mods, Sequence | None) else mods or []
    # Texts are joined first, because a list flag cuts a call apart at the commas between its parameters.
    for is_text, group in itertools.groupby(items, key=lambda item: isinstance(item, str)):
        run = list(group)
        chosen += map(_from_call, split_calls(",".join(map(str, run)))) if is_text else map(_from_object, run)
    return chosen


def _from_call(call: Call) -> ChosenMod:
    table = mod_table()
    if call.name not in table:
        raise RldsModError(
            f"Unknown mod {call.name!r}.{suggestion(call.name, table)} The mods are: {listed(table)}."
        )
    entry = table[call.name]
    if not inspect.isclass(entry) and not call.arguments:
        return _from_object(entry, call.name)
    return _instantiate(call, entry if inspect.isclass(entry) else type(entry))


def _from_object(item: Any, name: str | None = None) -> ChosenMod:
    mod_class = item if inspect.isclass(item) else type(item)
    names = (name for name, entry in mod_table().items() if entry is mod_class)
    name = name or next(names, mod_class.__name__)
    if item is mod_class:
        return _instantiate(Call(name, ""), mod_class)
    _require_contract(name, item)
    try:
        arguments = bind_arguments(mod_class, *item._arguments) if isinstance(item, NumpyMod) else {}
    except TypeError as error:
        raise _wrong_parameters(name, mod_class, error) from None
    return ChosenMod(name, item, arguments)


def _instantiate(call: Call, mod_class: type) -> ChosenMod:
    _require_contract(call.name, mod_class)
    try:
        args, kwargs = parse_arguments(call)
        arguments = bind_arguments(mod_class, args, kwargs)
    except (RldsModError, TypeError) as error:
        raise _wrong_parameters(call.name, mod_class, error) from None
    with blame(f"mod {call.name}"):
        try:
            return ChosenMod(call.name, mod_class(*args, **kwargs), arguments)
        except ValueError as error:
            out_of_range = error
    raise _wrong_parameters(call.name, mod_class, out_of_range)


def _require_contract(name: str, mod: object) -> None:
    missing = [method for method in ("mod_features", "mod_dataset") if not hasattr(mod, method)]
    if missing := missing or sorted(getattr(mod, "__abstractmethods__", ())):
        raise RldsModError(f"mod {name} does not define {listed(missing)}.")


def _wrong_parameters(name: str, mod_class: type, error: Exception) -> RldsModError:
    return RldsModError(f"mod {name}: {error}.\nIts signature is {describe_signature(name, mod_class)}")


def _as_json(value: object, hash_of: Callable[[object], str]) -> Any:
    def stand_in(other: Any) -> Any:
        if isinstance(other, os.PathLike):
            return os.fspath(other)
        return other.item() if getattr(other, "shape", None) == () else f"<{hash_of(other)}>"

    try:
        return json.loads(json.dumps(value, default=stand_in), parse_constant=str)
    except TypeError:  # A dict whose keys JSON cannot hold.
        if not isinstance(value, dict):
            return stand_in(value)
        return {name: f"<{hash_of(item)}>" for name, item in value.items()}
