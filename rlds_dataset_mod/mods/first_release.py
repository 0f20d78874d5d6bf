"""What exists only so that a job that release 0.1.0 began ends with the method it began with."""

from __future__ import annotations

import numpy as np

from rlds_dataset_mod.episodes.leaf import Leaf
from rlds_dataset_mod.episodes.pictures import Picture, as_picture, is_plainly_mask


def as_picture_in_first_release(leaf: Leaf) -> Picture | None:
    """It knew no roles, and took any key that holds "depth" for depth."""
    if (picture := as_picture(leaf)) is None:
        return None
    if is_plainly_mask(leaf, leaf.shape[picture.row_axis + 2 :] in ((), (1,))):
        return Picture("mask", picture.row_axis)
    is_depth = "depth" in leaf.key.lower() or leaf.dtype not in (np.uint8, np.uint16)
    return Picture("depth" if is_depth else "colour", picture.row_axis)
