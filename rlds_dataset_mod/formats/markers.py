"""Tells the folder of a dataset that can be written, without importing its format."""

from __future__ import annotations

from collections.abc import Callable

# For each format, the files that together make a folder one of its datasets. Other tools also write a
# dataset_info.json, so that alone is not enough.
MARKERS = (("dataset_info.json", "features.json"), ("meta/info.json",))


def is_dataset(has_file: Callable[[str], object]) -> bool:
    """`has_file` is given paths relative to the folder."""
    return any(all(map(has_file, files)) for files in MARKERS)
