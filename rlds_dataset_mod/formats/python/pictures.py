"""The forms in which recordings hold pictures."""

from __future__ import annotations

import numpy as np

from rlds_dataset_mod.episodes.leaf import STRING, Shape
from rlds_dataset_mod.images.encode import PNG_SIGNATURE

_SIGNATURES = (b"\xff\xd8\xff", PNG_SIGNATURE)
_CHANNELS = (1, 3, 4)
_MIN_FILE_BYTES = 64  # A shorter vector that starts like a JPEG does so by chance.


def image_file(value: np.ndarray | bytes) -> bytes | None:
    """The JPEG or PNG that one step's value is, as bytes or as a vector of them padded with zeros."""
    if isinstance(value, np.ndarray) and value.dtype == STRING and not value.ndim:
        value = value[()]
    if isinstance(value, bytes):
        return value if value.startswith(_SIGNATURES) else None
    # Older versions of OpenCV's imencode return a column.
    if value.dtype != np.uint8 or value.shape[1:] not in ((), (1,)) or value.size < _MIN_FILE_BYTES:
        return None
    # Neither format ends in a zero.
    return value.tobytes().rstrip(b"\0") if value[:8].tobytes().startswith(_SIGNATURES) else None


def is_channels_first(shape: Shape) -> bool:
    return len(shape) == 3 and shape[0] in _CHANNELS and shape[2] not in _CHANNELS


def picture_shape(shape: Shape) -> Shape | None:
    """The height, width and channels of a picture that an array of this shape could be."""
    if len(shape) == 2:
        return (*shape, 1)
    if is_channels_first(shape):
        return (*shape[1:], shape[0])
    return shape if len(shape) == 3 and shape[2] in _CHANNELS else None
