"""`rlds-mod mods`."""

from __future__ import annotations

import argparse
import inspect
import textwrap

from rlds_dataset_mod.cli.flags import add_flags, options_of
from rlds_dataset_mod.console import show


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_flags(parser, ["plugin"])


def run(arguments: argparse.Namespace) -> int:
    from rlds_dataset_mod.mods.loading.plugins import Plugin
    from rlds_dataset_mod.mods.loading.signatures import describe_signature
    from rlds_dataset_mod.mods.loading.table import mod_table

    for path in options_of(arguments).plugin:
        Plugin.read(path).load()
    for name, mod in mod_table().items():
        mod_class = mod if inspect.isclass(mod) else type(mod)
        show(textwrap.fill(describe_signature(name, mod_class), 100, subsequent_indent=" " * 8))
        if purpose := inspect.cleandoc(mod_class.__doc__ or "").partition("\n\n")[0]:
            show(textwrap.fill(purpose, 100, initial_indent=" " * 4, subsequent_indent=" " * 4))
        show("")
    return 0
