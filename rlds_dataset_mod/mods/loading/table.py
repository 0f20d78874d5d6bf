"""The mods that can be named: the built-in ones, and those that plugins, scripts and mod_functions.py add."""

from __future__ import annotations

import importlib
import inspect

from rlds_dataset_mod.mods.blame import blame
from rlds_dataset_mod.mods.loading.ownership import is_ours
from rlds_dataset_mod.mods.registry import TFDS_MOD_FUNCTIONS

_BUILT_IN_NAMES = frozenset(name for name, mod in TFDS_MOD_FUNCTIONS.items() if is_ours(mod))


def mod_table() -> dict[str, object]:
    """The TFDS_MOD_FUNCTIONS of mod_functions.py, which the user may have edited or replaced."""
    with blame("rlds_dataset_mod/mod_functions.py"):
        table = importlib.import_module("rlds_dataset_mod.mod_functions").TFDS_MOD_FUNCTIONS
    for name, mod in TFDS_MOD_FUNCTIONS.items():
        table.setdefault(name, mod)
    return table


def replaces_built_in(name: str, mod: object) -> bool:
    registered = mod_table().get(name)
    is_registered = registered is type(mod) or (not inspect.isclass(registered) and registered is not None)
    return name in _BUILT_IN_NAMES and is_registered and not is_ours(type(mod))
