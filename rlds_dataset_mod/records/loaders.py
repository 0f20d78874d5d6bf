"""The `tfrecord` package's loaders, for use without PyTorch."""

from __future__ import annotations

import random
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from rlds_dataset_mod.records.compression import check_compression_type
from rlds_dataset_mod.records.files import PathLike, RecordFile
from rlds_dataset_mod.records.parser import Description, Parser
from rlds_dataset_mod.records.sampling import FileMixture
from rlds_dataset_mod.records.sharding import ReaderShare


def tfrecord_iterator(
    data_path: PathLike,
    index_path: PathLike | None = None,
    shard: tuple[int, int] | None = None,
    compression_type: str | None = None,
) -> Iterator[memoryview]:
    """Yields each record's bytes, unparsed. They stay valid after the next record is read."""
    check_compression_type(compression_type)
    records = RecordFile(data_path, index_path).read(ReaderShare(*shard or ()))
    return (memoryview(payload) for _, _, payload in records)


def tfrecord_loader(
    data_path: PathLike,
    index_path: PathLike | None = None,
    description: Description = None,
    shard: tuple[int, int] | None = None,
    sequence_description: Description = None,
    compression_type: str | None = None,
) -> Iterator[Any]:
    """Yields a dict for each Example, in the file's order.

    With a `sequence_description` (`[]` for every key), yields `(context, feature lists)` for each
    SequenceExample. `shard=(i, n)` takes the i-th of n shares that together hold each record once.
    """
    check_compression_type(compression_type)
    records = RecordFile(data_path, index_path).read(ReaderShare(*shard or ()))
    return Parser(description, sequence_description).parse(records)


def example_loader(
    data_path: PathLike,
    index_path: PathLike | None = None,
    description: Description = None,
    shard: tuple[int, int] | None = None,
    compression_type: str | None = None,
) -> Iterator[dict[str, Any]]:
    """`tfrecord_loader` for Examples."""
    return tfrecord_loader(data_path, index_path, description, shard, None, compression_type)


def sequence_loader(
    data_path: PathLike,
    index_path: PathLike | None = None,
    context_description: Description = None,
    features_description: Description = None,
    shard: tuple[int, int] | None = None,
    compression_type: str | None = None,
) -> Iterator[tuple[dict[str, Any], dict[str, list[Any]]]]:
    """`tfrecord_loader` for SequenceExamples. Without a description, every key is read."""
    return tfrecord_loader(
        data_path, index_path, context_description, shard, features_description or [], compression_type
    )


def multi_tfrecord_loader(
    data_pattern: PathLike,
    index_pattern: PathLike | None,
    splits: Mapping[str, float],
    description: Description = None,
    sequence_description: Description = None,
    compression_type: str | None = None,
    infinite: bool = True,
    shard: tuple[int, int] | None = None,
    *,
    seed: int | None = None,
) -> Iterator[Any]:
    """Mixes the files that the names in `splits` make of `data_pattern`, by their weights.

    Without a `seed`, the draws follow `np.random.seed`.
    """
    check_compression_type(compression_type)
    share = ReaderShare(*shard or ())
    rng = random.Random(f"{np.random.randint(2**31) if seed is None else seed} {share.first}")
    records = FileMixture(data_pattern, index_pattern, splits, infinite).read(share, rng)
    return Parser(description, sequence_description).parse(records)
