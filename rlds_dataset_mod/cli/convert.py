"""`rlds-mod convert`."""

from __future__ import annotations

import argparse
from dataclasses import fields

from rlds_dataset_mod.cli.options import add_bgr_jpeg, add_flags, flag_values
from rlds_dataset_mod.formats.options import VIDEO_CHOICES, FormatOptions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="SOURCE", help="An RLDS or LeRobot dataset, or HDF5 files.")
    parser.add_argument("--to", default="rlds", help="rlds (the default), lerobot or lerobot-v2.1.")
    parser.add_argument("--fps", type=float, help="Steps a second. Default: the source's.")
    parser.add_argument("--video", choices=VIDEO_CHOICES, help="How LeRobot stores cameras. Default: h264.")
    parser.add_argument("--instruction", help="For episodes that have none, from HDF5 or to LeRobot.")
    add_bgr_jpeg(parser)
    add_flags(parser, without=("dataset", "data_dir"))


def run(arguments: argparse.Namespace) -> int:
    from rlds_dataset_mod.api.convert import convert_dataset
    from rlds_dataset_mod.engine.workers import allow_forking

    allow_forking()
    settings = {
        option.name: getattr(arguments, option.name)
        for option in fields(FormatOptions)
        if hasattr(arguments, option.name)
    }
    convert_dataset(arguments.source, **settings, **flag_values(arguments))
    return 0
