"""--dropped: the table of the episodes that each mod dropped."""

from __future__ import annotations

import json
from collections.abc import Sequence
from functools import partial

from rlds_dataset_mod.console import Console, counted
from rlds_dataset_mod.engine.gathering import StagedGatherer
from rlds_dataset_mod.engine.job import Job, PackedRecipe
from rlds_dataset_mod.engine.options import Options
from rlds_dataset_mod.engine.plan import Task
from rlds_dataset_mod.engine.receipt import Receipt
from rlds_dataset_mod.episodes.identity import UNKNOWN
from rlds_dataset_mod.formats.identities import read_identities
from rlds_dataset_mod.formats.merged import MemberStarts, MergedSource, members_of
from rlds_dataset_mod.mods.contract import DROPPED_EPISODES
from rlds_dataset_mod.storage import Location, PathLike
from rlds_dataset_mod.storage.output_file import output_file
from rlds_dataset_mod.tables import check_table_name, write_table


def dropped_file(path: PathLike, job: Job) -> Location:
    file = output_file(path, "", *(job.source.folders() if job.source else ()), job.target)
    check_table_name(file)
    return file


def write_dropped(file: Location, job: Job, console: Console, receipts: Sequence[Receipt]) -> None:
    assert job.source is not None
    places = sorted(
        (job.splits.index(receipt.split), index, int(position))
        for receipt in receipts
        for position, indexes in receipt.dropped.items()
        for index in indexes
    )
    members, starts = members_of(job.source), MemberStarts.of(job.source)
    is_merge = isinstance(job.source, MergedSource)
    # Episodes from Python have no files, and would have to be made again.
    identities = read_identities(job.source) if places and job.source.folders() else {}

    def row(split: str, index: int, position: int) -> list[str | int]:
        cells: list[str | int] = [split, index, job.mods[position]["name"], position + 1]
        if is_merge:
            member = members[starts.member_at(split, index)]
            cells += [member.label, index - member.starts[split]]
        return [*cells, *identities.get((split, index), UNKNOWN)]

    of_a_merge = ["source", "source_episode"] if is_merge else []
    names = ["split", "episode", "mod", "mod_number", *of_a_merge, "id", "origin"]
    write_table(file, names, (row(job.splits[split], index, position) for split, index, position in places))
    console.say(f"Listed {counted(len(places), 'dropped episode')} in {file}")
    if any(
        tally.get(DROPPED_EPISODES) and not receipt.dropped
        for receipt in receipts
        for tally in receipt.tallies
    ):
        console.warn(
            f"{file} lacks the episodes that an earlier release dropped before this run resumed its work. "
            "Run the same command again to list them all."
        )


def list_dropped_without_writing(job: Job, options: Options, console: Console) -> None:
    """For a dry run or a finished job: runs the mods over every episode, and encodes none."""
    console.say("Looking at every episode, to list those that are dropped.")
    gatherer = StagedGatherer(options, console)
    recipe = job.decide(gatherer).recipe if job.decide else job.recipe
    found = gatherer.gather("dropped", partial(_receipt_without_output, recipe), job.tasks())
    job.before_publishing([Receipt.from_json(json.loads(receipt)) for receipt in found])


def _receipt_without_output(recipe: PackedRecipe, task: Task) -> bytes:
    receipt = Receipt.for_task(task)
    for _ in recipe.open().convert(task, receipt, lambda episode: None):
        pass
    return json.dumps(receipt.to_json()).encode()
