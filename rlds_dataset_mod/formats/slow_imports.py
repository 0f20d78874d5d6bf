"""The slow imports that a run will probably need, for workers to begin with. It loads no format itself."""

from __future__ import annotations

import os

from rlds_dataset_mod.formats.options import RLDS, FormatOptions

_LEROBOT = "rlds_dataset_mod.formats.lerobot"
_ARROW = ["pyarrow.compute", "numpy.ma"]  # Arrow imports these at its first conversion.


def reader_modules(dataset: str) -> list[str]:
    is_lerobot = os.path.exists(os.path.join(dataset, "meta", "info.json"))
    return [f"{_LEROBOT}.source", *_ARROW] if is_lerobot else []


def writer_modules(options: FormatOptions) -> list[str]:
    return [] if options.to == RLDS else [f"{_LEROBOT}.writing.sink", *_ARROW]
