"""`rlds-mod stats`."""

from __future__ import annotations

import argparse

from rlds_dataset_mod.cli.flags import PIPELINE_FLAGS, add_dataset, add_vector_keys, dataset_of, options_of
from rlds_dataset_mod.console import Console, counted, show


class _ConsoleOnStderr(Console):
    """Leaves stdout to the JSON."""

    def say(self, text: str) -> None:
        if not self.quiet:
            show(text, on_stderr=True)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_dataset(parser, [*PIPELINE_FLAGS, "on_error", "quiet"])
    parser.add_argument("--out", metavar="FILE.json", help="Where the statistics go. Default: printed.")
    add_vector_keys(parser)


def run(arguments: argparse.Namespace) -> int:
    from rlds_dataset_mod.pipeline.opening import open_pipeline
    from rlds_dataset_mod.reports.stats import dataset_statistics
    from rlds_dataset_mod.storage.json_files import dump_json
    from rlds_dataset_mod.storage.output_file import output_file

    console = (Console if arguments.out else _ConsoleOnStderr)(arguments.quiet)
    pipeline = open_pipeline(
        dataset_of(arguments), arguments.data_dir, arguments.mods, options_of(arguments), console
    )
    out = output_file(arguments.out, ".json", *pipeline.source.folders()) if arguments.out else None
    statistics = dataset_statistics(pipeline, arguments.action, arguments.proprio)
    if out is None:
        show(dump_json(statistics).decode().rstrip())
    else:
        out.write_bytes(dump_json(statistics))
        console.say(
            f"Wrote the statistics of {counted(statistics['num_transitions'], 'step')} in "
            f"{counted(statistics['num_trajectories'], 'episode')} to {out}"
        )
    return 0
