"""The work of `modify`: read records, run the mods, and say where a fault lies."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from rlds_dataset_mod.datasets.episode import Episode
from rlds_dataset_mod.datasets.shards import Record
from rlds_dataset_mod.errors import DataError, ModError
from rlds_dataset_mod.mods.chain import Chain
from rlds_dataset_mod.mods.contract import Tally
from rlds_dataset_mod.mods.lottery import draw
from rlds_dataset_mod.pipeline.plan import Task
from rlds_dataset_mod.pipeline.receipt import Receipt, combine_content, record_content
from rlds_dataset_mod.records.framing import FRAMING_BYTES, Buffer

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


@dataclass(frozen=True)
class ModRecipe:
    chain: Chain
    holdout: Holdout
    skips_damage: bool

    def convert(self, task: Task, receipt: Receipt) -> Iterator[tuple[str, list[Buffer]]]:
        totals = self.chain.new_tallies()
        for shard, record in task.records():
            index = record.index
            receipt.bytes_in += len(record.payload) + FRAMING_BYTES
            receipt.source_content = combine_content(
                [receipt.source_content, record_content(shard.split, record)]
            )
            try:
                outputs = self._convert_record(shard.split, record, totals)
            except DataError as error:
                cause = str(error).removeprefix(f"{shard.location}: ")
                if not self.skips_damage:
                    raise DataError(
                        f"Damaged input in {shard.where(index)}: {cause}.\n"
                        "Replace the shard and run again, or add --on_error=skip to skip damaged episodes."
                    ) from None
                receipt.skipped.append(
                    {"split": shard.split, "shard": shard.location.name, "episode": index, "error": cause}
                )
                outputs = []
            except ModError as error:
                raise ModError(f"In {shard.where(index)}: {error}") from error.__cause__
            del record
            while outputs:
                yield self.holdout.split_of(shard.split, index), outputs.pop(0)
        receipt.tallies = [dict(+total) for total in totals]

    def _convert_record(self, split: str, record: Record, totals: list[Tally]) -> list[list[Buffer]]:
        # Counted apart, so that an episode that turns out to be damaged leaves no trace in the totals.
        tallies = self.chain.new_tallies()
        episode = Episode(self.chain.input, record.sound_payload(), split, record.index)
        outputs = [result.serialize() for result in self.chain.run(episode, tallies)]
        for total, tally in zip(totals, tallies, strict=True):
            total.update(tally)
        return outputs
