"""Runs the user's `standardize_fn` on an episode, with a short token in the place of each frame."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
import tensorflow as tf

from rlds_dataset_mod.episodes.episode import Episode
from rlds_dataset_mod.episodes.leaf import BFLOAT16, STRING, Leaf, dtype_name
from rlds_dataset_mod.episodes.schema import Schema
from rlds_dataset_mod.errors import ModError, RldsModError, listed, suggestion
from rlds_dataset_mod.mods.blame import blame
from rlds_dataset_mod.mods.loading.fingerprint import identify
from rlds_dataset_mod.vla.dataflow import Dataflow, Flow, merged, with_fixed_arguments
from rlds_dataset_mod.vla.settings import DatasetSettings, Nested

T = TypeVar("T")

BLANK = -1


class Trajectory(NamedTuple):
    """A standardized episode, before scaling. Every array has the steps as its first axis."""

    action: np.ndarray
    proprio: np.ndarray | None
    # For each of the settings' cameras, the number that `Standardizer.frame_of` takes, or BLANK.
    frames: np.ndarray
    instruction_numbers: np.ndarray | None
    instructions: Sequence[bytes]

    @property
    def is_labelled(self) -> bool:
        numbers = () if self.instruction_numbers is None else set(self.instruction_numbers.tolist())
        return any(self.instructions[number] for number in numbers)


class Standardizer:
    """The function is traced once, as tf.data would trace it. Its graph shows what it reads."""

    _function: tf.types.experimental.ConcreteFunction
    _flows: dict[str, Flow]

    def __init__(self, settings: DatasetSettings, schema: Schema) -> None:
        self._settings, self._culprit = settings, f"the standardize_fn of {settings.name}"
        self._leaves = [leaf for leaf in schema.leaves.values() if _is_one_tensor(leaf)]
        if not any(leaf.per_step for leaf in self._leaves):
            raise RldsModError(f"{settings.name} has no `steps`, so it is not an RLDS dataset.")
        images = {leaf.key for leaf in self._leaves if leaf.per_step and leaf.kind == "image"}
        try:
            dataflow = self._trace(images, packed=())
        except ModError as error:
            # OpenVLA leaves tensors that TFDS stores as bytes for the function to unpack, as Kuka's does.
            packed = {leaf.key for leaf in self._leaves if leaf.per_step and leaf.is_blob} - images
            if not packed:
                raise
            try:
                dataflow = self._trace(images, packed)
            except ModError:
                raise error from None
        shown = merged([self._flows[camera] for camera in settings.cameras]).inputs
        if arrays := {leaf.key for leaf in self._leaves if leaf.key in shown and _is_pixel_array(leaf)}:
            try:
                dataflow = self._trace(images | arrays, self._packed)
            except ModError:
                raise self._uses_pixels(min(arrays), "the shape or the values") from None
        self._check(dataflow.whole)
        self.inputs = [leaf for leaf in self._leaves if leaf.key in dataflow.whole.inputs]
        self.pictures = [leaf for leaf in self.inputs if leaf.key in self._tokens]
        # Whether it draws random numbers, calls Python or reads a file or a table, so no result can be kept.
        self.varies = dataflow.whole.varies
        # Whether even its statistics may change while its code stays the same.
        self.numbers_may_change = any(
            self._flows.get(key, Flow()).reads_outside for key in ("action", "proprio")
        )
        self.identity = [dataflow.digest(), [leaf.key for leaf in self._leaves], list(self._flows)]
        self.identity.append(list(settings.cameras))  # The order of a trajectory's frames.
        if self.varies:
            self.identity.append(identify(settings.standardize_fn, trusts_unidentified=True).text)
        unread = [None if leaf in self.inputs else _empty(self._spec(leaf)) for leaf in self._leaves]
        self._function = with_fixed_arguments(self._function, [None, None, *unread])

    def __call__(self, episode: Episode, length: int, is_blank: Callable[[Leaf], np.ndarray]) -> Trajectory:
        values = [self._values(episode, leaf, length, is_blank) for leaf in self.inputs]
        with blame(f"{self._culprit}, on episode {episode.index} of {episode.split},"):
            outputs = self._function(tf.constant(length), tf.constant(episode.index, tf.int64), *values)
            results = {key: np.asarray(tensor.numpy()) for key, tensor in outputs.items()}
            steps = len(results["action"])
            for key, result in results.items():
                if result.shape[:1] != (steps,):
                    raise RldsModError(f"{key} has the shape {result.shape}, but there are {steps} actions.")
        frames = np.full((steps, len(self._settings.cameras)), BLANK, np.int32)
        for place, camera in enumerate(self._settings.cameras):
            frames[:, place] = self._numbers(camera, results[camera])
        numbers: dict[bytes, int] = {}
        texts = results.get("language_instruction")
        each = None if texts is None else np.array([numbers.setdefault(t, len(numbers)) for t in texts], "i4")
        return Trajectory(results["action"], results.get("proprio"), frames, each, list(numbers))

    def frame_of(self, number: int) -> tuple[Leaf, int]:
        """The stored feature and step that a frame's number stands for."""
        step, picture = divmod(number, len(self.pictures))
        return self.pictures[picture], step

    def _values(
        self, episode: Episode, leaf: Leaf, length: int, is_blank: Callable[[Leaf], np.ndarray]
    ) -> tf.Tensor:
        if leaf.key in self._tokens:
            count = len(self.pictures)
            numbers = range(self.pictures.index(leaf), length * count, count)
            values = np.array([b"#%d" % number for number in numbers], object)
            values[is_blank(leaf)] = b""
        elif leaf.key in self._packed:
            values = np.array([bytes(cell.encode(leaf)[0]) for cell in episode.column(leaf).cells()], object)
        else:
            values = episode.column(leaf).values()
        return tf.constant(values, self._spec(leaf).dtype)

    def _numbers(self, camera: str, tokens: np.ndarray) -> list[int]:
        if not all(token[:1] in (b"", b"#") for token in tokens):
            raise self._no_stored_frames(camera)
        return [int(token[1:]) if token else BLANK for token in tokens]

    def _trace(self, tokens: Collection[str], packed: Collection[str]) -> Dataflow:
        self._tokens, self._packed = tokens, packed
        specs = [tf.TensorSpec((), tf.int32), tf.TensorSpec((), tf.int64), *map(self._spec, self._leaves)]
        # Only the user's function is rewritten by AutoGraph, which takes long.
        with blame(self._culprit):
            self._function = tf.function(self._standardize, autograph=False).get_concrete_function(*specs)
        dataflow = Dataflow(self._function, [Flow(), Flow(), *map(self._flow, self._leaves)])
        self._flows = dict(zip(sorted(self._function.structured_outputs), dataflow.results, strict=True))
        return dataflow

    def _spec(self, leaf: Leaf) -> tf.TensorSpec:
        if leaf.key in self._tokens or leaf.key in self._packed:
            return tf.TensorSpec([None], tf.string)
        return tf.TensorSpec([*(level.length for level in leaf.levels), *leaf.shape], dtype_name(leaf.dtype))

    def _flow(self, leaf: Leaf) -> Flow:
        key = frozenset([leaf.key])
        if leaf.key not in self._tokens:
            return Flow(key)
        return Flow(key, encoded=key) if leaf.kind == "image" else Flow(key, arrays=key)

    def _standardize(self, length: tf.Tensor, number: tf.Tensor, *values: tf.Tensor) -> dict[str, tf.Tensor]:
        trajectory: Nested = {
            "traj_metadata": {},
            "_len": tf.fill([length], length),
            "_traj_index": tf.fill([length], number),
            "_frame_index": tf.range(length),
        }
        for leaf, value in zip(self._leaves, values, strict=True):
            *parents, name = leaf.path[1:] if leaf.per_step else ("traj_metadata", *leaf.path)
            group = trajectory
            for parent in parents:
                group = group.setdefault(parent, {})
            group[name] = value if leaf.per_step else tf.repeat(value, length)
        if standardize := self._settings.standardize_fn:
            trajectory = with_autograph(standardize, trajectory)
        return _chosen(self._settings, trajectory)

    def _check(self, whole: Flow) -> None:
        if whole.reads:
            key, operation = min(whole.reads)
            raise self._uses_pixels(key, f"TensorFlow's {operation} on the frames")
        for key, flow in self._flows.items():
            holds, result = flow.encoded | flow.arrays, self._function.structured_outputs[key]
            if key not in self._settings.cameras:
                if holds:
                    raise self._uses_pixels(min(holds), f"as {key} the frames")
            elif result.dtype != tf.string or result.shape.rank not in (1, None):
                raise self._no_stored_frames(key)

    def _uses_pixels(self, key: str, how: str) -> RldsModError:
        return RldsModError(
            f"The standardize_fn of {self._settings.name} uses {how} of {key}. This loader reads a frame "
            "only when a sample needs it, so the function may move and drop frames but not look inside "
            "them. Edit the frames once with `rlds-mod modify`, or in the trainer's batch transform."
        )

    def _no_stored_frames(self, camera: str) -> RldsModError:
        return RldsModError(
            f"{self._settings.name}: {camera} is {self._settings.cameras[camera]!r}, which after "
            "standardize_fn is not one stored picture for each step."
        )


