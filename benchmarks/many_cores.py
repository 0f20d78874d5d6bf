"""Measures what one process must do for many workers, and simulates whole jobs on as many cores.

The real command runs with that many workers on tiny episodes, with a mod that only sleeps, so two cores are
enough to time its serial parts. The work on each step is timed on one core. The simulation takes cores to be
independent, and the disks to keep up.
"""

from __future__ import annotations

import argparse
import dataclasses
import json
import shutil
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from benchmarks.contenders import rlds_mod
from benchmarks.markdown import machine, megabytes, table
from benchmarks.measure import RunFailed, cache_bytecode, measure
from benchmarks.simulation import Costs, Shape, seconds_on
from benchmarks.sources import build_missing, data_dir_of, shards_in
from benchmarks.workloads import DATASET, RESIZE, VERSION, Data
from rlds_dataset_mod import convert_dataset
from rlds_dataset_mod.engine import run
from rlds_dataset_mod.engine.assembly import StagedAssembly
from rlds_dataset_mod.formats.provenance import Checksummer, file_checksum
from rlds_dataset_mod.storage import locate

SHAPES = {
    "LIBERO": Shape(Data(2, 60, (256, 256), cameras=2), 432, 123, 16, 1.8),
    "Bridge": Shape(Data(2, 32, (480, 640), "png"), 25_460, 32, 1024, 340),
    "DROID": Shape(Data(2, 60, (180, 320), cameras=3), 95_658, 290, 2048, 1741),
    "kuka": Shape(Data(4, 15, (512, 640)), 580_392, 15, 1024, 778),
}
# The job that gives a small dataset over a minute of work on 64 cores. This figure is assumed.
MODEL_SECONDS_A_FRAME = 0.04
_TINY, _SHORT = Data(1, 1, (16, 16)), Data(1, 15, (16, 16))
_TASKS, _TASK_SECONDS, _EPISODES_A_TASK = 1024, 0.25, 16
_TIMEOUT_SECONDS = 600


class Parent(NamedTuple):
    """Seconds of the parent process, and the most memory that a worker had to itself."""

    start: float
    tasks: float
    ending: float
    worker_bytes: int


@dataclasses.dataclass(frozen=True)
class Bench:
    work_dir: Path
    scratch: Path
    is_busy: bool

    def parent(
        self, shards: int, episodes_a_shard: int, workers: int, has_tensorflow: bool = False
    ) -> Parent:
        folder = Path(tempfile.mkdtemp(dir=self.scratch))
        source = self.repeated(_TINY, shards, episodes_a_shard)
        (folder / "with_tensorflow.py").write_text("import tensorflow")
        plugins = [
            Path(__file__).with_name("parent_timer.py"),
            *[folder / "with_tensorflow.py"] * has_tensorflow,
        ]
        command = rlds_mod(
            "modify",
            f"--dataset={source}",
            f"--target_dir={folder}",
            f"--mods=sleep({_TASK_SECONDS / episodes_a_shard})",
            *(f"--{flag}={workers}" for flag in ("n_workers", "max_episodes_in_memory")),
            *(f"--plugin={plugin}" for plugin in plugins),
        )
        environment = {**command.environment, "TIMER_FOLDER": str(folder)}
        log = self.work_dir / "logs" / "many_cores.log"
        measure(dataclasses.replace(command, environment=environment), log, _TIMEOUT_SECONDS)
        begun, done, end = json.loads((folder / "times.json").read_text())
        clock = 0 if self.is_busy else 1  # Only the wall clock shows waits for the disk.
        memory = max(int(file.read_text()) for file in folder.glob("*.memory"))
        return Parent(begun[0], done[0] - begun[0], end[clock] - done[clock], memory)

    def repeated(self, data: Data, shards: int, episodes_a_shard: int) -> Path:
        """A dataset of copies of the one episode of `data`."""
        data_dir = Path(tempfile.mkdtemp(dir=self.scratch)) / "data"
        shutil.copytree(data_dir_of(data, self.work_dir), data_dir)
        folder, (sample,) = data_dir / DATASET / VERSION, shards_in(data_dir)
        content = sample.read_bytes() * episodes_a_shard
        sample.unlink()
        for number in range(shards):
            (folder / f"{DATASET}-train.tfrecord-{number:05}-of-{shards:05}").write_bytes(content)
        info = json.loads((folder / "dataset_info.json").read_text())
        info["splits"][0] |= {"shardLengths": [episodes_a_shard] * shards, "numBytes": shards * len(content)}
        (folder / "dataset_info.json").write_text(json.dumps(info))
        return folder

    def work(self, data: Data, to: str) -> tuple[float, float]:
        """The CPU time and the bytes of output for each step."""
        source = data_dir_of(data, self.work_dir) / DATASET
        for episodes in (1, data.episodes):  # The first run loads the libraries.
            started = time.process_time()
            summary = convert_dataset(
                source,
                tempfile.mkdtemp(dir=self.scratch),
                to,
                mods=RESIZE if to == "rlds" else None,
                fps=10,
                max_episodes=episodes,
                n_workers=1,
                quiet=True,
            )
        steps = data.episodes * data.steps
        return (time.process_time() - started) / steps, summary.bytes_out / steps

    def export_publishing(self, episodes: int) -> tuple[float, float]:
        """The CPU time that publishing an export takes in the parent, and in what it gives to workers."""
        source, spent = self.repeated(_SHORT, 1, episodes), Counter[str]()

        def timed(name: str, function: Callable[..., object]) -> Callable[..., object]:
            def call(*arguments: object) -> object:
                started = time.process_time_ns()
                result = function(*arguments)
                spent[name] += time.process_time_ns() - started
                return result

            return call

        with (
            mock.patch.object(run, "publish", timed("all", run.publish)),
            mock.patch.object(
                StagedAssembly, "map", lambda _, work, items: map(timed("shared", work), items)
            ),
        ):
            target = tempfile.mkdtemp(dir=self.scratch)
            convert_dataset(source, target, "lerobot", fps=10, n_workers=1, quiet=True)
        return (spent["all"] - spent["shared"]) / 1e9, spent["shared"] / 1e9

    def copy_byte(self) -> float:
        """The time to copy, checksum and sync a byte, as joining parts does."""
        size, source = 64 << 20, locate(self.scratch / "part")
        source.write_bytes(b"1" * size)
        clock = time.process_time if self.is_busy else time.perf_counter
        started = clock()
        with locate(self.scratch / "joined").create() as file:
            file_checksum(source, size, copy_to=Checksummer(file))
        return (clock() - started) / size


