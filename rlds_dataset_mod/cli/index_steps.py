"""`rlds-mod index-steps`."""

from __future__ import annotations

import argparse
import dataclasses

from rlds_dataset_mod.cli.flags import SOURCE_FLAGS, add_dataset, dataset_of, options_of
from rlds_dataset_mod.console import Console, counted, format_bytes


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_dataset(parser, [*SOURCE_FLAGS, "mods", "splits", "n_workers", "on_error", "quiet"])
    parser.add_argument(
        "--cache_dir", help="Where indexes are kept. Default: $RLDS_MOD_CACHE, or the user's cache folder."
    )


def run(arguments: argparse.Namespace) -> int:
    from rlds_dataset_mod.pipeline.opening import open_pipeline
    from rlds_dataset_mod.training.building import open_index

    console, options = Console(arguments.quiet), options_of(arguments)
    # A StepDataset has one `split`, so each gets an index of its own.
    for split in options.splits or ["train"]:
        of_split = dataclasses.replace(options, splits=[split])
        pipeline = open_pipeline(dataset_of(arguments), arguments.data_dir, arguments.mods, of_split, console)
        index = open_index(pipeline, arguments.cache_dir)
        console.say(
            f"The index of {split} has {counted(int(index.lengths.sum()), 'step')} in "
            f"{counted(len(index), 'episode')}, and takes {format_bytes(index.size)}: {index.location}"
        )
    return 0
