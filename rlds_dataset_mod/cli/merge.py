"""`rlds-mod merge`."""

from __future__ import annotations

import argparse

from rlds_dataset_mod.cli.options import add_bgr_jpeg, add_flags, flag_values


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "sources", metavar="SOURCE", nargs="+", help="An RLDS or LeRobot dataset, or HDF5 files."
    )
    parser.add_argument("--output_name", help="Name of the merged dataset. Required.")
    parser.add_argument("--keep_common", action="store_true", help="Drop the keys that not all sources have.")
    parser.add_argument("--source_key", metavar="KEY", help="Store each episode's source name in this key.")
    parser.add_argument("--instruction", help="The instruction of HDF5 episodes that have none.")
    add_bgr_jpeg(parser)
    add_flags(parser, without=("dataset", "output_name"))


def run(arguments: argparse.Namespace) -> int:
    from rlds_dataset_mod.api.merge import merge_datasets
    from rlds_dataset_mod.engine.workers import allow_forking

    allow_forking()
    names = ("keep_common", "source_key", "instruction", "bgr_jpeg")
    settings = {name: getattr(arguments, name) for name in names}
    merge_datasets(arguments.sources, **settings, **flag_values(arguments))
    return 0
