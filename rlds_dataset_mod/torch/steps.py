"""A robot dataset as an array of training samples, and the sampler of a mixture of them."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from operator import index
from typing import Any, NamedTuple

import numpy as np
from torch.utils.data import Dataset, Sampler

from rlds_dataset_mod.console import Console
from rlds_dataset_mod.engine.options import Options
from rlds_dataset_mod.errors import listed
from rlds_dataset_mod.mods.bases import Keys
from rlds_dataset_mod.mods.loading.choice import Mods
from rlds_dataset_mod.pipeline.opening import open_pipeline
from rlds_dataset_mod.storage import PathLike
from rlds_dataset_mod.torch.base import Transform
from rlds_dataset_mod.torch.ranks import Ranked, SharedEpochs
from rlds_dataset_mod.training.augmentation import Augmentation
from rlds_dataset_mod.training.building import open_index
from rlds_dataset_mod.training.mixture import Mixture
from rlds_dataset_mod.training.samples import check_step_counts, chosen_leaves, step_samples

_DRAWS_AT_ONCE = 1024


class StepDataset(Dataset):
    """One sample for every `stride` steps of an RLDS, LeRobot or HDF5 dataset, read in any order.

    The samples are those of RLDSDataset. Only their own frames are read, through an index that is built on
    first use by `n_workers` processes, and kept in `cache_dir`. `seed` and the epoch rule `augment`.
    The last five parameters are `open_dataset`'s.
    """

    def __init__(
        self,
        path: PathLike,
        split: str = "train",
        keys: Keys | None = None,
        mods: Mods | None = None,
        *,
        history: int | None = None,
        horizon: int | None = None,
        history_keys: Keys = "steps/observation",
        horizon_keys: Keys = "steps/action",
        stride: int = 1,
        augment: Augmentation | None = None,
        transform: Transform = None,
        seed: int = 0,
        cache_dir: PathLike | None = None,
        n_workers: int | None = None,
        instruction: str | None = None,
        bgr_jpeg: bool = False,
        hdf5_episodes: str | None = None,
        hdf5_keys: str | Sequence[str] = (),
        match_frames: str | None = None,
    ) -> None:
        check_step_counts(history=history, horizon=horizon, stride=stride)
        options = Options(
            splits=[split],
            n_workers=n_workers,
            instruction=instruction,
            bgr_jpeg=bgr_jpeg,
            hdf5_episodes=hdf5_episodes,
            hdf5_keys=hdf5_keys,
            match_frames=match_frames,
        )
        pipeline = open_pipeline(path, mods=mods, options=options)
        pipeline.require_steps()
        schema, console = pipeline.schema, Console()
        leaves = chosen_leaves(schema, keys)
        self._samples = step_samples(schema, leaves, stride, history, horizon, history_keys, horizon_keys)
        self._augment, self._pictures = augment, augment.pictures(leaves) if augment else []
        self.transform, self._seed, self._epochs = transform, index(seed) % 2**64, SharedEpochs()
        self._index = open_index(pipeline, cache_dir, console)
        self._index.require(leaves)
        if slow := self._index.slow_keys(leaves):
            console.warn(
                f"each sample reads a whole episode to get at {listed(slow)}, because of how that is stored. "
                "`rlds-mod convert` writes a dataset whose frames can be read alone."
            )
        self._starts = np.concatenate([[0], np.cumsum(-(-self._index.lengths // stride))])
        if not len(self):
            console.warn(f"no samples come from {split} of {pipeline.source.folder}: the mods leave no step.")

    def __len__(self) -> int:
        return int(self._starts[-1])

    def __getitem__(self, number: int) -> Any:
        if not -len(self) <= index(number) < len(self):
            raise IndexError(f"There is no sample {number} among {len(self):,}.")
        return self._sample(index(number) % len(self), (self._epochs.current(),))

    def set_epoch(self, epoch: int) -> None:
        """Gives each sample another augmentation. It reaches workers that are already running."""
        self._epochs.set(epoch)

    def _sample(self, number: int, occasion: tuple[int, ...]) -> Any:
        episode = int(self._starts.searchsorted(number, "right")) - 1
        within = number - int(self._starts[episode])
        with self._index.located(episode):
            (sample,) = self._samples.items(self._index.episode(episode), slice(within, within + 1))
        if self._augment:
            self._augment.apply(
                sample, self._pictures, np.random.default_rng([self._seed, number, *occasion])
            )
        return sample if self.transform is None else self.transform(sample)


class Draw(NamedTuple):
    dataset: int
    sample: int
    epoch: int


class _Drawn(Dataset):
    def __init__(self, datasets: Sequence[StepDataset]) -> None:
        self.datasets = list(datasets)

    def __getitem__(self, draw: Draw) -> Any:
        dataset, sample, epoch = draw
        return self.datasets[dataset]._sample(sample, (epoch, dataset))


class MixtureSampler(Ranked, Sampler):
    """Draws from StepDatasets in proportion to `weights`. Use it as `DataLoader(s.dataset, sampler=s)`.

    Draw n depends on `seed` and n alone. It gives draws `start` to `stop`, or without end, of which rank r
    takes every `world_size`-th. To resume, set `start` to the samples that all ranks together have used.
    """

    def __init__(
        self,
        datasets: Sequence[StepDataset],
        weights: Sequence[float] | None = None,
        *,
        seed: int = 0,
        start: int = 0,
        stop: int | None = None,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> None:
        Ranked.__init__(self, rank, world_size)
        for position, dataset in enumerate(datasets):
            if not isinstance(dataset, StepDataset):
                raise TypeError(f"datasets[{position}] is a {type(dataset).__name__}, not a StepDataset.")
        if index(start) < 0 or (stop is not None and index(stop) < start):
            raise ValueError(f"start must be from 0 to stop, not {start}.")
        weights = [1.0] * len(datasets) if weights is None else weights
        self._mixture = Mixture([len(dataset) for dataset in datasets], weights, seed)
        self.dataset, self.start, self.stop = _Drawn(datasets), start, stop

    def __len__(self) -> int:
        """The same on every rank."""
        if self.stop is None:
            raise TypeError("An endless mixture has no length; give it a stop.")
        return (self.stop - self.start) // self._rank().ranks

    def __bool__(self) -> bool:
        return True  # Or `if sampler:` would ask for a length that there may not be.

    def __iter__(self) -> Iterator[Draw]:
        share = self._rank()
        draws = self._draws(self.start + share.rank, share.ranks)
        return draws if self.stop is None else itertools.islice(draws, len(self))

    def _draws(self, first: int, stride: int) -> Iterator[Draw]:
        for start in itertools.count(first, stride * _DRAWS_AT_ONCE):
            found = self._mixture.draws(start + stride * np.arange(_DRAWS_AT_ONCE))
            yield from map(Draw, *(column.tolist() for column in found))
