"""The flags of a conversion, for argparse and for absl."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Collection
from dataclasses import fields
from typing import Any, NamedTuple

from rlds_dataset_mod.pipeline.options import Options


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


def add_flags(parser: argparse.ArgumentParser, without: Collection[str] = ()) -> None:
    for name, default, kind, purpose in FLAGS:
        if name in without:
            continue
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


def _boolean(text: str) -> bool:
    if text.lower() not in ("true", "t", "1", "false", "f", "0"):
        raise argparse.ArgumentTypeError(f"{text!r} is neither true nor false")
    return text.lower() in ("true", "t", "1")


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
