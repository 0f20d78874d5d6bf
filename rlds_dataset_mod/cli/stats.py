"""`rlds-mod stats`."""

from __future__ import annotations

import argparse

from rlds_dataset_mod.cli.inspect import add_dataset_path
from rlds_dataset_mod.cli.pack import positive
from rlds_dataset_mod.console import Console, counted, show


class _ConsoleOnStderr(Console):
    """Leaves stdout to the JSON."""

    def say(self, text: str) -> None:
        if not self.quiet:
            show(text, on_stderr=True)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_dataset_path(parser)
    parser.add_argument("--out", metavar="FILE.json", help="Where the statistics go. Default: printed.")
    for name, default in (("action", "action"), ("proprio", "observation/state")):
        parser.add_argument(
            f"--{name}",
            type=_comma_list,
            action="extend",
            metavar="KEYS",
            help=f"Comma list of keys, joined in this order. Default: {default}.",
        )
    parser.add_argument("--mods", help="Describe the values that these mods leave. No dataset is written.")
    parser.add_argument("--plugin", action="append", help="A Python file that adds mods. May be repeated.")
    parser.add_argument(
        "--splits", action="append", help="Comma list of splits or slices, as in train[:95%%]. Default: all."
    )
    parser.add_argument(
        "--on_error", choices=("fail", "skip"), default="fail", help="What to do with a damaged episode."
    )
    parser.add_argument(
        "--allow_missing_shards", action="store_true", help="Use the shards that are present."
    )
    parser.add_argument("--n_workers", type=positive, help="Worker processes. Default: one a core.")
    parser.add_argument("--quiet", action="store_true", help="Print no progress and no summary.")


def _comma_list(text: str) -> list[str]:
    return [key.strip() for key in text.split(",") if key.strip()]


def run(arguments: argparse.Namespace) -> int:
    from rlds_dataset_mod.engine.options import Options
    from rlds_dataset_mod.formats.registry import open_source
    from rlds_dataset_mod.reports.output_file import output_file
    from rlds_dataset_mod.reports.stats import dataset_statistics
    from rlds_dataset_mod.storage.json_files import dump_json

    console = (Console if arguments.out else _ConsoleOnStderr)(arguments.quiet)
    source = open_source(arguments.dataset)
    out = output_file(arguments.out, ".json", source.folder) if arguments.out else None
    options = Options(
        dry_run=True,
        plugin=arguments.plugin,
        on_error=arguments.on_error,
        splits=arguments.splits,
        allow_missing_shards=arguments.allow_missing_shards,
        n_workers=arguments.n_workers,
    )
    statistics = dataset_statistics(
        source, arguments.mods, arguments.action, arguments.proprio, options, console
    )
    if out is None:
        show(dump_json(statistics).decode().rstrip())
    else:
        out.write_bytes(dump_json(statistics))
        console.say(
            f"Wrote the statistics of {counted(statistics['num_transitions'], 'step')} in "
            f"{counted(statistics['num_trajectories'], 'episode')} to {out}"
        )
    return 0
