"""Rewrite RLDS/TFDS datasets before training."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from rlds_dataset_mod.errors import DataError, ModError, RldsModError
from rlds_dataset_mod.version import __version__ as __version__

if TYPE_CHECKING:
    from rlds_dataset_mod.api.read import open_dataset
    from rlds_dataset_mod.api.rewrite import convert_dataset, merge_datasets, modify_dataset
    from rlds_dataset_mod.api.write import write_dataset
    from rlds_dataset_mod.engine.summary import Summary

__all__ = [
    "DataError",
    "ModError",
    "RldsModError",
    "Summary",
    "convert_dataset",
    "merge_datasets",
    "modify_dataset",
    "open_dataset",
    "write_dataset",
]

# Imported on first use, so that `--help` and the record readers do not load the engine.
_HOMES = {
    "Summary": "engine.summary",
    "modify_dataset": "api.rewrite",
    "merge_datasets": "api.rewrite",
    "convert_dataset": "api.rewrite",
    "write_dataset": "api.write",
    "open_dataset": "api.read",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
