"""`rlds-mod modify`."""

from __future__ import annotations

import argparse

from rlds_dataset_mod.cli.flags import add_dataset, all_flags, dataset_of, flag_values


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_dataset(parser, all_flags())


def run(arguments: argparse.Namespace) -> int:
    from rlds_dataset_mod.api.rewrite import modify_dataset
    from rlds_dataset_mod.engine.workers import allow_forking

    allow_forking()
    modify_dataset(dataset_of(arguments), **flag_values(arguments))
    return 0
