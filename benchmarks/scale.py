"""Times planning and publishing at the size of the largest datasets, with at most 256 open files.

The shards and the tasks' outputs are sparse files and no episode is converted. What is timed is the real
command, on all that it does before the first task and after the last.
"""

from __future__ import annotations

import argparse
import json
import os
import resource
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.contenders import rlds_mod
from benchmarks.markdown import machine, megabytes, seconds, table
from benchmarks.measure import RunFailed, cache_bytecode, measure
from benchmarks.sources import build_missing, data_dir_of, shards_in
from benchmarks.workloads import DATASET, RESIZE, VERSION, Data
from rlds_dataset_mod.console import Console, format_bytes
from rlds_dataset_mod.engine.options import Options
from rlds_dataset_mod.engine.receipt import Receipt
from rlds_dataset_mod.engine.staging import Staging
from rlds_dataset_mod.formats.sink import Part
from rlds_dataset_mod.jobs.rewrite import plan_rewrite

OPEN_FILES = 256
_TIMEOUT_SECONDS = 900


@dataclass(frozen=True)
class Giant:
    sample: Data  # Gives the schema, and the one real episode at the head of the first shard.
    episodes: int
    shards: int
    episode_bytes: int

    def __str__(self) -> str:
        size = format_bytes(self.episodes * self.episode_bytes)
        return f"{self.episodes:,} episodes, {self.shards:,} shards, {size}"


GIANTS = {
    "kuka": Giant(Data(1, 15, (512, 640)), 580_392, 1024, (778 << 30) // 580_392),
    "fmb": Giant(Data(1, 5, (256, 256), cameras=4, depth="tensors"), 8611, 2017, 142 << 20),
}


def write_sparse_source(giant: Giant, sample_dir: Path, data_dir: Path) -> None:
    shutil.copytree(sample_dir, data_dir)
    folder, (sample,) = data_dir / DATASET / VERSION, shards_in(data_dir)
    lengths = [(giant.episodes + number) // giant.shards for number in range(giant.shards)]
    for number, length in enumerate(lengths):
        shard = folder / f"{DATASET}-train.tfrecord-{number:05}-of-{giant.shards:05}"
        if number == 0:
            sample.rename(shard)
        _write_sparse(shard, length * giant.episode_bytes)
    info = json.loads((folder / "dataset_info.json").read_text())
    info["splits"][0] |= {"shardLengths": lengths, "numBytes": giant.episodes * giant.episode_bytes}
    (folder / "dataset_info.json").write_text(json.dumps(info))


def finish_every_task(giant: Giant, data_dir: Path, target_dir: Path) -> int:
    """Leaves what workers would: a receipt and a part for each task. Returns the number of tasks."""
    job = plan_rewrite(DATASET, data_dir, target_dir, RESIZE, Options(), Console(quiet=True)).job
    staging = Staging(job.target)
    tasks = staging.open(job, overwrite=False)
    for task in tasks:
        receipt = Receipt.for_task(task)
        receipt.bytes_in, receipt.tallies = task.episodes * giant.episode_bytes, [{}]
        part = Part(task.span.split, f"{task.number}-sparse.part", task.episodes, receipt.bytes_in)
        _write_sparse(Path(staging.part(part).url), part.size)
        part.stamp = staging.part(part).stat().stamp  # type: ignore[union-attr]
        receipt.parts.append(part)
        staging.save_receipt(receipt)
    return len(tasks)


def _write_sparse(file: Path, size: int) -> None:
    file.touch()
    os.truncate(file, size)


def _rows(name: str, work_dir: Path, scratch: Path) -> Iterator[list[str]]:
    giant = GIANTS[name]
    data_dir, target_dir, mix = scratch / "source", scratch / "target", scratch / "mix.toml"
    write_sparse_source(giant, data_dir_of(giant.sample, work_dir), data_dir)
    mix.write_text(f'data_dir = "source"\nmods = ["{RESIZE}"]\n[[datasets]]\ndataset = "{DATASET}"\n')

    def timed(stage: str, *words: str | Path) -> list[str]:
        command = rlds_mod(*words, f"--data_dir={data_dir}", f"--target_dir={target_dir}")
        run = measure(command, work_dir / "logs" / f"scale-{name}.log", _TIMEOUT_SECONDS)
        return [name, str(giant), stage, seconds(run.seconds), megabytes(run.peak_bytes)]

    modify = ("modify", f"--dataset={DATASET}", f"--mods={RESIZE}")
    timed("Compile the code", "mix", mix, "--dry_run")
    yield timed("Check and plan", "mix", mix, "--dry_run")
    tasks = finish_every_task(giant, data_dir, target_dir)
    yield timed(f"Plan, resume {tasks:,} finished tasks, publish", *modify)
    (split,) = json.loads((target_dir / DATASET / VERSION / "dataset_info.json").read_text())["splits"]
    lengths = [int(length) for length in split["shardLengths"]]
    if (sum(lengths), len(lengths)) != (giant.episodes, len(shards_in(target_dir))):
        raise RunFailed(f"the published {name} is not whole")
    yield timed("Plan, and find it done", *modify)


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scale", description=__doc__)
    parser.add_argument("--work_dir", type=Path, required=True, help="On a file system with sparse files.")
    work_dir = parser.parse_args(argv).work_dir.expanduser().absolute()
    build_missing((giant.sample for giant in GIANTS.values()), work_dir)
    cache_bytecode(work_dir)
    resource.setrlimit(resource.RLIMIT_NOFILE, (OPEN_FILES, OPEN_FILES))
    rows: list[list[str]] = []
    try:
        for name in GIANTS:
            with tempfile.TemporaryDirectory(prefix="sparse-", dir=work_dir) as scratch:
                rows += _rows(name, work_dir, Path(scratch))
    except RunFailed as error:
        sys.exit(f"Error: {error}")
    print(f"{machine()}. Sparse files, no episode converted, ulimit -n {OPEN_FILES}.\n")
    print(table(["Like", "Size", "Stage", "Time", "Peak memory (PSS)"], rows))
    return 0


if __name__ == "__main__":
    sys.exit(main())
