"""Frames that show their own number, legibly after any codec. Needs only NumPy, as the oracle imports it."""

import numpy as np


def numbered_frame(number, side=32):
    bits = (number >> np.arange(16)) & 1
    grey = (40 + 170 * bits).reshape(4, 4).repeat(side // 4, 0).repeat(side // 4, 1)
    return np.stack([grey + 30, grey, grey - 30], -1).astype(np.uint8)


def number_of(frame):
    """Of a frame of height, width and channels in 0..255."""
    side = frame.shape[0] // 4
    assert 40 < np.mean(frame[..., 0].astype(float) - frame[..., 2]) < 80, "the colours are wrong"
    blocks = frame[: 4 * side, : 4 * side, 1].reshape(4, side, 4, side).mean((1, 3))
    return int(((blocks.reshape(-1) > 125) << np.arange(16)).sum())