def _report(bench: Bench, cores: int, tasks: int) -> Iterator[str]:
    bench.parent(2, 1, 2, has_tensorflow=True)  # Caches the bytecode.
    few, many, long = (
        bench.parent(2, 1, 2),
        bench.parent(tasks, 1, cores),
        bench.parent(tasks, _EPISODES_A_TASK, cores),
    )
    few_tf, many_tf = bench.parent(2, 1, 2, True), bench.parent(cores, 1, cores, True)
    more_episodes = tasks * (_EPISODES_A_TASK - 1)
    plain = Costs(
        start=few.start,
        # This includes planning for the many shards, which a small dataset does not pay.
        fork=max(many.start - few.start, 0) / cores,
        dispatch=many.tasks / tasks,
        receive=max(long.tasks - many.tasks, 0) / more_episodes,
        publish_task=many.ending / tasks,
        publish_episode=max(long.ending - many.ending, 0) / more_episodes,
        copy_byte=bench.copy_byte(),
        step=0,
        output_bytes=0,
    )
    with_tf = dataclasses.replace(
        plain, start=few_tf.start, fork=max(many_tf.start - few_tf.start, 0) / cores
    )
    _, (serial, shared), (more_serial, more_shared) = map(bench.export_publishing, (1, 16, 16 + tasks // 2))
    export = dataclasses.replace(
        plain,
        is_export=True,
        publish_episode=max(more_serial - serial, 0) / (tasks // 2),
        table_step=max(more_shared - shared, 0) / (tasks // 2 * _SHORT.steps),
    )
    yield f"{machine()}. Measured with {cores} workers that only sleep:\n"
    yield table(
        ["Serial part", "Cost"],
        [
            ["Start and plan; with TensorFlow", f"{plain.start:.2f} s; {with_tf.start:.2f} s"],
            ["Start a worker; with TensorFlow", f"{plain.fork * 1e3:.1f} ms; {with_tf.fork * 1e3:.1f} ms"],
            [
                "A worker's own memory, before large episodes; with TensorFlow",
                f"{megabytes(many.worker_bytes)}; {megabytes(many_tf.worker_bytes)}",
            ],
            [
                "Hand out a task; and for each episode",
                f"{plain.dispatch * 1e3:.2f} ms; {plain.receive * 1e6:.0f} us",
            ],
            [
                "Publish a task; and for each episode",
                f"{plain.publish_task * 1e3:.2f} ms; {plain.publish_episode * 1e6:.0f} us",
            ],
            ["Publish an episode of an export", f"{export.publish_episode * 1e6:.0f} us"],
            ["Join a GB of small parts", f"{plain.copy_byte * 1e9:.1f} s"],
        ],
    )
    rows = []
    for name, shape in SHAPES.items():
        step, size = bench.work(shape.sample, "rlds")
        jobs = {"resize": dataclasses.replace(plain, step=step, output_bytes=size)}
        model_step = step + MODEL_SECONDS_A_FRAME * shape.sample.cameras
        jobs["a model"] = dataclasses.replace(with_tf, step=model_step, output_bytes=size)
        step, size = bench.work(shape.sample, "lerobot")
        jobs["export"] = dataclasses.replace(export, step=step, output_bytes=size)
        for job, costs in jobs.items():
            alone, together = seconds_on(1, shape, costs), seconds_on(cores, shape, costs)
            rows.append([name, job, f"{together:,.0f} s", f"{alone / together / cores:.0%}"])
    yield f"\nSIMULATED for {cores} cores:\n"
    yield table(["Like", "Job", "Time", "Share of linear"], rows)


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.many_cores", description=__doc__)
    parser.add_argument("--work_dir", type=Path, required=True)
    parser.add_argument("--cores", type=int, default=64, help="At least 3.")
    parser.add_argument("--tasks", type=int, default=_TASKS, help="Fewer make a quick trial.")
    parser.add_argument("--busy", action="store_true", help="On a busy machine, go by CPU time alone.")
    arguments = parser.parse_args(argv)
    work_dir = arguments.work_dir.expanduser().absolute()
    build_missing([_TINY, _SHORT, *(shape.sample for shape in SHAPES.values())], work_dir)
    cache_bytecode(work_dir)
    try:
        with tempfile.TemporaryDirectory(prefix="many-cores-", dir=work_dir) as scratch:
            for text in _report(
                Bench(work_dir, Path(scratch), arguments.busy), arguments.cores, arguments.tasks
            ):
                print(text, flush=True)
    except RunFailed as error:
        sys.exit(f"Error: {error}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
