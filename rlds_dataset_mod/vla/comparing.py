"""Runs a fork's `make_interleaved_dataset` and ours on a few episodes, and lists where they differ."""

from __future__ import annotations

import copy
import itertools
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from rlds_dataset_mod.api.rewrite import convert_dataset
from rlds_dataset_mod.errors import RldsModError
from rlds_dataset_mod.formats.registry import open_source
from rlds_dataset_mod.vla.interleaving import Loader
from rlds_dataset_mod.vla.samples import Samples
from rlds_dataset_mod.vla.settings import Nested

_TOLERANCE = 1e-4
_MIN_DECIBELS = 40.0
# How often a function that draws random numbers is run, in search of the result that theirs had.
_DRAWS = 64
_MISMATCHES_TO_STOP_AT = 16


class _Dataset(Protocol):
    def as_numpy_iterator(self) -> Iterator[Nested]: ...


MakeDataset = Callable[..., tuple[_Dataset, int, dict[str, Nested]]]
# By the key or the subject that differs, what is first seen of it.
Differences = dict[str, str]


def compare(loader: Loader, theirs: MakeDataset, *, episodes: int = 3, **arguments: Any) -> list[str]:
    """One line for each difference between `theirs(**arguments)` and this loader; empty if there is none.

    Both read a temporary copy of the first `episodes` of each split, without augmentation or subsampling.
    """
    with tempfile.TemporaryDirectory(prefix="rlds-mod-compare-") as folder:
        arguments = _on_copies(arguments, episodes, folder)
        dataset, length, statistics = loader.make_interleaved_dataset(
            **arguments, cache_dir=f"{folder}/cache"
        )
        their_dataset, their_length, their_statistics = theirs(**copy.deepcopy(arguments))
        found = _differences(
            {"length": their_length, "statistics": their_statistics}
            | {"sample_weights": getattr(their_dataset, "sample_weights", dataset.sample_weights)},
            {"length": length, "statistics": statistics, "sample_weights": dataset.sample_weights},
        )
        lines = [f"{key}: {text}" for key, text in found.items()]
        for kwargs, member in zip(arguments["dataset_kwargs_list"], dataset.members, strict=True):
            # Their stream goes through whole epochs of the shuffled files, so two of those hold every sample.
            count = 2 * len(member)
            alone = arguments | {"dataset_kwargs_list": [kwargs], "sample_weights": [1.0], "batch_size": None}
            alone["shuffle_buffer_size"] = 1 if arguments["train"] else count
            stream = theirs(**copy.deepcopy(alone))[0].as_numpy_iterator()
            found = _compare_samples(member, itertools.islice(stream, count))
            lines += (f"{member.name}, {key}: {text}" for key, text in found.items())
    return lines


def _on_copies(arguments: Mapping[str, Any], episodes: int, folder: str) -> dict[str, Any]:
    changed = copy.deepcopy(dict(arguments))
    for number, kwargs in enumerate(changed["dataset_kwargs_list"]):
        target = f"{folder}/{number}"
        source = open_source(kwargs["name"], kwargs["data_dir"]).folder
        written = convert_dataset(source, target, max_episodes=episodes, n_workers=1, quiet=True).path
        kwargs.update(name=Path(written).parent.relative_to(target).as_posix(), data_dir=target)
    for group, random in (
        ("frame_transform_kwargs", "image_augment_kwargs"),
        ("traj_transform_kwargs", "subsample_length"),
    ):
        (changed.get(group) or {}).pop(random, None)
    return changed


def _compare_samples(ours: Samples, theirs: Iterator[Nested]) -> Differences:
    steps, is_seen = ours.steps(), np.zeros(len(ours), bool)
    found: Differences = {}
    mismatches = 0
    for sample in theirs:
        try:
            step = int(np.ravel(sample["observation"]["timestep"])[-1])
        except (KeyError, TypeError):
            raise RldsModError("Their samples cannot be compared: they lack observation/timestep.") from None
        # Episodes may begin alike, so each sample is paired with one that has no partner yet, if it can be.
        candidates = sorted(np.flatnonzero(steps == step).tolist(), key=lambda number: bool(is_seen[number]))
        if nearest := _nearest(ours, candidates, sample):
            is_seen[nearest[0]] = True
            found = {key: f"{text}, at step {step}" for key, text in nearest[1].items()} | found
        else:
            found.setdefault("samples", f"only theirs has one for step {step}")
        mismatches += not nearest or bool(nearest[1])
        if mismatches == _MISMATCHES_TO_STOP_AT:
            break
    missing = [step for n, step in enumerate(steps) if not is_seen[n] and ours.keeps(ours.chunk(n, 0.0))]
    if missing and not found:
        found["samples"] = f"theirs lacks {len(missing)} of {len(ours)}, such as one for step {missing[0]}"
    return found


def _nearest(ours: Samples, candidates: list[int], sample: Nested) -> tuple[int, Differences] | None:
    """Of the candidates, given their sample's goal, the one with the fewest differences."""
    best = None
    goal = sample.get("task", {}).get("timestep")
    for _, number in itertools.product(range(_DRAWS if ours.varies else 1), candidates):
        chunk = ours.chunk(number, 0.0)
        if chunk.goal is not None and goal is not None:
            chunk = chunk._replace(goal=min(max(int(goal), chunk.goal), len(chunk.trajectory.action) - 1))
        if ours.keeps(chunk):
            found = _differences(sample, ours.sample(chunk))
            if not found:
                return number, found
            if best is None or len(found) < len(best[1]):
                best = number, found
    return best


def _differences(theirs: Nested, ours: Nested, prefix: str = "") -> Differences:
    found = {}
    for name in sorted(theirs.keys() | ours.keys()):
        if name not in theirs or name not in ours:
            found[prefix + name] = f"only {'theirs' if name in theirs else 'ours'} has it"
        elif isinstance(theirs[name], dict) and isinstance(ours[name], dict):
            found |= _differences(theirs[name], ours[name], f"{prefix}{name}/")
        elif text := _difference(np.asarray(theirs[name]), np.asarray(ours[name])):
            found[prefix + name] = text
    return found


def _difference(theirs: np.ndarray, ours: np.ndarray) -> str | None:
    is_text = theirs.dtype.kind == ours.dtype.kind == "S"
    if theirs.shape != ours.shape or (theirs.dtype != ours.dtype and not is_text):
        return f"theirs is {theirs.dtype} {theirs.shape}, and ours {ours.dtype} {ours.shape}"
    if ours.dtype == np.uint8:
        error = np.mean(np.square(theirs.astype(np.float32) - ours))
        decibels = 10 * np.log10(255**2 / max(float(error), 1e-12))
        return f"the frames agree to only {decibels:.1f} dB" if decibels < _MIN_DECIBELS else None
    if ours.dtype.kind == "f":
        if np.allclose(theirs, ours, rtol=1e-6, atol=_TOLERANCE, equal_nan=True):
            return None
        return f"the values differ by up to {np.abs(theirs - ours).max():.3g}"
    return None if np.array_equal(theirs, ours) else f"theirs is {theirs.tolist()}, and ours {ours.tolist()}"
