"""What exists only so that a job that release 0.1.0 began is recognised, and ends as it began.

A mod in such a job has `_follows_first_release` set. Pictures are then classed as below, the resize goes
through RGB, step filters carry nothing and set no flags in an episode that loses no step, and
relabel_language ignores the rows above a header. A `mod_dataset` gets every value decoded.
"""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from rlds_dataset_mod.episodes.leaf import Json, Leaf
from rlds_dataset_mod.episodes.pictures import Picture, as_picture, is_plainly_mask
from rlds_dataset_mod.mods.builtin.label_table import LabelTable
from rlds_dataset_mod.mods.builtin.pictures import PictureMod
from rlds_dataset_mod.mods.contract import NumpyMod
from rlds_dataset_mod.mods.loading.fingerprint import Fingerprint, array_parts, hash_tokens, remembered
from rlds_dataset_mod.mods.loading.ownership import is_in_package, module_of
from rlds_dataset_mod.mods.loading.reach import PLAIN, UNSHARED, Reach

if TYPE_CHECKING:
    from rlds_dataset_mod.mods.loading.choice import ChosenMod


def as_in_first_release(chosen: ChosenMod) -> ChosenMod:
    mod = copy.copy(chosen.mod)
    if isinstance(mod, NumpyMod):
        mod._follows_first_release = True
    if isinstance(mod, PictureMod):
        mod._other_picture_rule = _as_picture
    return dataclasses.replace(chosen, mod=mod, follows_first_release=True)


def identity_in_first_release(chosen: ChosenMod) -> Json:
    was_built_in = is_in_package(module_of(type(chosen.mod))) and chosen.is_fast
    code = None if was_built_in else fingerprint_in_first_release(chosen.mod)
    identity = chosen.identity_with(code, fingerprint_in_first_release)
    inputs = chosen.inputs() if isinstance(chosen.mod, NumpyMod) else None
    return identity if inputs is None else identity | {"inputs": inputs}


def fingerprint_in_first_release(value: object) -> str:
    return remembered(lambda: _fingerprint(value)).text


def _fingerprint(value: object) -> Fingerprint:
    """It misses repeats, where containers end, and all that is inside libraries' objects."""
    reach = Reach(is_our_module=is_in_package)

    def tokens(value: object, seen: dict[int, object]) -> Iterator[str]:
        if isinstance(value, PLAIN):
            yield repr(value)
            return
        if not isinstance(value, UNSHARED):
            if id(value) in seen:
                return
            seen[id(value)] = value
        yield type(value).__qualname__
        parts: list[object]
        if isinstance(value, set | frozenset):
            parts = [*sorted(hash_tokens(tokens(item, {})) for item in value)]
        elif isinstance(value, LabelTable):
            labels = value.labels_below_header()
            parts = [type(value), {"labels": labels, "digest": value.digest, "warnings": value.warnings}]
        else:
            parts = array_parts(value) if isinstance(value, np.ndarray) else reach.parts_of(value) or []
        for part in parts:
            yield from tokens(part, seen)

    try:
        return Fingerprint(hash_tokens(tokens(value, {})))
    except RecursionError:  # So did that release, which therefore stored no such job.
        return Fingerprint("")


def _as_picture(leaf: Leaf) -> Picture | None:
    """It knew no roles, and took any key that holds "depth" for depth."""
    if (picture := as_picture(leaf)) is None:
        return None
    if is_plainly_mask(leaf, leaf.shape[picture.row_axis + 2 :] in ((), (1,))):
        return Picture("mask", picture.row_axis)
    is_depth = "depth" in leaf.key.lower() or leaf.dtype not in (np.uint8, np.uint16)
    return Picture("depth" if is_depth else "colour", picture.row_axis)
