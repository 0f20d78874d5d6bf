"""The job that passes a pipeline's episodes into a sink."""

from __future__ import annotations

import dataclasses
from functools import partial
from typing import NamedTuple

from rlds_dataset_mod.console import Console
from rlds_dataset_mod.engine.job import Gatherer, Job
from rlds_dataset_mod.engine.options import Options
from rlds_dataset_mod.engine.target import refuse_overlap
from rlds_dataset_mod.episodes.leaf import Json
from rlds_dataset_mod.errors import RldsModError
from rlds_dataset_mod.formats.merged import members_of
from rlds_dataset_mod.formats.registry import format_advice, make_sink
from rlds_dataset_mod.formats.sink import Sink
from rlds_dataset_mod.jobs.dropped import dropped_file, write_dropped
from rlds_dataset_mod.jobs.touched import touched_by
from rlds_dataset_mod.mods.loading.choice import Mods
from rlds_dataset_mod.pipeline.earlier_releases import sink_as_begun
from rlds_dataset_mod.pipeline.holdout import VALIDATION
from rlds_dataset_mod.pipeline.merge import Merge
from rlds_dataset_mod.pipeline.opening import jobs_begun, open_pipeline, output_name
from rlds_dataset_mod.pipeline.pipeline import Pipeline
from rlds_dataset_mod.storage import PathLike, locate


class Rewrite(NamedTuple):
    pipeline: Pipeline
    job: Job

    def decided(self, gatherer: Gatherer | None = None) -> Rewrite:
        """After the first pass, if it needs one."""
        pipeline = self.pipeline.decided(gatherer)
        if pipeline is self.pipeline:
            return self
        recipe, decision = pipeline.packed(), pipeline.recipe.decision
        return Rewrite(pipeline, dataclasses.replace(self.job, recipe=recipe, decision=decision, decide=None))


def plan_rewrite(
    datasets: PathLike | Merge,
    data_dir: PathLike | None,
    target_dir: PathLike | None,
    mods: Mods | None,
    options: Options,
    console: Console,
) -> Rewrite:
    """Checks all that can be checked without doing the work, and says what will be done. Writes nothing."""
    require_target(target_dir, options)
    return with_sink(open_pipeline(datasets, data_dir, mods, options, console, target_dir), target_dir)


def require_target(target_dir: PathLike | None, options: Options) -> None:
    if not target_dir and not options.dry_run:
        raise RldsModError("Say where the new dataset goes with --target_dir.")


def with_sink(pipeline: Pipeline, target_dir: PathLike | None) -> Rewrite:
    source, options, console = pipeline.source, pipeline.options, pipeline.console
    renamed = dataclasses.replace(
        source, info={**source.info, "name": options.output_name or source.info["name"]}
    )
    sink = make_sink(
        output_name(source, options), renamed, pipeline.schema, options, touched_by(pipeline.chain)
    )
    sink = sink_as_begun(sink, partial(_identity, pipeline), jobs_begun(source, options, target_dir))
    target = sink.location(locate(target_dir or "."))
    if target_dir:
        refuse_overlap(source, target)
    console.report([*sink.notes, *format_advice(source, options)], sink.warnings)
    job = Job(
        target=target,
        sink=sink,
        splits=[*pipeline.selection.shards, *([VALIDATION] if options.val_fraction else [])],
        identity=_identity(pipeline, sink),
        spans=pipeline.spans(),
        recipe=pipeline.packed(),
        source=source,
        shards=pipeline.selection.shards,
        mods=[
            {**of_mod, "parameters": mod.parameters(with_defaults=True)}
            for mod, of_mod in zip(pipeline.chosen, pipeline.identity.get("mods", ()), strict=True)
        ],
        report=pipeline.chain.report,
    )
    if options.dropped:
        write_table = partial(write_dropped, dropped_file(options.dropped, job), job, console)
        job = dataclasses.replace(job, before_publishing=write_table)
    if pipeline.first_pass_for:
        undecided = Rewrite(pipeline, job)
        job = dataclasses.replace(job, decide=lambda gatherer: undecided.decided(gatherer).job)
    return Rewrite(pipeline, job)


def _identity(pipeline: Pipeline, sink: Sink) -> Json:
    # A sink that has settings, or a source that reads --fps, holds the rate in its own identity.
    holds_rate = sink.identity() or all("fps" in m.source.READ_FLAGS for m in members_of(pipeline.source))
    settings = {
        "output": sink.identity(),
        "sequential": pipeline.chain.is_sequential,
        "fps": not holds_rate and float(pipeline.options.fps or 0),
    }
    return pipeline.identity | {key: value for key, value in settings.items() if value}
