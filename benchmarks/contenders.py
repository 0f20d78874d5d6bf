"""The command line of each converter."""

from __future__ import annotations

import functools
import os
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import psutil

from benchmarks.measure import Command
from benchmarks.workloads import DATASET, MIRROR, OWN_RESIZE, Workload

REPOSITORY = Path(__file__).resolve().parents[1]
OURS, ORIGINAL, STOCK, FLOOR = CONTENDERS = ("ours", "original", "stock", "floor")

# From a workload, its data_dir, a target_dir and a number of workers.
Converter = Callable[[Workload, Path, Path, int], Command]

PLUGINS = {
    MIRROR: REPOSITORY / "benchmarks/mirror_mod.py",
    OWN_RESIZE: REPOSITORY / "benchmarks/resize_mod.py",
}
_TENSORFLOW_ON_THE_CPU = {"CUDA_VISIBLE_DEVICES": "", "NO_GCE_CHECK": "true"}
# The original has no --plugin. Its workers are forked, so they inherit what is registered here.
_RUN_WITH_PLUGIN = (
    "import runpy, sys; runpy.run_path(sys.argv.pop(1)); "
    "runpy.run_path('modify_rlds_dataset.py', run_name='__main__')"
)


def rlds_mod(*words: str | Path) -> Command:
    return Command([sys.executable, "-m", "rlds_dataset_mod", *words], REPOSITORY, _TENSORFLOW_ON_THE_CPU)


def ours(workload: Workload, data_dir: Path, target_dir: Path, workers: int) -> Command:
    plugins = [f"--plugin={PLUGINS[mod]}" for mod in workload.mods if mod in PLUGINS]
    return rlds_mod("modify", *_flags(workload, data_dir, target_dir, workers), *plugins)


@functools.cache  # So that a benchmark sees one converter, and warms it up once.
def in_checkout(checkout: Path, converter: Converter) -> Converter:
    """`converter` with the code of that commit of this project, in this environment."""

    def command(workload: Workload, data_dir: Path, target_dir: Path, workers: int) -> Command:
        plain = converter(workload, data_dir, target_dir, workers)
        return replace(plain, folder=checkout, environment={**plain.environment, "PYTHONPATH": str(checkout)})

    return command


def stock(workload: Workload, data_dir: Path, target_dir: Path, workers: int) -> Command:
    """It has no workers: TensorFlow's threads use the cores."""
    words = [sys.executable, "-m", "benchmarks.stock_tfds", ",".join(workload.mods)]
    return Command([*words, data_dir, target_dir], REPOSITORY, _TENSORFLOW_ON_THE_CPU)


@dataclass(frozen=True)
class Original:
    """kpertsch/rlds_dataset_mod, unchanged, in an environment of its own."""

    checkout: Path
    python: Path
    dlimp: Path

    def __call__(self, workload: Workload, data_dir: Path, target_dir: Path, workers: int) -> Command:
        plugins = [str(PLUGINS[mod]) for mod in workload.mods if mod in PLUGINS]
        script = ["-c", _RUN_WITH_PLUGIN, *plugins] if plugins else ["modify_rlds_dataset.py"]
        return self.command(*script, *_flags(workload, data_dir, target_dir, workers))

    def command(self, *words: str) -> Command:
        path = {"PYTHONPATH": f"{self.checkout}{os.pathsep}{self.dlimp}"}
        return Command([self.python, *words], self.checkout, _TENSORFLOW_ON_THE_CPU | path)

    def objection(self) -> str | None:
        """Why it cannot be run fairly and safely, if there is a reason."""
        for file in (
            self.python,
            self.checkout / "modify_rlds_dataset.py",
            self.dlimp / "dlimp" / "__init__.py",
        ):
            if not file.is_file():
                return f"{file} does not exist."
        if (self.checkout / "rlds_dataset_mod" / "cli").exists():
            return f"{self.checkout} is this project, not the original."
        if networks := [name for name, state in psutil.net_if_stats().items() if state.isup and name != "lo"]:
            return (
                f"The original's TFDS contacts Google's buckets, and {networks[0]} is up. "
                "Run the benchmark under `unshare --net` (see docs/benchmarks.md)."
            )
        # Its package has no __init__.py, so an installed one of the same name wins over any PYTHONPATH.
        probe = self.command(
            "-c", "import importlib.util as u; print(u.find_spec('rlds_dataset_mod.mod_functions').origin)"
        )
        found = subprocess.run(
            probe.words,
            cwd=probe.folder,
            env={**os.environ, **probe.environment},
            capture_output=True,
            text=True,
        )
        if not Path(found.stdout.strip()).is_relative_to(self.checkout):
            return (
                f"{self.python} does not import rlds_dataset_mod from {self.checkout}, but gives: "
                f"{(found.stdout or found.stderr).strip()}\nUse an environment without this project."
            )
        return None


def _flags(workload: Workload, data_dir: Path, target_dir: Path, workers: int) -> list[str]:
    flags = {
        "dataset": DATASET,
        "data_dir": data_dir,
        "target_dir": target_dir,
        "mods": ",".join(workload.mods),
        "n_workers": workers,
        # The original insists on a multiple of the workers.
        "max_episodes_in_memory": -(-workload.episodes_in_memory // workers) * workers,
    }
    return [f"--{name}={value}" for name, value in flags.items()]
