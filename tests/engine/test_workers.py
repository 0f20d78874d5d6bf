"""What workers are given, and what they tell the run."""

import os
import subprocess
import sys
import warnings
from pathlib import Path

import pytest

from rlds_dataset_mod import RldsModError, modify_dataset
from rlds_dataset_mod.console import warnings_sent_to
from rlds_dataset_mod.engine import cores
from rlds_dataset_mod.engine.assembly import StagedAssembly
from rlds_dataset_mod.engine.devices import resolve_devices
from rlds_dataset_mod.engine.staging import Staging
from rlds_dataset_mod.engine.workers import run_tasks
from rlds_dataset_mod.storage import locate
from tests.support import command_line, ids, run_command

PLUGIN = """
import os, warnings
from rlds_dataset_mod.mod_functions import TFDS_MOD_FUNCTIONS
from rlds_dataset_mod.mods import EpisodeFilter

class Warn(EpisodeFilter):
    def keep(self, episode):
        warnings.warn(f"this worker sees {os.environ['CUDA_VISIBLE_DEVICES']!r}")
        return episode["success"]

class Starve(EpisodeFilter):
    def keep(self, episode):
        return bool(bytearray(1 << 60))

class Draw(EpisodeFilter):
    def setup(self):
        import numpy as np
        # One write, so that two workers' lines cannot mix.
        os.write(1, f"worker {np.random.random()} {os.environ['OMP_NUM_THREADS']}".encode() + bytes([10]))

    def keep(self, episode):
        return True

TFDS_MOD_FUNCTIONS.update(warn=Warn, starve=Starve, draw=Draw)
"""


@pytest.fixture
def plugin(tmp_path):
    (tmp_path / "plugin.py").write_text(PLUGIN)
    return tmp_path / "plugin.py"


@pytest.mark.parametrize(
    ("options", "seen"),
    [
        ({"n_workers": 1}, ["4,5,7"]),
        ({"n_workers": 2}, ["4,5,7"]),
        ({"devices": "0,2"}, ["4", "7"]),
        ({"devices": [5], "n_workers": 1}, ["5"]),
    ],
)
def test_each_worker_sees_one_device_and_its_warnings_arrive_once(
    robot, tmp_path, plugin, capfd, monkeypatch, options, seen
):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5,7")
    with warnings.catch_warnings():
        warnings.simplefilter("always", UserWarning)
        summary = modify_dataset(robot, None, tmp_path / "out", "warn", plugin=plugin, **options)
    expected = [f"this worker sees {device!r}" for device in seen]
    assert sorted(text for text in summary.warnings if "worker" in text) == expected
    printed = capfd.readouterr().err
    assert [printed.count(text) for text in expected] == [1] * len(seen)


@pytest.mark.parametrize(
    ("visible", "devices", "expected"),
    [
        (None, "3,5", "3,5"),
        ("4,5", "0,1", "4,5"),
        ("4, 5", "5,4", "5,4"),
        ("1,2", "1", "2"),
        ("1,2", "1,2", "1,2"),
        ("GPU-a1,MIG-b2", "1", "MIG-b2"),
        ("GPU-a1,MIG-b2", "GPU-a1", "GPU-a1"),
        ("4,5", "2", None),
        ("4,5", "0,5", None),
        ("4,-1,5", "1", None),
        ("", "0", None),
    ],
)
def test_devices_count_within_the_visible_ones(monkeypatch, visible, devices, expected):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    if expected:
        assert resolve_devices(devices.split(",")) == expected.split(",")
    else:
        with pytest.raises(RldsModError, match=f"does not fit CUDA_VISIBLE_DEVICES='{visible}'"):
            resolve_devices(devices.split(","))


@pytest.mark.parametrize("n_workers", [1, 2])
def test_lack_of_memory_is_not_skipped(robot, tmp_path, plugin, n_workers):
    with pytest.raises(RldsModError, match=r"(?i)memory") as caught:
        modify_dataset(robot, None, tmp_path, "starve", plugin=plugin, on_error="skip", n_workers=n_workers)
    assert "damage" not in str(caught.value).replace(str(tmp_path), "")


