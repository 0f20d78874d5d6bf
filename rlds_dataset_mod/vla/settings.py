"""The arguments of OpenVLA's `make_interleaved_dataset`, checked. What is not honoured is refused by name."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from rlds_dataset_mod.errors import RldsModError, listed, suggestion

T = TypeVar("T")
Nested = dict[str, Any]  # Dicts within dicts, with arrays or tensors at their ends.
Size = tuple[int, int]

NORMALIZATIONS = ("normal", "bounds", "bounds_q99")
# These tune tf.data, and change no sample.
_THREAD_COUNTS = ("num_parallel_calls", "num_parallel_reads")


@dataclass(frozen=True)
class Variant:
    """Where OpenVLA and OpenVLA-OFT differ."""

    holds_out_validation: bool  # Without a split `val`, the last 5% of `train` takes its place.
    pads_future_actions: bool  # Otherwise a step with too few actions after it gives no sample.


OPENVLA = Variant(holds_out_validation=True, pads_future_actions=True)
OPENVLA_OFT = Variant(holds_out_validation=False, pads_future_actions=False)


@dataclass(frozen=True, kw_only=True)
class DatasetSettings:
    """One entry of `dataset_kwargs_list`."""

    name: str
    data_dir: str | os.PathLike[str]
    standardize_fn: Callable[[Nested], Nested] | None = None
    shuffle: bool = True  # Of the files' order, which a shuffle of all steps leaves no trace of.
    image_obs_keys: Mapping[str, str | None] = field(default_factory=dict)
    depth_obs_keys: Mapping[str, str | None] = field(default_factory=dict)
    state_obs_keys: Sequence[str | None] = ()
    language_key: str | None = None
    action_proprio_normalization_type: str = "normal"
    dataset_statistics: Nested | str | os.PathLike[str] | None = None
    absolute_action_mask: Sequence[bool] | None = None
    action_normalization_mask: Sequence[bool] | None = None
    dataset_frame_transform_kwargs: Mapping[str, Callable[[Nested], object] | None] = field(
        default_factory=dict
    )

    def __post_init__(self) -> None:
        refuse_others(
            self.dataset_frame_transform_kwargs,
            ["chunk_filter_fn"],
            f"dataset_frame_transform_kwargs of {self.name}",
        )
        if self.action_proprio_normalization_type not in NORMALIZATIONS:
            raise unsupported(
                f"action_proprio_normalization_type={self.action_proprio_normalization_type!r}",
                f"It can be {listed(NORMALIZATIONS)}.",
            )

    @property
    def cameras(self) -> dict[str, str | None]:
        """Each picture's key in a sample, and its key in the standardized observation."""
        images = {f"image_{name}": key for name, key in self.image_obs_keys.items()}
        return images | {f"depth_{name}": key for name, key in self.depth_obs_keys.items()}


@dataclass(frozen=True, kw_only=True)
class TrajectorySettings:
    """`traj_transform_kwargs`."""

    window_size: int = 1
    future_action_window_size: int = 0
    goal_relabeling_strategy: str | None = None
    goal_relabeling_kwargs: Mapping[str, object] = field(default_factory=dict)
    subsample_length: int | None = None
    skip_unlabeled: bool = False
    max_action: float | None = None
    max_proprio: float | None = None
    task_augment_strategy: str | None = None
    task_augment_kwargs: Mapping[str, object] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.goal_relabeling_strategy not in (None, "uniform"):
            raise unsupported(
                f"goal_relabeling_strategy={self.goal_relabeling_strategy!r}", 'It can be "uniform" or None.'
            )
        if self.goal_relabeling_strategy:
            refuse_others(self.goal_relabeling_kwargs, [], "goal_relabeling_kwargs")
        if self.task_augment_strategy is not None:
            raise unsupported(f"task_augment_strategy={self.task_augment_strategy!r}", "It must be None.")
        for name, least in (("window_size", 1), ("future_action_window_size", 0), ("subsample_length", 1)):
            if (value := getattr(self, name)) is not None and value < least:
                raise RldsModError(f"{name} must be at least {least}, not {value}.")


@dataclass(frozen=True, kw_only=True)
class FrameSettings:
    """`frame_transform_kwargs`."""

    resize_size: Size | Mapping[str, Size] = field(default_factory=dict)
    depth_resize_size: Size | Mapping[str, Size] = field(default_factory=dict)
    image_augment_kwargs: Mapping[str, Any] = field(default_factory=dict)
    num_parallel_calls: int = -1  # tf.data.AUTOTUNE

    def __post_init__(self) -> None:
        for name in ("resize_size", "depth_resize_size"):
            if not isinstance(sizes := getattr(self, name), tuple | Mapping):
                # OpenVLA takes a list for the names of cameras, and so resizes nothing.
                raise unsupported(f"{name}={sizes!r}", "Give a tuple (height, width), or a dict of them.")

    def size_of(self, camera: str) -> Size | None:
        kind, _, name = camera.partition("_")
        sizes = self.resize_size if kind == "image" else self.depth_resize_size
        size = sizes if isinstance(sizes, tuple) else sizes.get(name)
        return None if size is None else (int(size[0]), int(size[1]))

    def augmentation_of(self, camera: str) -> Mapping[str, Any] | None:
        kind, _, name = camera.partition("_")
        given = self.image_augment_kwargs
        return None if kind != "image" else given if "augment_order" in given else given.get(name)


def parse(kind: type[T], given: Mapping[str, Any], where: str) -> T:
    known = [setting.name for setting in dataclasses.fields(kind)]  # type: ignore[arg-type]
    refuse_others(given, [*known, *_THREAD_COUNTS], where)
    return kind(**{name: value for name, value in given.items() if name in known})


def refuse_others(given: Collection[str], known: Collection[str], where: str) -> None:
    for name in given:
        if name not in known:
            raise unsupported(f"{name} in {where}", f"{suggestion(name, known)} Supported: {listed(known)}.")


def unsupported(setting: str, advice: str) -> RldsModError:
    return RldsModError(f"rlds_dataset_mod's loader does not support {setting}. {advice.strip()}")
