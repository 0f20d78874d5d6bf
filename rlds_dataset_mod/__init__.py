"""Rewrite RLDS/TFDS datasets before training."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from rlds_dataset_mod.errors import DataError, ModError, RldsModError

if TYPE_CHECKING:
    from rlds_dataset_mod.pipeline.modify import modify_dataset
    from rlds_dataset_mod.pipeline.summary import Summary

__version__ = "0.1.0"
__all__ = ["DataError", "ModError", "RldsModError", "Summary", "modify_dataset"]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `--help` and the record readers do not load the pipeline.
    if name in ("modify_dataset", "Summary"):
        from rlds_dataset_mod.pipeline import modify

        return getattr(modify, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
