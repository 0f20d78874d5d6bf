"""A replacement for OpenVLA's `make_interleaved_dataset`, and a check of it against a fork's own."""

from functools import partial

from rlds_dataset_mod.vla.comparing import compare
from rlds_dataset_mod.vla.interleaving import Loader
from rlds_dataset_mod.vla.settings import OPENVLA

__all__ = ["compare_with", "make_interleaved_dataset"]

make_interleaved_dataset = Loader(OPENVLA).make_interleaved_dataset
compare_with = partial(compare, Loader(OPENVLA))
