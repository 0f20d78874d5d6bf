"""Until torch/rlds.py uses the pipeline."""

from __future__ import annotations

from rlds_dataset_mod.mods.first_pass import LooksFirst as DecidingFilter

__all__ = ["DecidingFilter", "fitted_to_splits"]


def fitted_to_splits(chosen, source, read):  # type: ignore[no-untyped-def]
    return chosen