def test_modules_in_the_working_directory_do_not_reach_workers(robot, tmp_path):
    for name in ("signal", "socket", "random"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('the wrong module')")
    command = [Path(sys.executable).with_name("rlds-mod"), "modify", f"--dataset={robot}", "--target_dir=out"]
    subprocess.run([*command, "--mods=add_episode_id", "--n_workers=2"], cwd=tmp_path, check=True)
    assert ids(tmp_path / "out" / "robot" / "1.0.0") == list(range(12))


@pytest.mark.compat
def test_the_workers_of_a_command_draw_different_random_numbers(robot, tmp_path, plugin, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    result = run_command(
        "modify", dataset=robot, target_dir=tmp_path, mods="draw", plugin=plugin, n_workers=2
    )
    lines = [line.split()[1:] for line in result.stdout.splitlines() if line.startswith("worker")]
    draws, threads = map(set, zip(*lines, strict=True))
    assert (len(draws), threads) == (2, {"1"})


def test_a_worker_that_cannot_start_says_why(tmp_path, monkeypatch):
    (tmp_path / "rlds_dataset_mod.py").write_text("raise OSError('a broken installation')")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(RldsModError, match="could not start: OSError: a broken installation"):
        list(run_tasks(abs, [1, 2], 2))


PROBES = """
import os, time
from rlds_dataset_mod.console import warn
from rlds_dataset_mod.engine.events import episode_done
from rlds_dataset_mod.episodes import cell_map

def until(condition, each_time=lambda: None):
    deadline = time.monotonic() + 60
    while not condition() and time.monotonic() < deadline:
        each_time()
        time.sleep(0.01)
    return condition()

def count_until_heard(file):
    return until(lambda: os.path.exists(file), episode_done)

def first_ends_last(file):
    file.touch()
    warn(file.name)
    return until(lambda: file.name != "waits" or file.with_name("last").exists()) and file.name

def wait_for_threads(count):
    return until(lambda: cell_map.available_threads() >= count)
"""


@pytest.fixture
def probes(tmp_path, monkeypatch):
    (tmp_path / "worker_probes.py").write_text(PROBES)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "worker_probes", raising=False)
    return __import__("worker_probes")


@pytest.mark.parametrize("n_workers", [1, 2])
def test_progress_arrives_before_a_task_ends(probes, tmp_path, n_workers):
    heard = tmp_path / "heard"
    assert list(run_tasks(probes.count_until_heard, [heard], n_workers, lambda *_: heard.touch())) == [
        (0, True)
    ]


def test_an_assembly_maps_in_order_and_passes_warnings_on(probes, tmp_path):
    assembly, warned = StagedAssembly(Staging(locate(tmp_path)), locate(tmp_path), workers=2), []
    files = [tmp_path / name for name in ("waits", "early", "last")]
    with warnings_sent_to(warned.append):
        assert list(assembly.map(probes.first_ends_last, files)) == ["waits", "early", "last"]
    assert sorted(warned) == ["early", "last", "waits"]


def test_the_last_task_gets_the_cores_of_idle_workers(probes):
    assert dict(run_tasks(probes.wait_for_threads, [2, 1], 2)) == {0: True, 1: True}


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"cpu.max": "250000 100000\n"}, 3),
        ({"cpu.max": "max 100000\n"}, 64),
        ({"cpu/cpu.cfs_quota_us": "400000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 4),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 64),
    ],
)
def test_a_containers_quota_bounds_the_cores(tmp_path, monkeypatch, files, expected):
    (tmp_path / "cpu").mkdir()
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    monkeypatch.setattr(cores, "_CGROUP", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(64), raising=False)
    assert cores.usable_cores() == expected


def test_more_workers_than_open_files_allow_are_held_back(robot, tmp_path):
    command = command_line("modify", robot, target_dir=tmp_path, mods="flip_images", n_workers=32)
    limited = ["sh", "-c", 'ulimit -n 64 && exec "$@"', "sh", *command]
    result = subprocess.run(limited, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0 and "allows only 6 workers" in result.stderr, result.stderr
    assert ids(tmp_path / "robot" / "1.0.0") == ids(robot)
