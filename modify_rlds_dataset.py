"""Applies mods to an RLDS/TFDS dataset and writes the result as a new one."""

import sys
from argparse import Namespace
from collections.abc import Sequence

from absl import app, flags

from rlds_dataset_mod.cli import modify
from rlds_dataset_mod.cli.flags import define_absl_flags, warn_of_repeated_flags
from rlds_dataset_mod.cli.status import exit_status

FLAGS = flags.FLAGS
define_absl_flags()


def main(argv: Sequence[str]) -> None:
    # An unquoted `--mods=a, b` would otherwise run without b.
    if len(argv or ()) > 1:
        sys.exit(f"Error: unexpected arguments: {' '.join(argv[1:])}. Quote a value that has spaces.")
    warn_of_repeated_flags(sys.argv[1:], FLAGS)
    if status := exit_status(lambda: modify.run(Namespace(**FLAGS.flag_values_dict()))):
        sys.exit(status)


if __name__ == "__main__":
    app.run(main)
