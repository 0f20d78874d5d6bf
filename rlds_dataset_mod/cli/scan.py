"""`rlds-mod scan`."""

from __future__ import annotations

import argparse
import dataclasses
from typing import TYPE_CHECKING

from rlds_dataset_mod.cli.flags import (
    PIPELINE_FLAGS,
    add_dataset,
    add_flags,
    add_vector_keys,
    dataset_of,
    options_of,
)
from rlds_dataset_mod.console import Console, counted

if TYPE_CHECKING:
    from rlds_dataset_mod.pipeline.pipeline import Pipeline
    from rlds_dataset_mod.reports.scan.roles import Roles


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_scan_flags(parser)
    add_flags(parser, ["quiet"])
    parser.add_argument(
        "--out", metavar="FILE", help="Write a row for each episode to this .csv, .jsonl or .parquet file."
    )


def add_scan_flags(parser: argparse.ArgumentParser) -> None:
    """Those that `view` has too."""
    add_dataset(parser, PIPELINE_FLAGS)
    parser.set_defaults(allow_missing_shards=True)  # Nothing is written that could be taken for the whole.
    parser.add_argument("--deep", action="store_true", help="Decode every frame of every camera.")
    parser.add_argument(
        "--all_findings",
        action="store_true",
        help="Also hold against each episode what is true of much of the dataset.",
    )
    add_vector_keys(parser)
    parser.add_argument("--instruction_key", metavar="KEY", help="The key that holds the instruction.")


def open_for_scan(arguments: argparse.Namespace, console: Console) -> Pipeline:
    from rlds_dataset_mod.pipeline.opening import open_pipeline

    # Damage is a finding, so it must not end a first pass.
    options = dataclasses.replace(options_of(arguments), on_error="skip")
    return open_pipeline(dataset_of(arguments), arguments.data_dir, arguments.mods, options, console)


def roles_of(arguments: argparse.Namespace, pipeline: Pipeline) -> Roles:
    from rlds_dataset_mod.reports.scan.roles import find_roles

    console = pipeline.console
    pipeline.require_steps()
    roles = find_roles(
        pipeline.schema, arguments.action or (), arguments.proprio or (), arguments.instruction_key
    )
    if arguments.action or arguments.proprio or arguments.instruction_key:
        console.say(f"Reading with these keys:\n{roles.describe()}")
    if not roles.actions:
        console.warn("there is no key `action`, so actions are not checked. Name theirs with --action.")
    return roles


def run(arguments: argparse.Namespace) -> int:
    from rlds_dataset_mod.engine.workers import allow_forking, workers_started_early
    from rlds_dataset_mod.formats.slow_imports import reader_modules

    allow_forking()
    modules = ["rlds_dataset_mod.reports.scan.run", *reader_modules(dataset_of(arguments))]
    with workers_started_early(options_of(arguments), *modules):
        from rlds_dataset_mod.reports.scan.compare import compare_facts
        from rlds_dataset_mod.reports.scan.measure import EpisodeMeasurer
        from rlds_dataset_mod.reports.scan.run import in_dataset_order, number_copies, scan_batches
        from rlds_dataset_mod.reports.scan.summary import summary_lines
        from rlds_dataset_mod.reports.scan.table import write_scan
        from rlds_dataset_mod.storage.output_file import output_file
        from rlds_dataset_mod.tables import check_table_name

        console = Console(arguments.quiet)
        pipeline = open_for_scan(arguments, console)
        roles = roles_of(arguments, pipeline)
        out = output_file(arguments.out, "", *pipeline.source.folders()) if arguments.out else None
        if out:
            check_table_name(out)
        batches = scan_batches(pipeline.decided(), EpisodeMeasurer(roles, arguments.deep))
        episodes = in_dataset_order(pipeline.source, (facts for batch in batches for facts in batch))
    comparison = compare_facts(episodes, roles, arguments.all_findings)
    console.say("\n".join(summary_lines(episodes, comparison)))
    if out:
        number_copies(pipeline, episodes)
        write_scan(out, episodes, comparison)
        console.say(f"\nWrote {counted(len(episodes), 'row')} to {out}")
    elif comparison.findings:
        console.say(
            "\nAdd --out=episodes.csv for every episode's findings, or watch them with `rlds-mod view`."
        )
    return 0
