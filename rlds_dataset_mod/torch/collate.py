"""Teaches a DataLoader's default collation to put the batch first for text too."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

# The documentation of `default_collate` names this map as the way to extend it.
from torch.utils.data._utils.collate import default_collate_fn_map

from rlds_dataset_mod.training.samples import SampleList


def _side_by_side(batch: Sequence[Any], **_: object) -> list[Any]:
    return list(batch)


default_collate_fn_map[SampleList] = _side_by_side
# Some releases of PyTorch take bytes for a sequence of numbers.
default_collate_fn_map.setdefault(bytes, _side_by_side)
