"""`rlds-mod demo`."""

from __future__ import annotations

import argparse

from rlds_dataset_mod.console import show


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--data_dir", default="demo_data", help="Where it goes. Default: demo_data.")


def run(arguments: argparse.Namespace) -> int:
    from rlds_dataset_mod.jobs.demo import DEMO_NAME, write_demo

    write_demo(arguments.data_dir)
    show(
        f"Try: rlds-mod modify --dataset={DEMO_NAME} --data_dir={arguments.data_dir} --target_dir=out "
        "--mods=resize_and_jpeg_encode"
    )
    return 0
