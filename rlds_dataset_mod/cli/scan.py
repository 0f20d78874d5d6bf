"""`rlds-mod scan`."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING

from rlds_dataset_mod.cli.inspect import add_dataset_path
from rlds_dataset_mod.cli.pack import positive
from rlds_dataset_mod.console import Console, counted

if TYPE_CHECKING:
    from rlds_dataset_mod.formats.source import Source
    from rlds_dataset_mod.reports.scan.roles import Roles


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_scan_flags(parser)
    parser.add_argument(
        "--out", metavar="FILE", help="Write a row for each episode to this .csv, .jsonl or .parquet file."
    )
    parser.add_argument("--splits", action="append", help="Comma list of splits. Default: all of them.")
    parser.add_argument("--quiet", action="store_true", help="Print no progress and no summary.")


def add_scan_flags(parser: argparse.ArgumentParser) -> None:
    """Those that `view` has too."""
    add_dataset_path(parser)
    parser.add_argument("--deep", action="store_true", help="Decode every frame of every camera.")
    parser.add_argument(
        "--all_findings",
        action="store_true",
        help="Also hold against each episode what is true of much of the dataset.",
    )
    for name, role in (("action", "action"), ("proprio", "robot's state")):
        parser.add_argument(
            f"--{name}",
            type=lambda text: [key.strip() for key in text.split(",") if key.strip()],
            action="extend",
            metavar="KEYS",
            help=f"Comma list of the keys that hold the {role}. Default: told from their names.",
        )
    parser.add_argument("--instruction_key", metavar="KEY", help="The key that holds the instruction.")
    parser.add_argument("--n_workers", type=positive, help="Worker processes. Default: one a core.")


def open_with_roles(arguments: argparse.Namespace, console: Console) -> tuple[Source, Roles]:
    from rlds_dataset_mod.formats.registry import open_source
    from rlds_dataset_mod.reports.scan.roles import find_roles
    from rlds_dataset_mod.reports.scan.run import require_episodes

    source = open_source(arguments.dataset)
    require_episodes(source)
    roles = find_roles(
        source.schema, arguments.action or (), arguments.proprio or (), arguments.instruction_key
    )
    console.say(f"Reading {source.folder} with these keys:\n{roles.describe()}")
    if not roles.actions:
        console.warn("there is no key `action`, so actions are not checked. Name theirs with --action.")
    return source, roles


def run(arguments: argparse.Namespace) -> int:
    from rlds_dataset_mod.engine.options import Options
    from rlds_dataset_mod.engine.workers import workers_started_early

    options = Options(splits=arguments.splits, n_workers=arguments.n_workers)
    with workers_started_early(options, "rlds_dataset_mod.reports.scan.measure"):
        from rlds_dataset_mod.reports.output_file import output_file
        from rlds_dataset_mod.reports.scan.compare import compare_facts
        from rlds_dataset_mod.reports.scan.measure import EpisodeMeasurer
        from rlds_dataset_mod.reports.scan.run import in_dataset_order, scan_batches
        from rlds_dataset_mod.reports.scan.summary import summary_lines
        from rlds_dataset_mod.reports.scan.table import write_scan
        from rlds_dataset_mod.tables import check_table_name

        console = Console(arguments.quiet)
        source, roles = open_with_roles(arguments, console)
        out = output_file(arguments.out, "", *source.folders()) if arguments.out else None
        if out:
            check_table_name(out)
        batches = scan_batches(
            source, EpisodeMeasurer(source.schema, roles, arguments.deep), options, console
        )
        episodes = in_dataset_order(source, (facts for batch in batches for facts in batch))
    comparison = compare_facts(episodes, roles, arguments.all_findings)
    console.say("\n".join(summary_lines(episodes, comparison)))
    if out:
        write_scan(out, episodes, comparison)
        console.say(f"\nWrote {counted(len(episodes), 'row')} to {out}")
    elif comparison.findings:
        console.say(
            "\nAdd --out=episodes.csv for every episode's findings, or watch them with `rlds-mod view`."
        )
    return 0
