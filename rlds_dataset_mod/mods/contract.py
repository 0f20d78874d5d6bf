"""What every mod offers, and how a NumPy mod gets it for free."""

from __future__ import annotations

import copy
import inspect
import warnings
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from rlds_dataset_mod.episodes.episode import COUNT_PREFIX, Episode
from rlds_dataset_mod.episodes.schema import Schema
from rlds_dataset_mod.mods.context import running_mod
from rlds_dataset_mod.mods.tensorflow.features import features_after

if TYPE_CHECKING:
    import tensorflow as tf
    from tensorflow_datasets.features import FeaturesDict

Tally = Counter[str]
DROPPED_EPISODES, DROPPED_STEPS = "episodes", "steps"
TERMINAL_STEPS, REWARDED_STEPS = "terminal steps", "rewarded steps"

_M = TypeVar("_M", bound="NumpyMod")


class TfdsModFunction(ABC):
    # Unless these are set, a mod that may change the rate or the names of dimensions makes them unknown.
    KEEPS_RATE: bool = False
    KEEPS_NAMES: bool = False

    @classmethod
    @abstractmethod
    def mod_features(cls, features: FeaturesDict) -> FeaturesDict:
        """Returns the tfds.features.FeaturesDict that describes this mod's output."""

    @classmethod
    @abstractmethod
    def mod_dataset(cls, ds: tf.data.Dataset) -> tf.data.Dataset:
        """Returns the tf.data.Dataset of modified episodes."""


class _ClassOrInstanceMethod:
    """Called on the class, it acts on an instance with the default parameters."""

    def __init__(self, function: Callable[[Any, Any], Any]) -> None:
        self.function = function

    def __get__(self, instance: object, owner: type) -> Callable[[Any], Any]:
        def method(argument: Any) -> Any:
            mod = running_mod.get() if instance is None else instance
            return self.function(mod if type(mod) is owner else owner(), argument)

        return method


def _mod_features(mod: NumpyMod, features: FeaturesDict) -> FeaturesDict:
    def change(schema: Schema) -> Schema:
        prepared = mod._prepared(schema)
        for warning in prepared._warnings:
            warnings.warn(f"{type(mod).__name__}: {warning}", stacklevel=5)
        return prepared._output

    return features_after(change, features)


def _mod_dataset(mod: NumpyMod, ds: tf.data.Dataset) -> tf.data.Dataset:
    from rlds_dataset_mod.mods.tensorflow.tf_data import apply_to_dataset

    def fit(schema: Schema) -> tuple[Schema, Callable[[Episode], bool]]:
        prepared = mod._prepared(schema)
        return prepared._output, lambda episode: prepared._run(episode, Tally())

    return apply_to_dataset(fit, ds)


class NumpyMod(TfdsModFunction):
    """The root of the bases. Parameters are the arguments of `__init__`."""

    mod_features: Any = _ClassOrInstanceMethod(_mod_features)
    mod_dataset: Any = _ClassOrInstanceMethod(_mod_dataset)

    # True gives the mod each split in order, in one process, so that it can remember earlier episodes.
    SEQUENTIAL: bool | None = None

    # False for a mod that has no use for the size of images, which spares the run a look at them.
    _depends_on_image_sizes = True
    _follows_first_release = False  # See first_release.py.
    _arguments: tuple[tuple[object, ...], dict[str, object]]

    def __new__(cls: type[_M], *args: object, **kwargs: object) -> _M:
        mod = super().__new__(cls)
        mod._arguments = (args, kwargs)
        return mod

    def __init__(self) -> None:
        """No parameters, unless a subclass has some."""

    def prepare(self, schema: Schema) -> Schema:
        """Runs once before any work. Looks up keys, keeps what it needs on `self`, returns the new schema."""
        return schema

    def setup(self) -> None:
        """Runs in each worker before its first episode. Load models and open files here."""

    def warn(self, message: str) -> None:
        """Warns the user, from `prepare`."""
        self._warnings.append(message)

    def note(self, message: str) -> None:
        """Tells the user what the mod chose, from `prepare`."""
        self._notes.append(message)

    def final_report(self, counts: Counter[str]) -> list[str]:
        """Lines to print at the end, given the whole job's totals of `episode.count`."""
        return []

    def final_warnings(self, counts: Counter[str]) -> list[str]:
        """Like `final_report`, for warnings."""
        return []

    def external_inputs(self) -> object:
        """JSON that changes when something the mod reads, other than its parameters, does."""
        return None

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_set_up_copy"}

    def _prepared(self: _M, schema: Schema) -> _M:
        """A copy fitted to `schema`, so that one instance can serve many datasets."""
        mod = copy.copy(self)
        mod._warnings = []
        mod._notes = []
        mod._label = type(self).__name__
        mod._input = schema
        mod._output = mod._plan(schema)
        if not isinstance(mod._output, Schema):
            raise TypeError("prepare() must return the schema")
        return mod

    _warnings: list[str]
    _notes: list[str]
    _label: str
    _input: Schema
    _output: Schema

    def _plan(self, schema: Schema) -> Schema:
        return self.prepare(schema)

    @abstractmethod
    def _process(self, episode: Episode, tally: Tally) -> bool:
        """Changes `episode` in place; False drops it."""

    def _ready(self) -> NumpyMod:
        """The mod after `setup`. That runs on a copy, so that what it creates is never sent anywhere."""
        if type(self).setup is NumpyMod.setup or not _takes_no_arguments(self.setup):
            return self
        if "_set_up_copy" not in vars(self):
            mod = copy.copy(self)
            mod.setup()
            self._set_up_copy = mod
        return self._set_up_copy

    def _run(self, episode: Episode, tally: Tally) -> bool:
        episode.expect(self._output)
        episode.tally = tally
        if not self._ready()._process(episode, tally):
            tally[DROPPED_EPISODES] += 1
            return False
        episode.adopt()
        return True

    def _report(self, tally: Tally) -> list[str]:
        """What to tell the user at the end, beyond the counts of what was dropped."""
        return list(self.final_report(_own_counts(tally)))

    def _final_warnings(self, tally: Tally) -> list[str]:
        """What to warn of at the end, given the tally of the whole job."""
        return list(self.final_warnings(_own_counts(tally)))

    def _keys_read(self) -> set[str] | None:
        """For a filter that keeps no state and changes nothing, all that its verdict depends on."""
        return None

    def _keys_written(self) -> set[str] | None:
        """For a mod that keeps no state and drops nothing, all that it changes."""
        return None

    def _method(self) -> str | None:
        """A name for the way it works, where that gives other bytes than release 0.1.0 did."""
        return None


def _takes_no_arguments(method: object) -> bool:
    """False for a `setup` that a mod defines for its own use, as it was free to before this hook existed."""
    return callable(method) and all(
        parameter.default is not parameter.empty or parameter.kind.name.startswith("VAR_")
        for parameter in inspect.signature(method).parameters.values()
    )


def _own_counts(tally: Tally) -> Counter[str]:
    """The receipts of earlier releases hold the counts of built-in mods without the prefix."""
    counts = Counter[str]()
    for name, amount in tally.items():
        if name not in (DROPPED_EPISODES, DROPPED_STEPS, TERMINAL_STEPS, REWARDED_STEPS):
            counts[name.removeprefix(COUNT_PREFIX)] += amount
    return counts


def overrides(mod: object, method: str) -> bool:
    """Whether `mod` brings its own `mod_features` or `mod_dataset`, which the fast path would ignore."""
    return inspect.getattr_static(mod, method) is not vars(NumpyMod)[method]
