"""Runs contenders in turn, and keeps what each run measured."""

from __future__ import annotations

import functools
import shutil
import statistics
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.contenders import PLUGINS, Converter
from benchmarks.floor import floor_seconds
from benchmarks.measure import Measurement, RunFailed, measure, settle_disk
from benchmarks.sources import data_dir_of, shards_in
from benchmarks.workloads import MIRROR, RESIZE, START_UP, Workload


@dataclass
class Trial:
    """One contender on one workload."""

    name: str
    workload: Workload
    converter: Converter | None  # None for the floor.
    workers: int
    repeats: int
    runs: list[Measurement] = field(default_factory=list)
    failure: str | None = None
    source_bytes: int = 0
    output_bytes: int | None = None
    psnr: float | None = None

    @property
    def seconds(self) -> float | None:
        return self._median([run.seconds for run in self.runs])

    @property
    def cpu_seconds(self) -> float | None:
        return self._median([run.cpu_seconds for run in self.runs if run.cpu_seconds])

    def _median(self, values: list[float]) -> float | None:
        return statistics.median(values) if values and not self.failure else None

    @property
    def peak_bytes(self) -> int | None:
        """The worst run: sampling can only miss a peak."""
        return None if self.failure else max((run.peak_bytes or 0 for run in self.runs), default=0) or None


@dataclass(frozen=True)
class Bench:
    work_dir: Path
    scratch: Path  # This run's own folder for outputs.
    timeout: float

    def warm_up(self, trials: Sequence[Trial]) -> None:
        """Runs each converter once, untimed, so that no figure includes compiling its code."""
        with_own_mod = {trial.converter for trial in trials if PLUGINS.keys() & trial.workload.mods}
        for converter, trial in {trial.converter: trial for trial in trials if trial.converter}.items():
            workload = Workload(START_UP.data, (RESIZE, MIRROR)) if converter in with_own_mod else START_UP
            with suppress(RunFailed):  # The timed runs report it.
                self._run(Trial("warm-up", workload, converter, trial.workers, 1))

    def alternate(self, trials: Sequence[Trial]) -> None:
        """Takes turns, so that a drift in the machine's speed falls on every contender."""
        for repeat in range(max(trial.repeats for trial in trials)):
            for trial in trials:
                if repeat < trial.repeats and not trial.failure:
                    try:
                        trial.runs.append(self._run(trial))
                    except RunFailed as error:
                        trial.failure = str(error)
                    outcome = trial.failure or f"{trial.runs[-1].seconds:.2f} s"
                    print(f"{trial.name}, run {repeat + 1}: {outcome}", file=sys.stderr, flush=True)

    def judge(self, trials: Sequence[Trial]) -> None:
        """Scores each trial's last output. Call it after all timing."""
        from benchmarks import quality  # TensorFlow's pages, once mapped here, lower the contenders' PSS.

        reference_frames = functools.cache(quality.reference_frames)
        for trial in trials:
            if trial.converter and not trial.failure:
                workload, target_dir = trial.workload, self.scratch / trial.name
                reference = reference_frames(workload, data_dir_of(workload.data, self.work_dir))
                trial.output_bytes = sum(shard.stat().st_size for shard in shards_in(target_dir))
                try:
                    trial.psnr = quality.psnr(workload, reference, target_dir)
                except RunFailed as error:
                    trial.failure = str(error)

    def _run(self, trial: Trial) -> Measurement:
        data_dir, target_dir = data_dir_of(trial.workload.data, self.work_dir), self.scratch / trial.name
        shutil.rmtree(target_dir, ignore_errors=True)
        trial.source_bytes = sum(shard.stat().st_size for shard in shards_in(data_dir))
        settle_disk(shards_in(data_dir))
        if trial.converter is None:
            return Measurement(
                floor_seconds(trial.workload, shards_in(data_dir), target_dir, trial.workers), None
            )
        command = trial.converter(trial.workload, data_dir, target_dir, trial.workers)
        return measure(command, self.work_dir / "logs" / f"{trial.name}.log", self.timeout)
