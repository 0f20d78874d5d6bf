"""`rlds-mod verify`."""

from __future__ import annotations

import argparse

from rlds_dataset_mod.cli.flags import SOURCE_FLAGS, add_dataset, dataset_of, options_of
from rlds_dataset_mod.console import Console, counted, show
from rlds_dataset_mod.errors import RldsModError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_dataset(parser, [*SOURCE_FLAGS, "n_workers", "quiet"])
    parser.add_argument("--deep", action="store_true", help="Also decode every value and check its shape.")


def run(arguments: argparse.Namespace) -> int:
    from rlds_dataset_mod.reports.verify import verify_dataset

    console = Console(arguments.quiet)
    verdict = verify_dataset(
        dataset_of(arguments), arguments.data_dir, arguments.deep, options_of(arguments), console
    )
    if verdict.faults:
        show("\n".join(verdict.faults))
        raise RldsModError(f"{verdict.folder} has {counted(len(verdict.faults), 'fault')}.")
    checked = (
        "files, counts"
        + ", CRCs" * verdict.has_crcs
        + ", checksums" * verdict.has_checksums
        + ", values" * arguments.deep
    )
    console.say(
        f"{verdict.folder} is sound: {counted(verdict.episodes, 'episode')} in "
        f"{counted(verdict.shards, 'shard')} (checked {checked})."
    )
    return 0
