"""Checks that an episode holds what its schema declares, without decoding any image."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from rlds_dataset_mod.console import counted
from rlds_dataset_mod.episodes.episode import Episode
from rlds_dataset_mod.errors import DataError


def schema_faults(episode: Episode) -> Iterator[str]:
    """One line for each key that is absent or has another size than declared."""
    steps = {}
    for leaf in episode.schema.leaves.values():
        if leaf.kind == "opaque":
            continue
        try:
            column = episode.column(leaf)
            if leaf.kind == "tensor" and leaf.is_blob:
                for cell in column.cells()[:1]:
                    if not cell.edits:
                        cell.value()
        except DataError as error:
            yield str(error)
            continue
        # Neither an absent optional value nor one without elements stores anything to count.
        if leaf.per_step and 0 not in leaf.shape and (len(column) or not leaf.is_optional):
            steps[leaf.key] = len(column)
    # A key that the records lack counts no steps, however many such keys there are.
    for usual, _ in Counter(filter(None, steps.values())).most_common(1):
        for key, count in steps.items():
            if not count:
                yield f"key {key}: it is declared but holds no values, where other keys have {usual} steps"
            elif count != usual:
                yield f"key {key}: it has {counted(count, 'step')} where other keys have {usual}"
