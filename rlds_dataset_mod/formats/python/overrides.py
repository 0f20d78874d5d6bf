"""`features`: what the caller says about keys, in place of what would be inferred."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase

import numpy as np

from rlds_dataset_mod.episodes.leaf import Json, Path, to_dtype
from rlds_dataset_mod.errors import RldsModError, listed, suggestion

IMAGE_ENCODINGS = ("jpeg", "png")
_ENCODINGS = (*IMAGE_ENCODINGS, "none", "bytes", "zlib")
_SETTINGS = ("shape", "dtype", "encoding", "doc")


@dataclass(frozen=True)
class Overrides:
    """Settings by pattern; None leaves a key out. A pattern is a key, its ending, a dict's name or a glob."""

    by_pattern: tuple[tuple[str, Json | None], ...] = ()

    @classmethod
    def parse(cls, features: Mapping[str, object] | None) -> Overrides:
        if features is not None and not isinstance(features, Mapping):
            raise RldsModError("features must be a dict, such as {'action': 'float32', 'wrist': 'png'}.")
        return cls(tuple((key, _settings(key, given)) for key, given in (features or {}).items()))

    def leaves_out(self, path: Path) -> bool:
        return any(settings is None and _matches(pattern, path) for pattern, settings in self.by_pattern)

    def settings_for(self, path: Path) -> Json:
        """Where several patterns match, the later one wins."""
        found = (settings for pattern, settings in self.by_pattern if settings and _matches(pattern, path))
        return {name: value for settings in found for name, value in settings.items()}

    def refuse_unmatched(self, paths: list[Path]) -> None:
        # A key that is left out need not be in the first episode.
        for pattern, settings in self.by_pattern:
            if settings is not None and not any(_matches(pattern, path) for path in paths):
                nearest = suggestion(pattern.rpartition("/")[2], (path[-1] for path in paths))
                raise RldsModError(
                    f"features names {pattern!r}, which is not in the first episode.{nearest} "
                    f"Its keys are: {listed(map('/'.join, paths), 100)}."
                )


def _matches(pattern: str, path: Path) -> bool:
    return fnmatchcase(f"/{'/'.join(path)}/", f"*/{pattern}/*")


def _settings(key: str, given: object) -> Json | None:
    if given is None:
        return None
    if isinstance(given, Mapping):
        settings: Json = dict(given)
    elif isinstance(given, tuple | list):
        settings = {"shape": given}
    else:
        settings = {"encoding" if isinstance(given, str) and given in _ENCODINGS else "dtype": given}
    try:
        if settings.keys() - set(_SETTINGS) or settings.get("encoding", "none") not in _ENCODINGS:
            raise ValueError
        if "dtype" in settings:
            settings["dtype"] = to_dtype(settings["dtype"])
            if settings["dtype"].kind not in "biuf" and not np.issubdtype(settings["dtype"], np.object_):
                raise ValueError
        if "shape" in settings:
            settings["shape"] = tuple(None if side in (None, -1) else int(side) for side in settings["shape"])
    except (TypeError, ValueError):
        raise RldsModError(
            f"features[{key!r}] is {given!r}. It can be a dtype, a shape, an encoding "
            f"({listed(_ENCODINGS)}), a dict with any of {listed(_SETTINGS)}, or None to leave the key out."
        ) from None
    return settings
