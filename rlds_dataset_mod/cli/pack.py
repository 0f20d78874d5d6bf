"""`rlds-mod pack` and its layouts."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING

from rlds_dataset_mod.cli.flags import positive
from rlds_dataset_mod.console import Console
from rlds_dataset_mod.errors import RldsModError

if TYPE_CHECKING:
    from rlds_dataset_mod.record_tools.packer import Layout


def add_arguments(parser: argparse.ArgumentParser) -> None:
    layouts = parser.add_subparsers(required=True, metavar="LAYOUT")
    for name, purpose, add in (
        ("segmentation", "images and their label images, as in Cityscapes", _add_segmentation),
        ("3frames", "frames for learned motion magnification", _add_three_frames),
        ("folders", "any named folders", _add_folders),
    ):
        layout = layouts.add_parser(name, help=purpose, description=f"Pack {purpose}.", allow_abbrev=False)
        add(layout)
        layout.add_argument(
            "--n_workers", type=positive, help="processes (default: one a core to decode or compress, else 1)"
        )
        add_output_arguments(layout)


def run(arguments: argparse.Namespace) -> int:
    from rlds_dataset_mod.record_tools.packer import pack

    console = Console(arguments.quiet)
    pack(arguments.layout(arguments, console), console, arguments.n_workers, arguments.overwrite)
    return 0


def add_output_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--overwrite", action="store_true", help="replace output that exists")
    parser.add_argument("--quiet", action="store_true", help="print only warnings and errors")


def _add_segmentation(parser: argparse.ArgumentParser) -> None:
    for flag, default, purpose in (
        ("--img_folder", "data/Cityscapes/images/training", "the images"),
        ("--gt_folder", "data/Cityscapes/annotations/training", "the label images"),
        ("--data_name", "Cityscapes", "the start of the files' names"),
        ("--mode", "train", "the middle of the files' names"),
        ("--img_suffix", "_leftImg8bit", "cut from the images' names before pairing"),
        ("--gt_suffix", "_gtFine_labelIds", "cut from the labels' names before pairing"),
        ("--out", ".", "the folder to write in"),
    ):
        parser.add_argument(flag, default=default, help=f"{purpose} (default: {default})")
    parser.add_argument("--num_splits", type=positive, default=5, help="the number of files (default: 5)")
    parser.set_defaults(layout=_segmentation)


def _segmentation(arguments: argparse.Namespace, console: Console) -> Layout:
    from rlds_dataset_mod.record_tools import packer, presets
    from rlds_dataset_mod.record_tools.staging import local_path

    prefix = local_path(arguments.out) / f"{arguments.data_name}_{arguments.mode}"
    return presets.segmentation(
        local_path(arguments.img_folder),
        local_path(arguments.gt_folder),
        (arguments.img_suffix, arguments.gt_suffix),
        packer.numbered(prefix, arguments.num_splits, ".tfrecord", console),
    )


def _add_three_frames(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--data_dir", required=True, help="the folder that holds <split>/frameA and the rest")
    parser.add_argument("--out", required=True, help="the folder in which to write <split>.tfrecords")
    parser.add_argument("--color", action="store_true", help="store RGB pixels rather than grey")
    parser.add_argument("--split", default="train", help="(default: train)")
    parser.set_defaults(layout=_three_frames)


def _three_frames(arguments: argparse.Namespace, console: Console) -> Layout:
    from rlds_dataset_mod.record_tools import presets
    from rlds_dataset_mod.record_tools.staging import local_path

    split = local_path(arguments.data_dir) / arguments.split
    return presets.three_frames(split, arguments.color, local_path(arguments.out) / f"{split.name}.tfrecords")


def _add_folders(parser: argparse.ArgumentParser) -> None:
    for flag, metavar, purpose in (
        ("--files", "NAME=DIR", "store each file as NAME/encoded, and its extension as NAME/format"),
        ("--rgb", "NAME=DIR", "store each image's raw RGB pixels as NAME"),
        ("--grey", "NAME=DIR", "store each image's raw grey pixels as NAME"),
        ("--json", "NAME=DIR", "store the numbers under NAME in each JSON file as floats"),
        ("--suffix", "NAME=TEXT", "cut TEXT from the names of NAME's files before pairing"),
    ):
        parser.add_argument(flag, type=_named, action="append", default=[], metavar=metavar, help=purpose)
    parser.add_argument("--out", required=True, help="the file to write")
    parser.add_argument(
        "--num_splits", type=positive, help="write this many files, numbered before the extension"
    )
    parser.add_argument(
        "--compression", choices=["none", "gzip", "zlib"], default="none", help="(default: none)"
    )
    parser.set_defaults(layout=_folders)


def _folders(arguments: argparse.Namespace, console: Console) -> Layout:
    from rlds_dataset_mod.record_tools import fields, packer
    from rlds_dataset_mod.record_tools.pairing import Folder
    from rlds_dataset_mod.record_tools.staging import local_path

    suffixes = dict(arguments.suffix)

    def folder(name: str, path: str, extensions: frozenset[str] = frozenset()) -> Folder:
        return Folder(local_path(path), extensions, suffixes.pop(name, ""))

    chosen: list[fields.Field] = [
        fields.FileBytes(name, folder(name, path)) for name, path in arguments.files
    ]
    for pairs, channels in ((arguments.rgb, 3), (arguments.grey, 1)):
        chosen += [
            fields.Pixels(n, folder(n, path, fields.DECODED_EXTENSIONS), channels) for n, path in pairs
        ]
    chosen += [fields.JsonFloats(n, folder(n, path, fields.JSON_EXTENSIONS)) for n, path in arguments.json]
    if not chosen:
        raise RldsModError("Name at least one folder, with --files, --rgb, --grey or --json.")
    if suffixes:
        raise RldsModError(f"--suffix is given for {next(iter(suffixes))!r}, but no folder has that name.")
    outputs = [out := local_path(arguments.out)]
    if arguments.num_splits:
        stem, dot, extension = out.name.partition(".")
        outputs = packer.numbered(out.parent / stem, arguments.num_splits, dot + extension, console)
    return packer.Layout(chosen, outputs, arguments.compression)


def _named(text: str) -> tuple[str, str]:
    name, _, value = text.partition("=")
    if not name or not value:
        raise argparse.ArgumentTypeError(f"must be a name, '=' and a value, not {text!r}")
    return name, value
