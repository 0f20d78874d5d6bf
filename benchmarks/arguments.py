"""Types of the flags that the benchmarks share."""

from __future__ import annotations

import argparse
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path

from rlds_dataset_mod.errors import listed


def absolute_path(text: str) -> Path:
    # Not resolved: a virtual environment's interpreter is a link that must not be followed.
    return Path(os.path.abspath(os.path.expanduser(text)))


def some_of(
    known: Collection[str], groups: Mapping[str, Sequence[str]] | None = None
) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        expanded = (name for word in text.split(",") for name in (groups or {}).get(word, [word]))
        names = [] if text == "none" else list(dict.fromkeys(expanded))
        if unknown := [name for name in names if name not in known]:
            raise argparse.ArgumentTypeError(f"{listed(unknown)} is not among {listed(known)}")
        return names

    return parse


def checkout(text: str) -> Path:
    # Without the package there, the installed one would be timed against itself.
    if not (absolute_path(text) / "rlds_dataset_mod" / "__main__.py").is_file():
        raise argparse.ArgumentTypeError(f"{text} is not a checkout of this project")
    return absolute_path(text)
