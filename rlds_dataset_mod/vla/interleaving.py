"""`make_interleaved_dataset`, for either variant."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from rlds_dataset_mod.console import Console
from rlds_dataset_mod.engine.cores import usable_cores
from rlds_dataset_mod.errors import RldsModError
from rlds_dataset_mod.vla.samples import Samples
from rlds_dataset_mod.vla.settings import (
    DatasetSettings,
    FrameSettings,
    Nested,
    TrajectorySettings,
    Variant,
    parse,
    refuse_others,
)
from rlds_dataset_mod.vla.stream import InterleavedDataset


@dataclass(frozen=True)
class Loader:
    variant: Variant

    def make_interleaved_dataset(
        self,
        dataset_kwargs_list: Sequence[Mapping[str, Any]],
        sample_weights: Sequence[float] | None = None,
        *,
        train: bool,
        shuffle_buffer_size: int,
        traj_transform_kwargs: Mapping[str, Any] | None = None,
        frame_transform_kwargs: Mapping[str, Any] | None = None,
        batch_size: int | None = None,
        balance_weights: bool = False,
        traj_transform_threads: int | None = None,
        traj_read_threads: int | None = None,
        seed: int | None = None,
        cache_dir: str | os.PathLike[str] | None = None,
        **others: object,
    ) -> tuple[InterleavedDataset, int, dict[str, Nested]]:
        """The dataset, the length of an epoch, and each dataset's statistics by name. Raises RldsModError.

        There is no buffer, so `shuffle_buffer_size` is only the number of samples for validation, and the two
        counts of threads have no effect. OpenVLA lacks the last two parameters: `seed` makes the stream
        repeatable, and `cache_dir` is where the indexes are kept.
        """
        refuse_others(others, [], "the arguments of make_interleaved_dataset")
        given = _given_weights(sample_weights, len(dataset_kwargs_list))
        trajectory_kwargs = dict(traj_transform_kwargs or {})
        if not train:  # OpenVLA applies it only in training.
            trajectory_kwargs.pop("task_augment_strategy", None)
        chunking = parse(TrajectorySettings, trajectory_kwargs, "traj_transform_kwargs")
        frames = parse(FrameSettings, frame_transform_kwargs or {}, "frame_transform_kwargs")
        datasets = [
            parse(DatasetSettings, kwargs, f"the settings of {kwargs.get('name')}")
            for kwargs in dataset_kwargs_list
        ]
        # As OpenVLA does, to leave the GPUs' memory to PyTorch. It is too late if TensorFlow has begun.
        with contextlib.suppress(RuntimeError):
            tf.config.set_visible_devices([], "GPU")
        members = [
            Samples(settings, chunking, frames, self.variant, train, cache_dir) for settings in datasets
        ]

        sizes = np.array([member.statistics["num_transitions"] for member in members])
        weights = given * sizes if balance_weights else given
        weights = weights / weights.sum()
        for member, weight in zip(members, weights, strict=True):
            Console().say(f"{member.name}: {len(member):,} samples, drawn with a weight of {weight:.6f}")
        # An epoch lasts until each dataset of weight 1 has been seen once.
        primary = given == 1 if (given == 1).any() else given > 0
        dataset = InterleavedDataset(
            members,
            weights,
            limit=None if train else shuffle_buffer_size,
            batch_size=batch_size,
            threads=min(usable_cores(), frames.num_parallel_calls if frames.num_parallel_calls > 0 else 16),
            seed=seed if train else seed or 0,
        )
        length = int((sizes[primary] / weights[primary]).max())
        return dataset, length, {member.name: member.statistics for member in members}


def _given_weights(sample_weights: Sequence[float] | None, count: int) -> np.ndarray:
    if not count:
        raise RldsModError("dataset_kwargs_list is empty.")
    weights = np.array([] if sample_weights is None else sample_weights, float)
    weights = weights if weights.size else np.ones(count)
    if weights.shape != (count,) or not (np.isfinite(weights).all() and weights.min() >= 0 < weights.max()):
        raise RldsModError(
            f"sample_weights must be {count} numbers, none negative and not all zero, not {sample_weights}."
        )
    return weights
