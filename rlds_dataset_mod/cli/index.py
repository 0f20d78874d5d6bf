"""`rlds-mod index`."""

from __future__ import annotations

import argparse

from rlds_dataset_mod.cli.flags import positive
from rlds_dataset_mod.console import Console


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="FILE_OR_DIR", help="a TFRecord file, or a folder of them")
    parser.add_argument(
        "--out", help="the index file, or a folder for them (default: NAME.tfindex beside each)"
    )
    parser.add_argument(
        "--n_workers", type=positive, help="processes (default: one a core, for large folders)"
    )
    parser.add_argument("--quiet", action="store_true", help="print only warnings and errors")


def run(arguments: argparse.Namespace) -> int:
    from rlds_dataset_mod.record_tools.indexing import index_files
    from rlds_dataset_mod.record_tools.staging import local_path

    out = local_path(arguments.out) if arguments.out else None
    index_files(local_path(arguments.path), out, Console(arguments.quiet), arguments.n_workers)
    return 0