def with_autograph(function: Callable[[Nested], T], argument: Nested) -> T:
    """Calls `function` inside a trace, where a Python `if` or `for` on tensors works as under tf.data."""

    def call(given: Nested) -> T:
        return function(tf.nest.map_structure(tf.identity, given))  # A copy, which it may change.

    return tf.function(call)(argument)


def _chosen(settings: DatasetSettings, trajectory: Nested) -> dict[str, tf.Tensor]:
    """What the settings take from the function's result."""
    action = _entry(trajectory, "action", "the trajectory")
    observation = _entry(trajectory, "observation", "the trajectory")
    steps = tf.shape(action)[0]
    chosen = {"action": tf.cast(action, tf.float32)}
    for camera, key in settings.cameras.items():
        chosen[camera] = tf.fill([steps], "") if key is None else _entry(observation, key, "the observation")
    if settings.state_obs_keys:
        parts = [
            tf.zeros([steps, 1]) if key is None else _entry(observation, key, "the observation")
            for key in settings.state_obs_keys
        ]
        chosen["proprio"] = tf.concat([tf.cast(part, tf.float32) for part in parts], axis=1)
    if settings.language_key is not None:
        text = chosen["language_instruction"] = _entry(trajectory, settings.language_key, "the trajectory")
        if text.dtype != tf.string or text.shape.rank not in (1, None):
            raise RldsModError(f"language_key {settings.language_key!r} must be one string for each step.")
    if chosen["action"].shape.rank not in (2, None):
        raise RldsModError(f"the action must be one vector for each step, not {action.shape}.")
    return chosen


def _entry(group: Nested, key: str, where: str) -> tf.Tensor:
    if key not in group:
        raise RldsModError(f"{where} has no {key!r}.{suggestion(key, group)} It has: {listed(group)}.")
    return group[key]


def _empty(spec: tf.TensorSpec) -> tf.Tensor:
    return tf.zeros([side or 0 for side in spec.shape], spec.dtype)


def _is_one_tensor(leaf: Leaf) -> bool:
    return leaf.kind != "opaque" and leaf.dtype != BFLOAT16 and len(leaf.levels) <= 1


def _is_pixel_array(leaf: Leaf) -> bool:
    return leaf.per_step and leaf.kind == "tensor" and leaf.dtype != STRING and len(leaf.shape) >= 2
