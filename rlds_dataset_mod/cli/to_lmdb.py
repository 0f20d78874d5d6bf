"""`rlds-mod to-lmdb`, and the same with the flags of NVAE's script."""

from __future__ import annotations

import argparse

from rlds_dataset_mod.cli.pack import add_output_arguments
from rlds_dataset_mod.console import Console

_NVAE_RESOLUTIONS = {"celeba": "r08", "imagenet-oord_32": "r05", "imagenet-oord_64": "r06"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "inputs",
        nargs="+",
        metavar="FILES_OR_DATASET",
        help="TFRecord files, folders of them, or a TFDS dataset",
    )
    parser.add_argument("--out", required=True, help="the LMDB folder to write")
    parser.add_argument("--key", help="store the bytes of this feature (default: whole records)")
    parser.add_argument("--split", help="of a TFDS dataset (default: train, or its only split)")
    add_output_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    from rlds_dataset_mod.record_tools.lmdb_export import export, find_inputs
    from rlds_dataset_mod.record_tools.staging import local_path

    inputs = find_inputs(arguments.inputs, arguments.split)
    export(inputs, local_path(arguments.out), arguments.key, Console(arguments.quiet), arguments.overwrite)
    return 0


def add_nvae_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--dataset", required=True, choices=list(_NVAE_RESOLUTIONS))
    parser.add_argument("--tfr_path", required=True, help="the folder that holds train/ and validation/")
    parser.add_argument("--lmdb_path", required=True, help="the folder in which to write <split>.lmdb")
    parser.add_argument("--split", default="train", choices=["train", "validation"], help="(default: train)")
    add_output_arguments(parser)


def run_nvae(arguments: argparse.Namespace) -> int:
    from rlds_dataset_mod.record_tools.lmdb_export import export, file_inputs
    from rlds_dataset_mod.record_tools.record_files import numbered_shards
    from rlds_dataset_mod.record_tools.staging import local_path

    split = arguments.split
    stem = f"{split}-{_NVAE_RESOLUTIONS[arguments.dataset]}-s"
    inputs = file_inputs(numbered_shards(local_path(arguments.tfr_path) / split, stem))
    out = local_path(arguments.lmdb_path) / f"{split}.lmdb"
    export(inputs, out, "data", Console(arguments.quiet), arguments.overwrite)
    return 0
