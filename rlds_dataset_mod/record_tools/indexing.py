"""Writes the indexes of a file or of a folder's files."""

from __future__ import annotations

import re
from contextlib import closing
from pathlib import Path

from rlds_dataset_mod.console import Console, counted
from rlds_dataset_mod.engine.cores import usable_cores
from rlds_dataset_mod.engine.workers import run_tasks
from rlds_dataset_mod.errors import RldsModError
from rlds_dataset_mod.record_tools.record_files import record_files
from rlds_dataset_mod.records.files import RecordFile
from rlds_dataset_mod.records.index import write_index
from rlds_dataset_mod.records.pending import PendingFile

# Less than this is indexed before a worker has started.
_PARALLEL_BYTES = 64 << 20


def index_files(path: Path, out: Path | None, console: Console, n_workers: int | None = None) -> None:
    files = record_files(path) if path.is_dir() else [path]
    size = sum(file.stat().st_size for file in files)
    if out is not None and not path.is_dir() and not out.is_dir():
        jobs = [(path, out)]
    else:
        jobs = [
            (file, (out or file.parent) / f"{file.name.removesuffix('.tfrecord')}.tfindex") for file in files
        ]
    if len({index for _, index in jobs}) < len(jobs):
        raise RldsModError(f"Two files in {path} differ only by '.tfrecord', so they would share an index.")
    for _, index in jobs:
        _refuse_other_content(index)
        index.parent.mkdir(parents=True, exist_ok=True)
    n_workers = min(n_workers or (usable_cores() if size > _PARALLEL_BYTES else 1), len(jobs))
    records = 0
    with (
        console.progress(len(jobs), "files") as advance,
        closing(run_tasks(_index, jobs, n_workers)) as counts,
    ):
        for _, count in counts:
            records += count
            advance(1)
    where = jobs[0][1] if len(jobs) == 1 else jobs[0][1].parent / "*.tfindex"
    console.say(f"Indexed {counted(records, 'record')} of {counted(len(jobs), 'file')}: {where}")


def _refuse_other_content(index: Path) -> None:
    if index.is_file() and index.suffix != ".tfindex":
        with open(index, "rb") as file:
            if not re.fullmatch(rb"(0\s[\d\s]*)?", file.read(256)):
                raise RldsModError(f"{index} exists and is not an index; choose another --out.")


def _index(job: tuple[Path, Path]) -> int:
    with PendingFile(str(job[1])) as output:
        return write_index(output.file, RecordFile(job[0]).record_ends())
