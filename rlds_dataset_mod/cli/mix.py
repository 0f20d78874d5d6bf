"""`rlds-mod mix`."""

from __future__ import annotations

import argparse

from rlds_dataset_mod.cli.flags import add_flags, all_flags, comma_list, options_of
from rlds_dataset_mod.console import counted
from rlds_dataset_mod.errors import RldsModError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("mix", metavar="MIX", help="A TOML file, or a packaged mix: octo or openvla.")
    for flag, purpose in (("--only", "Convert only these datasets"), ("--skip", "Leave these datasets out")):
        parser.add_argument(flag, type=comma_list, action="extend", metavar="A,B", help=f"{purpose}.")
    parser.add_argument("--data_dir", help="Where the sources are. Default: the data_dir at the top of MIX.")
    parser.add_argument("--dry_run", action="store_true", help="Check every dataset and print the plan.")
    add_flags(parser, all_flags("mods", "output_name", "preview", "dropped", "data_dir", "dry_run"))


def run(arguments: argparse.Namespace) -> int:
    from rlds_dataset_mod.mixes.outcome import describe_failures
    from rlds_dataset_mod.mixes.run import convert_mix

    outcomes = convert_mix(
        arguments.mix,
        arguments.target_dir,
        arguments.data_dir,
        arguments.only,
        arguments.skip or (),
        options_of(arguments),
    )
    if failed := sum(outcome.status == "failed" for outcome in outcomes):
        verb = "would fail" if arguments.dry_run else "failed"
        raise RldsModError(
            f"{failed} of {counted(len(outcomes), 'dataset')} {verb}.\n{describe_failures(outcomes)}"
        )
    return 0
