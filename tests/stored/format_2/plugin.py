import numpy as np

from rlds_dataset_mod.mod_functions import TFDS_MOD_FUNCTIONS
from rlds_dataset_mod.mods import ValueMod


class ScaleActions(ValueMod):
    KEYS = ["action"]

    def __init__(self, factor: float = 2.0):
        self.factor = factor

    def apply(self, value, leaf):
        return value * np.float32(self.factor)


TFDS_MOD_FUNCTIONS["scale_actions"] = ScaleActions
