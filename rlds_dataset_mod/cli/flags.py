"""The flags that several commands share, each declared once, for argparse and for absl."""

from __future__ import annotations

import argparse
import sys
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import fields
from typing import Any, NamedTuple

from rlds_dataset_mod.console import warn
from rlds_dataset_mod.engine.options import Options
from rlds_dataset_mod.errors import RldsModError
from rlds_dataset_mod.formats.options import FormatOptions


class Flag(NamedTuple):
    name: str
    default: Any
    kind: type | tuple[str, ...]  # A tuple holds the choices.
    help: str


FLAGS = [
    Flag("dataset", None, str, "name, name:1.0.0, name/config, name/config:1.0.0, or a path or URL."),
    Flag(
        "data_dir", None, str, "Where names are looked up. Default: $TFDS_DATA_DIR, or ~/tensorflow_datasets."
    ),
    Flag("target_dir", None, str, "Where the new dataset goes."),
    Flag("mods", None, str, "Comma list of mods, applied in order; `rlds-mod mods` lists them."),
    # The formats' own come last.
    *(
        Flag(f.name, f.default, f.metadata["kind"], f.metadata["help"])
        for f in sorted(fields(Options), key=lambda f: hasattr(FormatOptions, f.name))
    ),
]
# Those that say how to read a source's files, and those of any command that runs mods but writes no dataset.
SOURCE_FLAGS = ("data_dir", "instruction", "bgr_jpeg", "hdf5_episodes", "hdf5_keys", "match_frames")
PIPELINE_FLAGS = (
    *SOURCE_FLAGS,
    *("mods", "plugin", "splits", "max_episodes", "allow_missing_shards", "names", "roles", "n_workers"),
)
_BOOLEANS = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}


def all_flags(*without: str) -> list[str]:
    return [flag.name for flag in FLAGS if flag.name not in ("dataset", *without)]


def add_flags(parser: argparse.ArgumentParser, names: Collection[str]) -> None:
    for name, default, kind, purpose in (flag for flag in FLAGS if flag.name in names):
        settings: dict[str, Any] = {"type": kind}
        if kind is bool:  # With absl's spellings, so that one command line suits both entry points.
            settings = {"nargs": "?", "const": True, "type": _boolean, "metavar": "BOOL"}
            parser.set_defaults(boolean_flags=[*(parser.get_default("boolean_flags") or ()), f"--{name}"])
            parser.add_argument(
                f"--no{name}", dest=name, action="store_false", default=default, help=argparse.SUPPRESS
            )
        elif kind is list:
            settings, default = {"action": "append"}, None
        elif isinstance(kind, tuple):
            settings = {"choices": kind}
        parser.add_argument(f"--{name}", default=default, help=purpose, **settings)


def add_dataset(parser: argparse.ArgumentParser, flags: Collection[str]) -> None:
    """One dataset, by position or by --dataset, and these `flags`."""
    parser.add_argument(
        "by_position", metavar="DATASET", nargs="?", help="An RLDS or LeRobot dataset, or HDF5 files."
    )
    add_flags(parser, ["dataset", *flags])


def dataset_of(arguments: argparse.Namespace) -> str:
    given = [name for name in (getattr(arguments, "by_position", None), arguments.dataset) if name]
    if len(given) > 1:
        # An unquoted `--mods=a, b` would otherwise run without b.
        raise RldsModError(
            f"unexpected argument beside --dataset={given[1]}: {given[0]}. Quote a value that has spaces."
        )
    if not given:
        raise RldsModError("Name the source with --dataset, or give its path.")
    return given[0]


def options_of(arguments: argparse.Namespace) -> Options:
    return Options.among(vars(arguments))


def add_vector_keys(parser: argparse.ArgumentParser) -> None:
    for name, role in (("action", "action"), ("proprio", "robot's state")):
        parser.add_argument(
            f"--{name}",
            type=comma_list,
            action="extend",
            metavar="KEYS",
            help=f"Comma list of the keys that hold the {role}, joined in this order. Default: by role.",
        )


def comma_list(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be a whole number of at least 1, not {text!r}")
    return int(text)


def _boolean(text: str) -> bool:
    if text.lower() not in _BOOLEANS:
        raise argparse.ArgumentTypeError(f"{text!r} is neither true nor false")
    return _BOOLEANS[text.lower()]


def with_explicit_booleans(words: Sequence[str], parser: argparse.ArgumentParser) -> list[str]:
    """Spells `--quiet NAME` as `--quiet=true NAME`, or argparse would take the name for the flag's value."""
    booleans = parser.get_default("boolean_flags") or ()
    return [
        f"{word}=true" if word in booleans and following.lower() not in _BOOLEANS else word
        for word, following in zip(words, [*words[1:], ""], strict=False)
    ]


def warn_of_repeated_flags(words: Sequence[str], parsed: object) -> None:
    """The last value wins, as in the original tool, but whoever gives two probably meant both."""
    given = Counter(word[2:].partition("=")[0] for word in words if word.startswith("--"))
    for name, count in given.items():
        value = getattr(parsed, name, None)
        if count > 1 and value is not None and not isinstance(value, list | bool):
            advice = " Join mods with commas in one --mods." if name == "mods" else ""
            warn(f"--{name} is given {count} times, and only the last counts: {value}.{advice}")


def define_absl_flags() -> None:
    from absl import flags

    definers: dict[type, Callable[..., object]] = {
        str: flags.DEFINE_string,
        int: flags.DEFINE_integer,
        float: flags.DEFINE_float,
        bool: flags.DEFINE_boolean,
        list: flags.DEFINE_multi_string,
    }
    # absl's --help shows the flags of the main module alone.
    module = sys.argv[0]
    for name, default, kind, purpose in FLAGS:
        if isinstance(kind, tuple):
            flags.DEFINE_enum(name, default, kind, purpose, module_name=module)
        else:
            definers[kind](name, None if kind is list else default, purpose, module_name=module)


def flag_values(parsed: object) -> dict[str, Any]:
    """All but the dataset."""
    return {name: getattr(parsed, name) for name in all_flags() if hasattr(parsed, name)}
