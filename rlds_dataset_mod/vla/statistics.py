"""A dataset's statistics, and the scaling that they give, both computed as OpenVLA computes them."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from rlds_dataset_mod.errors import RldsModError
from rlds_dataset_mod.storage import locate
from rlds_dataset_mod.storage.json_files import read_json
from rlds_dataset_mod.vla.settings import DatasetSettings, Nested

_EPSILON = 1e-8
_NEEDED = {"normal": ("mean", "std"), "bounds": ("min", "max"), "bounds_q99": ("q01", "q99", "min", "max")}


def describe(values: np.ndarray) -> dict[str, list[float]]:
    """The sums are left in float32: a checkpoint's statistics must match OpenVLA's, rounding included."""
    return {
        "mean": values.mean(0).tolist(),
        "std": values.std(0).tolist(),
        "max": values.max(0).tolist(),
        "min": values.min(0).tolist(),
        "q01": np.quantile(values, 0.01, axis=0).tolist(),
        "q99": np.quantile(values, 0.99, axis=0).tolist(),
    }


def chosen_statistics(settings: DatasetSettings, computed: Nested) -> Nested:
    """Those that the settings give, or else `computed`: as new arrays, with the mask of the action."""
    given = settings.dataset_statistics
    if given is not None and not isinstance(given, Mapping):
        given = read_json(locate(given))
    counts = {name: computed[name] for name in ("num_transitions", "num_trajectories")}
    statistics = _as_arrays(computed if given is None else {**counts, **given})
    if settings.action_normalization_mask is not None:
        statistics.setdefault("action", {})["mask"] = np.array(settings.action_normalization_mask)
    return statistics


def _as_arrays(tree: Mapping[str, object]) -> Nested:
    return {key: _as_arrays(v) if isinstance(v, Mapping) else np.array(v) for key, v in tree.items()}


class Scaling:
    """Of the action or of proprio, whichever `key` names."""

    def __init__(self, settings: DatasetSettings, statistics: Nested, key: str, width: int) -> None:
        kind, known = settings.action_proprio_normalization_type, statistics.get(key, {})
        needed = next(names for name, names in _NEEDED.items() if name == kind)
        for name in (*needed, *({"mask"} & known.keys())):
            if np.shape(known.get(name)) != (width,):
                source = "action_normalization_mask" if name == "mask" else "dataset_statistics"
                raise RldsModError(f"{settings.name}: {source} must have {width} values for {key}'s {name}.")
        first, second = (known[name].astype(np.float64) for name in needed[:2])
        self._is_bounded = kind != "normal"
        self._offset = first.astype(np.float32)
        self._range = ((second - first if self._is_bounded else second) + _EPSILON).astype(np.float32)
        self._mask = np.array(known.get("mask", True), bool)
        self._unused = known["min"] == known["max"] if self._is_bounded else np.zeros(width, bool)

    def __call__(self, values: np.ndarray) -> np.ndarray:
        scaled = (values - self._offset) / self._range
        if self._is_bounded:
            scaled = np.minimum(np.maximum(2 * scaled - 1, -1), 1)
        scaled = np.where(self._mask, scaled, values)
        scaled[..., self._unused] = 0
        return scaled
