"""One stored frame of an episode, as a labelled tile."""

from __future__ import annotations

import numpy as np

from rlds_dataset_mod.episodes.cell import Cell
from rlds_dataset_mod.episodes.episode import Episode
from rlds_dataset_mod.episodes.leaf import Leaf
from rlds_dataset_mod.episodes.pictures import as_picture
from rlds_dataset_mod.errors import DataError
from rlds_dataset_mod.images.display import Range, colour_to_rgb, depth_range, depth_to_rgb, mask_to_rgb
from rlds_dataset_mod.images.sheet import Tile, thumbnail


def camera_name(leaf: Leaf) -> str:
    return leaf.key.removeprefix("steps/")


def episode_name(episode: Episode) -> str:
    return f"{episode.split} episode {episode.index}"


def frame_tile(
    episode: Episode,
    leaf: Leaf,
    step: int,
    label: str = "",
    limits: Range | None = None,
    as_written: bool = False,
) -> tuple[Tile, Range | None]:
    """The tile, and for depth the range of its colours; `limits` is that of a frame to compare with."""
    try:
        cell = _cell_at(episode, leaf, step)
        if cell and as_written and leaf.kind == "image":  # So that compression shows too.
            cell = Cell(cell.encode(leaf)[0], leaf, cell.step)
        value = cell.value() if cell else None
        steps = episode.num_steps
    except DataError:
        return Tile(None, note="damaged"), None
    picture = as_picture(leaf)
    if cell is None or value is None or not value.size or picture is None:
        return Tile(None, note="no frame"), None
    height, width = value.shape[picture.row_axis : picture.row_axis + 2]
    frame = value[(0,) * picture.row_axis].reshape(height, width, -1)
    stored_as = "tensor" if leaf.kind != "image" else header.format if (header := cell.header()) else "raw"
    details = [f"step {step} of {steps}"] if leaf.per_step else []
    # Depth is sometimes stored as three equal channels, and not always named so.
    is_plane = frame.shape[2] < 3 or bool((frame == frame[..., :1]).all())
    is_depth = picture.role == "depth" or (frame.shape[2] == 1 and frame.dtype != np.uint8)
    if is_plane and picture.role == "mask":
        rgb, limits = mask_to_rgb(frame[..., 0]), None
    elif is_plane and is_depth:
        limits = depth_range(frame[..., 0], limits)
        rgb = depth_to_rgb(frame[..., 0], limits)
        details.append(f"{limits[0]:.5g} to {limits[1]:.5g}")
    else:
        rgb, limits = colour_to_rgb(frame), None
    return Tile(thumbnail(rgb), (f"{label}{height}x{width} {stored_as}", ", ".join(details))), limits


def _cell_at(episode: Episode, leaf: Leaf, step: int) -> Cell | None:
    column = episode.column(leaf)
    if leaf.per_step:
        if step >= len(column):
            return None
        column = column.take(np.array([step]))
    return next(iter(column.cells()), None)
