"""What every mod offers, and how a NumPy mod gets it for free."""

from __future__ import annotations

import copy
import inspect
import warnings
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TypeVar

from rlds_dataset_mod.episodes.episode import Episode
from rlds_dataset_mod.episodes.schema import Schema
from rlds_dataset_mod.formats.tfds.features_json import features_from_schema, schema_from_features

Tally = Counter[str]
DROPPED_EPISODES, DROPPED_STEPS = "episodes", "steps"

_M = TypeVar("_M", bound="NumpyMod")


class TfdsModFunction(ABC):
    @classmethod
    @abstractmethod
    def mod_features(cls, features: Any) -> Any:
        """Returns the tfds.features.FeaturesDict that describes this mod's output."""

    @classmethod
    @abstractmethod
    def mod_dataset(cls, ds: Any) -> Any:
        """Returns the tf.data.Dataset of modified episodes."""


# The mod whose overriding classmethod is running, so that its call to super() keeps the parameters.
running_mod: ContextVar[object] = ContextVar("running_mod", default=None)
# The index in its split of the first episode of the slice that a generator_fcn was asked for.
slice_start: ContextVar[int] = ContextVar("slice_start", default=0)


class _ClassOrInstanceMethod:
    """Called on the class, it acts on an instance with the default parameters."""

    def __init__(self, function: Callable[[Any, Any], Any]) -> None:
        self.function = function

    def __get__(self, instance: object, owner: type) -> Callable[[Any], Any]:
        def method(argument: Any) -> Any:
            mod = running_mod.get() if instance is None else instance
            return self.function(mod if type(mod) is owner else owner(), argument)

        return method


def _mod_features(mod: NumpyMod, features: Any) -> Any:
    prepared = mod._prepared(schema_from_features(features))
    for warning in prepared._warnings:
        warnings.warn(f"{type(mod).__name__}: {warning}", stacklevel=3)
    return features if prepared._output is prepared._input else features_from_schema(prepared._output)


def _mod_dataset(mod: NumpyMod, ds: Any) -> Any:
    from rlds_dataset_mod.mods.tensorflow.tf_data import apply_to_dataset

    return apply_to_dataset(mod, ds)


class NumpyMod(TfdsModFunction):
    """The root of the bases. Parameters are the arguments of `__init__`."""

    mod_features: Any = _ClassOrInstanceMethod(_mod_features)
    mod_dataset: Any = _ClassOrInstanceMethod(_mod_dataset)

    # False for a mod that has no use for the size of images, which spares the run a look at them.
    _depends_on_image_sizes = True
    # Set while it finishes a job that release 0.1.0 began, which must end with the method it began with.
    _follows_first_release = False
    _arguments: tuple[tuple, dict[str, Any]]

    def __new__(cls: type[_M], *args: Any, **kwargs: Any) -> _M:
        mod = super().__new__(cls)
        mod._arguments = (args, kwargs)
        return mod

    def __init__(self) -> None:
        """No parameters, unless a subclass has some."""

    def prepare(self, schema: Schema) -> Schema:
        """Runs once before any work. Looks up keys, keeps what it needs on `self`, returns the new schema."""
        return schema

    def warn(self, message: str) -> None:
        """Tells the user something from `prepare`."""
        self._warnings.append(message)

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

    def _run(self, episode: Episode, tally: Tally) -> bool:
        episode.expect(self._output)
        if not self._process(episode, tally):
            tally[DROPPED_EPISODES] += 1
            return False
        episode.adopt()
        return True

    def _report(self, tally: Tally) -> list[str]:
        """What to tell the user at the end, beyond the counts of what was dropped."""
        return []

    def _final_warnings(self, tally: Tally) -> list[str]:
        """What to warn of at the end, given the tally of the whole job."""
        return []

    def _method(self) -> str | None:
        """A name for the way it works, where that gives other bytes than release 0.1.0 did."""
        return None

    def _inputs(self) -> object:
        """JSON that changes when something the mod reads, other than its parameters, does."""
        return None


def overrides(mod: object, method: str) -> bool:
    """Whether `mod` brings its own `mod_features` or `mod_dataset`, which the fast path would ignore."""
    return inspect.getattr_static(mod, method) is not vars(NumpyMod)[method]
