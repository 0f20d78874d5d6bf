"""The `tfrecord` package's two datasets. The module has the same name as theirs, so imports carry over."""

from __future__ import annotations

import random
from collections.abc import Iterator, Mapping
from typing import Any

from rlds_dataset_mod.records.compression import check_compression_type
from rlds_dataset_mod.records.files import PathLike, RecordFile
from rlds_dataset_mod.records.parser import Description, Parser
from rlds_dataset_mod.records.sampling import FileMixture
from rlds_dataset_mod.records.sharding import ReaderShare
from rlds_dataset_mod.torch.base import ShardedDataset, Transform

__all__ = ["MultiTFRecordDataset", "TFRecordDataset"]


class TFRecordDataset(ShardedDataset):
    """The Examples of one file, each once a pass across all DataLoader workers and distributed ranks.

    `description` is None, a list of keys, or a dict of key to "byte", "int" or "float". A
    `sequence_description` (`[]` for every key) reads SequenceExamples. Compression is told from the bytes.
    `equal_counts` drops fewer than `world_size` records, so that every rank gets as many.
    """

    def __init__(
        self,
        data_path: PathLike,
        index_path: PathLike | None = None,
        description: Description = None,
        shuffle_queue_size: int | None = None,
        transform: Transform = None,
        sequence_description: Description = None,
        compression_type: str | None = None,
        *,
        seed: int | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        equal_counts: bool = False,
    ) -> None:
        super().__init__(shuffle_queue_size, transform, seed, rank, world_size, equal_counts)
        check_compression_type(compression_type)
        self._parser = Parser(description, sequence_description)
        self._file = RecordFile(data_path, index_path)
        if equal_counts:
            self._file.count_records()

    def _read(self, share: ReaderShare, rng: random.Random) -> Iterator[Any]:
        records = self._file.read(share, rng if self.shuffle_queue_size else None)
        return self._parser.parse(self._shuffled(records, rng))

    def _total(self) -> int:
        return _known_count(self._file)


class MultiTFRecordDataset(ShardedDataset):
    """A mix of files: each name in `splits` fills the `{}` of the patterns and maps to its sampling weight.

    With `infinite=False`, a pass holds each record once. The other parameters are TFRecordDataset's.
    """

    def __init__(
        self,
        data_pattern: PathLike,
        index_pattern: PathLike | None,
        splits: Mapping[str, float],
        description: Description = None,
        shuffle_queue_size: int | None = None,
        transform: Transform = None,
        sequence_description: Description = None,
        compression_type: str | None = None,
        infinite: bool = True,
        *,
        seed: int | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        equal_counts: bool = False,
    ) -> None:
        super().__init__(shuffle_queue_size, transform, seed, rank, world_size, equal_counts and not infinite)
        check_compression_type(compression_type)
        self._parser = Parser(description, sequence_description)
        self._mixture = FileMixture(data_pattern, index_pattern, splits, infinite)
        if self._equal_counts:
            for file in self._mixture.files:
                file.count_records()

    def _read(self, share: ReaderShare, rng: random.Random) -> Iterator[Any]:
        records = self._mixture.read(share, rng, shuffle=bool(self.shuffle_queue_size))
        return self._parser.parse(self._shuffled(records, rng))

    def _ends_evenly(self, share: ReaderShare) -> bool:
        return self._mixture.infinite or super()._ends_evenly(share)

    def _total(self) -> int:
        if self._mixture.infinite:
            raise TypeError("An infinite dataset has no length; pass infinite=False.")
        return sum(map(_known_count, self._mixture.files))


def _known_count(file: RecordFile) -> int:
    if file.count is None:
        raise TypeError(
            f"The length of {file.path} is unknown without an index; `rlds-mod index` writes one."
        )
    return file.count
