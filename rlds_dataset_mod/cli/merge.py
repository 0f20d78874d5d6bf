"""`rlds-mod merge`."""

from __future__ import annotations

import argparse

from rlds_dataset_mod.cli.flags import add_flags, all_flags, flag_values


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "sources", metavar="DATASET", nargs="*", help="An RLDS or LeRobot dataset, or HDF5 files."
    )
    parser.add_argument("--dataset", action="append", default=[], help="One more source. May be repeated.")
    parser.add_argument("--keep_common", action="store_true", help="Drop the keys that not all sources have.")
    parser.add_argument("--source_key", metavar="KEY", help="Store each episode's source name in this key.")
    add_flags(parser, all_flags())


def run(arguments: argparse.Namespace) -> int:
    from rlds_dataset_mod.api.rewrite import merge_datasets
    from rlds_dataset_mod.engine.workers import allow_forking

    allow_forking()
    merge_datasets(
        [*arguments.sources, *arguments.dataset],
        keep_common=arguments.keep_common,
        source_key=arguments.source_key,
        **flag_values(arguments),
    )
    return 0
