"""The samples of one dataset, by number."""

from __future__ import annotations

import os
import random
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from rlds_dataset_mod.errors import RldsModError
from rlds_dataset_mod.vla.chunk_filter import ChunkFilter
from rlds_dataset_mod.vla.frames import DRAWS_PER_CAMERA, Augmentation, Camera
from rlds_dataset_mod.vla.lazy_dict import Lazy, LazyDict
from rlds_dataset_mod.vla.settings import DatasetSettings, FrameSettings, Nested, TrajectorySettings, Variant
from rlds_dataset_mod.vla.standardizing import BLANK, Trajectory
from rlds_dataset_mod.vla.statistics import Scaling, chosen_statistics
from rlds_dataset_mod.vla.trajectories import Trajectories

# Makes a picture's value from its camera's place and its frames' numbers: a list, or one for the goal.
_Picture = Callable[[int, list[int] | int], object]


class Chunk(NamedTuple):
    """What one sample is made from."""

    episode: int
    trajectory: Trajectory
    step: int
    goal: int | None


class Samples:
    def __init__(
        self,
        settings: DatasetSettings,
        chunking: TrajectorySettings,
        frames: FrameSettings,
        variant: Variant,
        train: bool,
        cache_dir: str | os.PathLike[str] | None,
    ) -> None:
        self.name, self._chunking, self._variant = settings.name, chunking, variant
        if chunking.skip_unlabeled and settings.language_key is None:
            raise RldsModError(f"skip_unlabeled is set, but {self.name} has no language_key.")
        self._cameras = [Camera(name, frames, train) for name in settings.cameras]
        self._subsample_length = chunking.subsample_length if train else None
        self._trajectories = trajectories = Trajectories(settings, cache_dir)
        self.statistics = chosen_statistics(settings, trajectories.statistics)
        self._scalings = {
            key: Scaling(settings, self.statistics, key, width) for key, width in trajectories.widths.items()
        }
        mask, width = settings.absolute_action_mask, trajectories.widths["action"]
        if mask is not None and len(mask) != width:
            raise RldsModError(f"{self.name}: absolute_action_mask must have {width} values, as actions do.")
        self._is_absolute = None if mask is None else np.array(mask, bool)
        self._window = np.arange(1 - chunking.window_size, 1)
        self._action_window = np.arange(1 - chunking.window_size, 1 + chunking.future_action_window_size)

        split = "train" if train else "val"
        if variant.holds_out_validation and "val" not in trajectories.source.splits:
            split = "train[:95%]" if train else "train[95%:]"
        episodes = trajectories.episodes_in(split)
        if not trajectories.varies:  # Otherwise each draw is judged on its own.
            episodes = episodes[trajectories.is_labelled[episodes] | (not chunking.skip_unlabeled)]
            if chunking.max_action is not None or chunking.max_proprio is not None:
                episodes = episodes[np.array([self._is_wanted(trajectories[n]) for n in episodes], bool)]
        unused = 0 if variant.pads_future_actions else chunking.future_action_window_size
        self._episodes, self._counts = episodes, np.maximum(trajectories.lengths[episodes] - unused, 0)
        self._starts = np.concatenate([[0], np.cumsum(self._counts)])
        if not len(self):
            raise RldsModError(
                f"{self.name} gives no sample in {split}: no episode there is long enough for a chunk of "
                "actions and passes skip_unlabeled, max_action and max_proprio."
            )
        self._filter = None
        if keep := settings.dataset_frame_transform_kwargs.get("chunk_filter_fn"):
            example = self._without_frames(self.chunk(0, 0.0))
            self._filter = ChunkFilter(keep, self.name, example, settings.cameras)

    def __len__(self) -> int:
        """Before `chunk_filter_fn` and `subsample_length`."""
        return int(self._starts[-1])

    def draw(self, number: int, seed: int) -> Nested | None:
        """None if the sample is filtered out."""
        rng = random.Random(seed)  # NumPy's take many times longer to seed.
        for_goal, for_subsampling = rng.random(), rng.random()
        if self._subsample_length and for_subsampling * self._counts[self._place(number)] >= (
            self._subsample_length
        ):
            return None
        chunk = self.chunk(number, for_goal)
        if not self.keeps(chunk):
            return None
        draws = [[rng.random() for _ in range(DRAWS_PER_CAMERA)] for _ in self._cameras]
        return self.sample(chunk, list(map(Camera.augmentation, self._cameras, draws)))

    def steps(self) -> np.ndarray:
        """Each sample's step in its episode."""
        return np.arange(len(self)) - np.repeat(self._starts[:-1], self._counts)

    @property
    def varies(self) -> bool:
        return self._trajectories.varies

    @property
    def calls_tensorflow(self) -> bool:
        return self.varies or bool(self._filter) or any(camera.resizes_depth for camera in self._cameras)

    def chunk(self, number: int, for_goal: float) -> Chunk:
        """`for_goal`, from 0 to 1, chooses among the later steps."""
        place = self._place(number)
        episode, step = int(self._episodes[place]), number - int(self._starts[place])
        trajectory = self._trajectories[episode]
        last = len(trajectory.action) - 1
        goal = min(step + 1 + int(for_goal * (last - step)), last)
        return Chunk(episode, trajectory, step, goal if self._chunking.goal_relabeling_strategy else None)

    def keeps(self, chunk: Chunk) -> bool:
        if self.varies and not self._is_wanted(chunk.trajectory):
            return False
        return self._filter is None or self._filter(self._without_frames(chunk))

    def sample(self, chunk: Chunk, augmentations: list[Augmentation] | None = None) -> Nested:
        """One augmentation serves all of a camera's frames. They are read on first use."""

        def lazily(place: int, numbers: list[int] | int) -> Lazy:
            augmentation = augmentations[place] if augmentations else Augmentation()
            return Lazy(partial(self._render, chunk.episode, self._cameras[place], augmentation, numbers))

        sample = self._assemble(chunk, lazily)
        return sample | {group: LazyDict(sample[group]) for group in ("observation", "task")}

    def _render(
        self, episode: int, camera: Camera, augmentation: Augmentation, numbers: list[int] | int
    ) -> np.ndarray:
        if isinstance(numbers, int):
            return camera.render(self._trajectories.frames(episode, [numbers])[0], augmentation)
        if len(numbers) == 1:
            return self._render(episode, camera, augmentation, numbers[0])[None]
        different = sorted(set(numbers))
        frames = [camera.render(cell, augmentation) for cell in self._trajectories.frames(episode, different)]
        return np.stack([frames[different.index(number)] for number in numbers])

    def _without_frames(self, chunk: Chunk) -> Nested:
        def tokens(place: int, numbers: list[int] | int) -> object:
            return np.array([b"frame", b""], "O")[np.equal(numbers, BLANK).astype(int)]

        return self._assemble(chunk, tokens)

    def _assemble(self, chunk: Chunk, picture: _Picture) -> Nested:
        _, trajectory, step, goal = chunk
        steps = np.maximum(step + self._window, 0)
        observation = self._observation(trajectory, steps, picture)
        observation["pad_mask"] = step + self._window >= 0
        task: Nested = {"pad_mask_dict": {}} if goal is None else self._observation(trajectory, goal, picture)
        if trajectory.instruction_numbers is not None:
            text = task["language_instruction"] = trajectory.instructions[
                trajectory.instruction_numbers[step]
            ]
            task["pad_mask_dict"]["language_instruction"] = np.bool_(text != b"")
        sample = {"observation": observation, "task": task, "action": self._actions(chunk)}
        sample["dataset_name"] = self.name.encode()
        if self._is_absolute is not None:
            sample["absolute_action_mask"] = self._is_absolute.copy()
        return sample

    def _observation(self, trajectory: Trajectory, steps: np.ndarray | int, picture: _Picture) -> Nested:
        observation: Nested = {"timestep": np.int32(steps)}
        if trajectory.proprio is not None:
            observation["proprio"] = self._scalings["proprio"](trajectory.proprio[steps])
        is_real = {key: np.ones(np.shape(steps), bool)[()] for key in observation}
        for place, (camera, numbers) in enumerate(
            zip(self._cameras, trajectory.frames[steps].T, strict=True)
        ):
            observation[camera.name] = picture(place, numbers.tolist())
            is_real[camera.name] = numbers != BLANK
        return observation | {"pad_mask_dict": is_real}

    def _actions(self, chunk: Chunk) -> np.ndarray:
        stored, steps = chunk.trajectory.action, chunk.step + self._action_window
        last = chunk.goal if self._variant.pads_future_actions and chunk.goal is not None else len(stored) - 1
        actions = self._scalings["action"](stored[np.minimum(np.maximum(steps, 0), last)])
        if steps[-1] > last:
            is_relative = True if self._is_absolute is None else ~self._is_absolute
            actions[(steps > last)[:, None] & np.broadcast_to(is_relative, actions.shape)] = 0
        return actions

    def _is_wanted(self, trajectory: Trajectory) -> bool:
        limits = {"action": self._chunking.max_action, "proprio": self._chunking.max_proprio}
        return (trajectory.is_labelled or not self._chunking.skip_unlabeled) and all(
            (np.abs(scale(getattr(trajectory, key))) <= np.float32(limits[key])).all()
            for key, scale in self._scalings.items()
            if limits[key] is not None
        )

    def _place(self, number: int) -> int:
        return int(self._starts.searchsorted(number, "right")) - 1
