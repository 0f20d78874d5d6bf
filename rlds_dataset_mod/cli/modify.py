"""`rlds-mod modify`."""

from __future__ import annotations

import argparse
from typing import Any

from rlds_dataset_mod.cli.options import add_flags, flag_values


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_flags(parser)


def run(arguments: Any) -> int:
    from rlds_dataset_mod.api.modify import modify_dataset
    from rlds_dataset_mod.engine.workers import allow_forking

    allow_forking()
    modify_dataset(**flag_values(arguments))
    return 0
