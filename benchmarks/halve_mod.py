"""A mod written as for the original, which touches no image."""

from __future__ import annotations

from typing import Any

from rlds_dataset_mod.mod_functions import TFDS_MOD_FUNCTIONS, TfdsModFunction


class Halve(TfdsModFunction):
    @classmethod
    def mod_features(cls, features: Any) -> Any:
        return features

    @classmethod
    def mod_dataset(cls, ds: Any) -> Any:
        def halve_step(step: Any) -> Any:
            return {**step, "action": step["action"] / 2}

        return ds.map(lambda episode: {**episode, "steps": episode["steps"].map(halve_step)})


TFDS_MOD_FUNCTIONS["halve"] = Halve
