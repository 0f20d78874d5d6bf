"""`rlds-mod`: finds the subcommand and runs it.

Each subcommand is a module here with `add_arguments(parser)` and `run(arguments) -> int`. It imports
what does the work inside `run`, so that `--help` answers at once.
"""

from __future__ import annotations

import argparse
import importlib
import sys
from collections.abc import Sequence

from rlds_dataset_mod.cli.flags import warn_of_repeated_flags, with_explicit_booleans
from rlds_dataset_mod.cli.status import exit_status
from rlds_dataset_mod.version import __version__

COMMANDS = {
    "modify": "apply mods to a dataset and write the result",
    "merge": "join several datasets into one",
    "convert": "write an RLDS, LeRobot or HDF5 dataset as RLDS or LeRobot",
    "mix": "convert every dataset of a mix",
    "mods": "list the mods and their parameters",
    "inspect": "show a dataset's splits, schema, sizes and history",
    "verify": "check a dataset's files, counts and checksums",
    "scan": "find the episodes that look wrong",
    "view": "watch a dataset's episodes in a browser",
    "stats": "write action and proprio statistics",
    "demo": "write a small sample dataset",
    "index-steps": "build the step index that StepDataset trains from",
    "index": "write the index of TFRecord files",
    "pack": "pack folders of files into TFRecord",
    "to-lmdb": "export TFRecord files or a dataset to LMDB",
}


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(prog="rlds-mod", description="Rewrite RLDS/TFDS datasets.")
    parser.add_argument("--version", action="version", version=__version__)
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, purpose in COMMANDS.items():
        subparser = subparsers.add_parser(name, help=purpose, description=purpose, allow_abbrev=False)
        if words[:1] == [name]:
            command = importlib.import_module(f"rlds_dataset_mod.cli.{name.replace('-', '_')}")
            command.add_arguments(subparser)
            subparser.set_defaults(run=command.run)
            words = with_explicit_booleans(words, subparser)
    arguments = parser.parse_args(words)
    warn_of_repeated_flags(words, arguments)
    return exit_status(lambda: arguments.run(arguments))
