"""What the author of a mod needs."""

from rlds_dataset_mod.episodes.episode import Episode
from rlds_dataset_mod.episodes.leaf import Leaf
from rlds_dataset_mod.episodes.schema import Schema
from rlds_dataset_mod.mods.bases import EpisodeFilter, EpisodeMod, StepFilter, ValueMod
from rlds_dataset_mod.mods.batch import BatchMod

__all__ = ["BatchMod", "Episode", "EpisodeFilter", "EpisodeMod", "Leaf", "Schema", "StepFilter", "ValueMod"]
