"""Randomness that depends on a seed and an episode's index alone, never on the worker."""

from __future__ import annotations

import numpy as np
import xxhash


def draw(purpose: str, seed: int, index: int) -> float:
    """Uniform in [0, 1). `purpose` keeps two uses of one seed independent."""
    return (xxhash.xxh3_64_intdigest(f"{purpose}:{seed}:{index}".encode()) >> 11) / 2**53


def draws(purpose: str, seed: int, indexes: np.ndarray) -> np.ndarray:
    return np.fromiter((draw(purpose, seed, index) for index in map(int, indexes)), np.float64, len(indexes))
