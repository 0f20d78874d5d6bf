"""What the author of a mod needs."""

from rlds_dataset_mod.episodes.episode import Episode
from rlds_dataset_mod.episodes.leaf import Leaf
from rlds_dataset_mod.episodes.schema import Schema
from rlds_dataset_mod.mods.bases import EpisodeFilter, EpisodeMod, StepFilter, ValueMod
from rlds_dataset_mod.mods.batch import BatchMod
from rlds_dataset_mod.mods.first_pass import Facts, FirstPassFilter, FirstPassMod

__all__ = [
    "BatchMod",
    "Episode",
    "EpisodeFilter",
    "EpisodeMod",
    "Facts",
    "FirstPassFilter",
    "FirstPassMod",
    "Leaf",
    "Schema",
    "StepFilter",
    "ValueMod",
]
