"""The flags of a conversion, for argparse and for absl."""

from __future__ import annotations

import argparse
import sys
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import fields
from typing import Any, NamedTuple

from rlds_dataset_mod.console import warn
from rlds_dataset_mod.engine.options import Options


class Flag(NamedTuple):
    name: str
    default: Any
    kind: Any
    help: str


FLAGS = [
    Flag("dataset", None, str, "name, name:1.0.0, name/config, name/config:1.0.0, or a path or URL."),
    Flag("data_dir", None, str, "Where the source is. Default: $TFDS_DATA_DIR, or ~/tensorflow_datasets."),
    Flag("target_dir", None, str, "Where the new dataset goes."),
    Flag("mods", None, str, "Comma list of mods, applied in order; `rlds-mod mods` lists them."),
    *(Flag(f.name, f.default, f.metadata["kind"], f.metadata["help"]) for f in fields(Options)),
]
_BOOLEANS = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}


def add_flags(parser: argparse.ArgumentParser, without: Collection[str] = ()) -> None:
    flags = [flag for flag in FLAGS if flag.name not in without]
    parser.set_defaults(boolean_flags=[f"--{flag.name}" for flag in flags if flag.kind is bool])
    for name, default, kind, purpose in flags:
        settings: dict[str, Any] = {"type": kind}
        if kind is bool:  # With absl's spellings, so that one command line suits both entry points.
            settings = {"nargs": "?", "const": True, "type": _boolean, "metavar": "BOOL"}
            parser.add_argument(
                f"--no{name}", dest=name, action="store_false", default=default, help=argparse.SUPPRESS
            )
        elif kind is list:
            settings, default = {"action": "append"}, None
        elif isinstance(kind, tuple):
            settings = {"choices": kind}
        parser.add_argument(f"--{name}", default=default, help=purpose, **settings)


def add_bgr_jpeg(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--bgr_jpeg", action="store_true", help="The JPEGs in the HDF5 files have red and blue swapped."
    )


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


def warn_of_repeated_flags(words: Sequence[str], parsed: Any) -> None:
    """The last value wins, as in the original tool, but whoever gives two probably meant both."""
    given = Counter(word[2:].partition("=")[0] for word in words if word.startswith("--"))
    for name, count in given.items():
        value = getattr(parsed, name, None)
        if count > 1 and value is not None and not isinstance(value, list | bool):
            advice = " Join mods with commas in one --mods." if name == "mods" else ""
            warn(f"--{name} is given {count} times, and only the last counts: {value}.{advice}")


def define_absl_flags() -> None:
    from absl import flags

    definers: dict[type, Any] = {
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


def flag_values(parsed: Any) -> dict[str, Any]:
    return {flag.name: getattr(parsed, flag.name) for flag in FLAGS if hasattr(parsed, flag.name)}
