import sys

from rlds_dataset_mod import modify_dataset
from rlds_dataset_mod.mod_functions import TfdsModFunction
from rlds_dataset_mod.mods import EpisodeMod

OFFSETS = {"action": {"by": 10}}


def shift(values):
    return values + OFFSETS["action"]["by"]


class ShiftActions(EpisodeMod):
    OPS = [shift, shift]

    def edit(self, episode):
        for operation in self.OPS:
            episode["action"] = operation(episode["action"])


class HalveActions(TfdsModFunction):
    @classmethod
    def mod_features(cls, features):
        return features

    @classmethod
    def mod_dataset(cls, ds):
        def halve(step):
            return {**step, "action": step["action"] / 2}

        return ds.map(lambda episode: {**episode, "steps": episode["steps"].map(halve)})


modify_dataset("robot", sys.argv[1], sys.argv[2], [ShiftActions, HalveActions], n_workers=1)
