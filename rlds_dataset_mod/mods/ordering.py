"""Runs a filter ahead of the mods that cannot change its verdict, which then never see what it drops."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Sequence

from rlds_dataset_mod.mods.loading.ownership import is_ours
from rlds_dataset_mod.mods.stages import FastStage, Stage


def filters_first(stages: Sequence[Stage]) -> list[tuple[int, Stage]]:
    """Each stage with its position in `stages`. Only built-in mods change places, and no output changes."""
    order: list[tuple[int, Stage]] = []
    for position, stage in enumerate(stages):
        place = len(order)
        while place and _commute(order[place - 1][1], stage):
            place -= 1
        if place < len(order) and isinstance(stage, FastStage):
            mod = copy.copy(stage.mod)
            mod._input = mod._output = order[place][1].mod._input
            stage = dataclasses.replace(stage, mod=mod, output=mod._output)
        order.insert(place, (position, stage))
    return order


def _commute(earlier: Stage, later: Stage) -> bool:
    if not all(isinstance(stage, FastStage) and is_ours(type(stage.mod)) for stage in (earlier, later)):
        return False
    written, read = earlier.mod._keys_written(), later.mod._keys_read()
    return written is not None and read is not None and not written & read
