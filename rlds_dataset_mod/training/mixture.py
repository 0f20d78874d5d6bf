"""An endless weighted mixture of datasets, in which draw n is a function of the seed and n."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from rlds_dataset_mod.records.sampling import check_weights

# The datasets get their shares within each block of this many draws, in an order that is shuffled.
_BLOCK = 1 << 12
_ROUNDS = 8
_SMALLEST_HALF_BITS = 3  # Fewer give some orders of a tiny dataset much more often than others.


class Mixture:
    """Each dataset is gone through in a new random order in each of its epochs, in constant memory."""

    def __init__(self, sizes: Sequence[int], weights: Sequence[float], seed: int = 0) -> None:
        if len(weights) != len(sizes):
            raise ValueError(f"There are {len(sizes)} datasets but {len(weights)} weights.")
        check_weights(weights, "A mixture")
        for position, (size, weight) in enumerate(zip(sizes, weights, strict=True)):
            if weight and not size:
                raise ValueError(f"datasets[{position}] has no samples, so it cannot have its weight.")
        self._sizes, self._seed = [int(size) for size in sizes], int(seed) % 2**64
        self._weights = [float(weight) for weight in weights]
        self._last_block: tuple[int, np.ndarray] | None = None

    def draws(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each position: the dataset, the sample in it, and which of its epochs that belongs to."""
        blocks, within = np.divmod(np.asarray(positions, np.int64), _BLOCK)
        found = np.empty((3, len(blocks)), np.int64)
        for block in np.unique(blocks).tolist():
            found[:, blocks == block] = self._block(block)[:, within[blocks == block]]
        return found[0], found[1], found[2]

    def _block(self, block: int) -> np.ndarray:
        if (last := self._last_block) and last[0] == block:
            return last[1]
        before, after = self._counts(block * _BLOCK), self._counts((block + 1) * _BLOCK)
        in_order = np.repeat(np.arange(len(before)), np.subtract(after, before))
        datasets = in_order[permuted(np.arange(_BLOCK), _BLOCK, self._keys(0, np.full(_BLOCK, block)))]
        found = np.stack([datasets] * 3)
        for dataset in np.unique(datasets).tolist():
            epochs, turns = np.divmod(np.arange(before[dataset], after[dataset]), self._sizes[dataset])
            samples = permuted(turns, self._sizes[dataset], self._keys(dataset + 1, epochs))
            found[1:, datasets == dataset] = samples, epochs
        self._last_block = (block, found)
        return found

    def _counts(self, draws: int) -> list[int]:
        """How many of the first `draws` each dataset has. Each takes its share of what the earlier ones left,
        so no count falls as `draws` grows."""
        counts = []
        for position, weight in enumerate(self._weights):
            counts.append(round(draws * (weight / sum(self._weights[position:]))) if weight else 0)
            draws -= counts[-1]
        return counts

    def _keys(self, purpose: int, numbers: np.ndarray) -> np.ndarray:
        start = _hashed(_hashed(np.array([self._seed], np.uint64)) + np.uint64(purpose))
        return _hashed(start + numbers.astype(np.uint64))


def permuted(positions: np.ndarray, size: int, keys: np.ndarray) -> np.ndarray:
    """Where each position goes in the permutation of range(size) that its key chooses.

    A Feistel network permutes the next power of four, and is applied again to what lands past `size`.
    """
    bits = np.uint64(max(((size - 1).bit_length() + 1) // 2, _SMALLEST_HALF_BITS))
    mask = (np.uint64(1) << bits) - np.uint64(1)
    values, pending = positions.astype(np.uint64), np.arange(len(positions))
    while len(pending):
        left, right, key = values[pending] >> bits, values[pending] & mask, keys[pending]
        for number in range(_ROUNDS):
            left, right = right, left ^ (_hashed(key + right + np.uint64(number << 32)) & mask)
        values[pending] = (left << bits) | right
        pending = pending[values[pending] >= np.uint64(size)]
    return values.astype(np.int64)


def _hashed(values: np.ndarray) -> np.ndarray:
    """SplitMix64. NumPy's own generators may change between its releases, and a resumed run must not."""
    values = values + np.uint64(0x9E3779B97F4A7C15)
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> np.uint64(31))
