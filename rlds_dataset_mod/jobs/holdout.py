"""Which episodes of `train` move to a new split `val`."""

from __future__ import annotations

from dataclasses import dataclass

from rlds_dataset_mod.mods.seeded import draw

TRAIN, VALIDATION = "train", "val"


@dataclass(frozen=True)
class Holdout:
    """The episodes of `train` that move to `val`: those whose draw is below `threshold`."""

    seed: int = 0
    threshold: float = 0.0

    @classmethod
    def of(cls, indexes: list[int], fraction: float, seed: int) -> Holdout:
        """Takes the share exactly, but leaves neither split without an episode."""
        draws = sorted(draw("val", seed, index) for index in indexes)
        return cls(seed, draws[min(max(round(fraction * len(draws)), 1), len(draws) - 1)])

    def split_of(self, split: str, index: int) -> str:
        is_held_out = self.threshold and split == TRAIN and draw("val", self.seed, index) < self.threshold
        return VALIDATION if is_held_out else split
