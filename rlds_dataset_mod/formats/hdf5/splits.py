"""Masks become splits."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping

from rlds_dataset_mod.console import counted
from rlds_dataset_mod.errors import RldsModError, listed
from rlds_dataset_mod.formats.hdf5.layouts import Contents

TRAIN, UNMASKED = "train", "unmasked"


def split_name(mask: str) -> str:
    """TFDS takes few characters, and "all" means every split to it."""
    name = re.sub(r"[^\w-]", "_", mask, flags=re.ASCII)
    return "all_demos" if name.lower() == "all" else name


def rename_masks(files: Collection[Contents], splits: Mapping[str, str]) -> None:
    """`splits` has the user's name for some masks."""
    masks = sorted({mask for contents in files for mask in contents.masks})
    if absent := splits.keys() - masks:
        raise RldsModError(
            f"--hdf5_keys names mask/{min(absent)}, but the masks are: {listed(masks) or 'none'}."
        )
    for contents in files:
        renamed: dict[str, list[str]] = {}
        for mask, groups in contents.masks.items():
            renamed.setdefault(splits.get(mask, mask), []).extend(groups)
        contents.masks = renamed


def groups_by_split(contents: Contents) -> dict[str, list[str]]:
    """Every episode of a file is in at least one split, and in the file's order there."""
    members: dict[str, set[str]] = {}
    for mask, groups in contents.masks.items():
        members.setdefault(split_name(mask), set()).update(groups)
    rest = set(contents.groups).difference(*members.values())
    members.setdefault(UNMASKED if TRAIN in members else TRAIN, set()).update(rest)
    splits = {split: [group for group in contents.groups if group in held] for split, held in members.items()}
    return {split: groups for split, groups in splits.items() if groups}


def mask_notes(files: Iterable[Contents]) -> Iterator[str]:
    masked = [contents for contents in files if contents.masks]
    if names := sorted({mask for contents in masked for mask in contents.masks}):
        renamed = (mask if mask == split_name(mask) else f"{mask} (as {split_name(mask)})" for mask in names)
        yield f"Masks become splits: {listed(renamed)}."
    if "valid" in names and "val" not in names:
        yield (
            "Trainers such as OpenVLA look for a split called val, not valid. "
            "To call it that, add --hdf5_keys=splits/val=mask/valid."
        )
    rest: Counter[str] = Counter()
    for contents in masked:
        unmasked = set(contents.groups).difference(*contents.masks.values())
        rest[UNMASKED if TRAIN in contents.masks else TRAIN] += len(unmasked)
    for split, count in (+rest).items():
        yield f"Split {split} takes the {counted(count, 'demo')} that no mask names."


def mask_warnings(files: Mapping[str, Contents]) -> Iterator[str]:
    shared: Counter[tuple[str, str]] = Counter()
    for path, contents in files.items():
        splits = {split: set(groups) for split, groups in groups_by_split(contents).items()}
        for first, second in itertools.combinations(sorted(splits), 2):
            shared[first, second] += len(splits[first] & splits[second])
        for mask, groups in contents.masks.items():
            if absent := sorted(set(groups) - set(contents.groups)):
                yield f"{path}: mask {mask} names demos that the file lacks: {listed(absent, 5)}."
    if overlaps := [f"{first} and {second} share {count:,}" for (first, second), count in (+shared).items()]:
        yield (
            f"masks overlap, so some demos are in several splits: {listed(overlaps, 12, '; ')}. "
            "Choose among them with --splits."
        )
