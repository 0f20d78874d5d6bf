"""`rlds-mod mix`."""

from __future__ import annotations

import argparse

from rlds_dataset_mod.cli.options import add_flags, flag_values
from rlds_dataset_mod.console import counted
from rlds_dataset_mod.errors import RldsModError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("mix", metavar="MIX", help="A TOML file, or a packaged mix: octo or openvla.")
    parser.add_argument("--target_dir", help="Where the new datasets go.")
    parser.add_argument("--data_dir", help="Where the sources are. Default: the data_dir at the top of MIX.")
    for flag, purpose in (("--only", "Convert only these datasets"), ("--skip", "Leave these datasets out")):
        parser.add_argument(flag, type=_names, action="extend", metavar="A,B", help=f"{purpose}.")
    parser.add_argument("--dry_run", action="store_true", help="Check every dataset and print the plan.")
    add_flags(
        parser,
        without=("dataset", "mods", "output_name", "preview", "dropped", "data_dir", "target_dir", "dry_run"),
    )


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def run(arguments: argparse.Namespace) -> int:
    from rlds_dataset_mod.mixes.outcome import describe_failures
    from rlds_dataset_mod.mixes.run import convert_mix

    outcomes = convert_mix(
        arguments.mix, only=arguments.only, skip=arguments.skip or (), **flag_values(arguments)
    )
    if failed := sum(outcome.status == "failed" for outcome in outcomes):
        verb = "would fail" if arguments.dry_run else "failed"
        raise RldsModError(
            f"{failed} of {counted(len(outcomes), 'dataset')} {verb}.\n{describe_failures(outcomes)}"
        )
    return 0
