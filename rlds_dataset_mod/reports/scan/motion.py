"""The old place of these names."""

from rlds_dataset_mod.episodes.motion import idle_steps as idle_steps
from rlds_dataset_mod.episodes.motion import state_moves as state_moves
