"""A replacement for OpenVLA-OFT's `make_interleaved_dataset`, and a check of it against a fork's own."""

from functools import partial

from rlds_dataset_mod.vla.comparing import compare
from rlds_dataset_mod.vla.interleaving import Loader
from rlds_dataset_mod.vla.settings import OPENVLA_OFT

__all__ = ["compare_with", "make_interleaved_dataset"]

make_interleaved_dataset = Loader(OPENVLA_OFT).make_interleaved_dataset
compare_with = partial(compare, Loader(OPENVLA_OFT))
