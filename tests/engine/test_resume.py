"""Runs that are stopped, killed, starved of disk or shared out, and then finished."""

import json
import os
import resource
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from rlds_dataset_mod import DataError, RldsModError, modify_dataset
from tests.storage.buckets import wait_until
from tests.support import (
    command_line,
    folder_bytes,
    ids,
    read_records,
    run_command,
    shard_paths,
    write_records,
)

# Logs each episode, and misbehaves at episode 6 while a file in CONTROL tells it to.
PLUGIN = """
import os, pathlib, time
from rlds_dataset_mod.mod_functions import TFDS_MOD_FUNCTIONS
from rlds_dataset_mod.mods import EpisodeFilter

class Watch(EpisodeFilter):
    def keep(self, episode):
        control = pathlib.Path(os.environ["CONTROL"])
        with open(control / "log", "a") as log:
            print(episode["id"], os.getpid(), file=log)
        if episode["id"] == 6:
            while (control / "hang").exists():
                (control / "hanging").touch()
                time.sleep(0.02)
            if (control / "die_once").exists():
                (control / "die_once").unlink()
                os.kill(os.getpid(), 9)
            if (control / "die").exists():
                os.kill(os.getpid(), 9)
            assert not (control / "raise").exists(), "told to"
        return episode["success"]

TFDS_MOD_FUNCTIONS["watch"] = Watch
"""


class Conversion:
    def __init__(self, source, folder):
        self.control, self.plugin = folder, folder / "watch.py"
        self.plugin.write_text(PLUGIN)
        self.output = folder / "out" / "robot" / "1.0.0"
        mods = "watch,resize_and_jpeg_encode(size=32)"
        self.flags = {"dataset": source, "target_dir": folder / "out", "mods": mods, "plugin": self.plugin}

    def run(self, **options):
        return modify_dataset(**{**self.flags, "n_workers": 1, **options})

    def command(self, **flags):
        return run_command("modify", **{**self.flags, "n_workers": 2, **flags})

    def start(self, **flags):
        line = command_line("modify", **{**self.flags, "n_workers": 2, **flags})
        return subprocess.Popen(
            line, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, start_new_session=True
        )

    def start_hanging(self):
        (self.control / "hang").touch()
        process = self.start()
        wait_until(lambda: (self.control / "hanging").exists() and len(self.log()) == 15)
        return process

    def fail_at_episode_6(self):
        (self.control / "raise").touch()
        with pytest.raises(RldsModError, match="told to"):
            self.run()
        (self.control / "raise").unlink()
        self.forget()

    def log(self, column=0):
        file = self.control / "log"
        return [int(line.split()[column]) for line in file.read_text().splitlines()] if file.exists() else []

    def forget(self):
        (self.control / "log").unlink(missing_ok=True)

    def assert_whole(self):
        assert [path.name for path in self.output.parent.iterdir()] == ["1.0.0"]
        fresh = self.run(target_dir=self.control / "uninterrupted")
        assert folder_bytes(self.output, "robot-*") == folder_bytes(fresh.path, "robot-*") != {}


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.fixture
def job(robot_copy, tmp_path, monkeypatch):
    monkeypatch.setenv("CONTROL", str(tmp_path))
    return Conversion(robot_copy, tmp_path)


@pytest.mark.parametrize(
    ("stop", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)]
)
def test_a_stopped_run_resumes(job, stop, status):
    process = job.start_hanging()
    workers = set(job.log(column=1))
    (os.killpg if stop == signal.SIGINT else os.kill)(process.pid, stop)
    assert "Traceback" not in process.communicate(timeout=60)[1]
    assert process.returncode == status
    assert len(workers) == 2
    wait_until(lambda: not any(map(is_alive, workers)))
    assert not job.output.exists()
    (job.control / "hang").unlink()
    job.forget()
    job.run()
    assert job.log() in ([6], [6, 14])
    job.assert_whole()


# For each line, forks a run that dies without warning at the n-th change that it makes to the file system.
CRASHING_RUNS = """
import json, os, sys
from rlds_dataset_mod.cli.main import main
import rlds_dataset_mod.jobs.rewrite

changes = []
def crash(event, arguments):
    if event in ("os.rename", "os.link", "os.remove", "os.rmdir"):
        changes.append(event)
        if len(changes) == moment:
            os.kill(os.getpid(), 9)

for moment, words in map(json.loads, sys.stdin):
    if not os.fork():
        sys.addaudithook(crash)
        os._exit(main([*words, "--quiet"]))
    print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
"""


@pytest.fixture
def run_and_crash():
    command = [sys.executable, "-c", CRASHING_RUNS]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as runs:

        def run(moment, words):
            print(json.dumps([moment, words]), file=runs.stdin, flush=True)
            return int(runs.stdout.readline())

        yield run


def test_a_kill_at_every_step_of_an_overwrite_loses_nothing(robot, tmp_path, run_and_crash):
    options = {"dataset": robot, "n_workers": 1, "max_episodes": 2, "overwrite": True}
    old, new = (
        folder_bytes(modify_dataset(target_dir=tmp_path / m, mods=m, **options).path)
        for m in ("filter_success", "flip_images")
    )
    for moment in range(1, 100):
        target_dir = tmp_path / str(moment)
        output = Path(modify_dataset(target_dir=target_dir, mods="filter_success", **options).path)
        words = command_line("modify", target_dir=target_dir, mods="flip_images", **options)[3:]
        status = run_and_crash(moment, words)
        # Between the two renames, the old dataset waits beside the target.
        (survivor,) = [output] if output.exists() else output.parent.glob(".1.0.0.*.old")
        assert folder_bytes(survivor) in (old, new)
        modify_dataset(target_dir=target_dir, mods="flip_images", **options)
        assert folder_bytes(output) == new
        assert [path.name for path in output.parent.iterdir()] == ["1.0.0"]
        if status != -signal.SIGKILL:
            break
    assert (status, moment > 15) == (0, True)


def test_a_killed_workers_task_is_retried(job):
    (job.control / "die_once").touch()
    assert job.command().returncode == 0
    assert sorted(job.log()) == sorted([*range(15), 6])
    job.assert_whole()


def test_a_task_that_keeps_killing_its_worker_ends_the_run(job):
    (job.control / "die").touch()
    result = job.command()
    assert (result.returncode, job.log().count(6)) == (1, 3)
    assert all(text in result.stderr for text in ("train[6:7]", "exit code -9", "memory"))


def test_a_mods_error_in_a_worker_shows_the_users_traceback(job):
    (job.control / "raise").touch()
    result = job.command()
    assert result.returncode == 1
    assert all(text in result.stderr for text in ("episode 6", "mod watch", 'watch.py", line', "told to"))
    assert "pipeline" not in result.stderr.replace(str(job.control), "")


def test_a_full_disk_is_named_and_the_run_resumes(job):
    line = command_line("modify", **job.flags, n_workers=2, on_error="skip")
    # Room for each task's part, but not for the shard that joins them.
    limit = (20_000, 20_000)
    result = subprocess.run(
        line,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, limit),
    )
    assert result.returncode == 1 and not job.output.exists()
    assert "Cannot write" in result.stderr and "robot-train" in result.stderr
    job.forget()
    job.run()
    assert job.log() == []
    job.assert_whole()


def test_a_second_run_is_kept_out(job):
    first = job.start_hanging()
    for options in ({}, {"mods": "filter_success", "overwrite": True}, {"num_jobs": 2, "job_index": 1}):
        with pytest.raises(RldsModError, match="Another run is writing"):
            job.run(**options)
    (job.control / "hang").unlink()
    first.communicate(timeout=60)
    assert first.returncode == 0
    job.assert_whole()


def test_changed_code_or_parameters_are_never_mixed_in(job):
    job.fail_at_episode_6()
    with pytest.raises(RldsModError, match=r"(?s)unfinished work.*size: was 32, now 16"):
        job.run(mods="watch,resize_and_jpeg_encode(size=16)")
    job.plugin.write_text(PLUGIN.replace('return episode["success"]', "return True"))
    with pytest.raises(RldsModError, match=r"(?s)unfinished work.*watch code"):
        job.run()
    assert job.run(overwrite=True).episodes_out == 15
    job.assert_whole()


@pytest.mark.parametrize("attempts", [1, 2])
def test_a_failure_in_the_first_task_does_not_block_a_changed_command(job, attempts):
    # The worker of the first task fails only once another has finished a task.
    job.plugin.write_text(
        PLUGIN.replace("== 6", "== 0").replace(
            '(control / "hang").exists()', 'not list(control.glob("out/robot/.*/receipts/*.json"))'
        )
    )
    (job.control / "raise").touch()
    for _ in range(attempts):
        with pytest.raises(RldsModError, match="told to"):
            job.run(n_workers=2)
    assert list(job.control.glob("out/robot/.*/receipts/*.json"))
    assert job.run(mods="add_episode_id").episodes_out == 15
    assert ids(job.output) == list(range(12))


def test_only_tasks_whose_source_or_output_changed_are_redone(job):
    job.fail_at_episode_6()
    source = job.flags["dataset"]
    records = read_records(source)
    write_records(shard_paths(source)[0], [records[1], records[0], *records[2:4]])
    staging = job.output.parent / ".1.0.0.incomplete"
    (part,) = (staging / "parts").glob("3-*")
    part.write_bytes(part.read_bytes()[::-1])
    (staging / "receipts" / "4.json").write_text("{")
    job.run()
    assert job.log() == [1, 0, 3, 4, *range(6, 15)]
    job.assert_whole()


def test_a_part_that_a_power_cut_blanked_is_redone(job):
    job.fail_at_episode_6()
    (part,) = (job.output.parent / ".1.0.0.incomplete" / "parts").glob("3-*")
    before = part.stat()
    part.write_bytes(bytes(before.st_size))
    os.utime(part, ns=(before.st_atime_ns, before.st_mtime_ns))
    job.run()
    assert job.log() == [3, *range(6, 15)]
    job.assert_whole()


def test_a_task_whose_receipt_a_power_cut_blanked_is_redone(job):
    job.fail_at_episode_6()
    receipts = job.output.parent / ".1.0.0.incomplete" / "receipts"
    (receipts / "1.json").write_bytes(b"")
    (receipts / "3.json").write_bytes(bytes((receipts / "3.json").stat().st_size))
    job.run()
    assert job.log() == [1, 3, *range(6, 15)]
    job.assert_whole()


@pytest.mark.parametrize("episodes", [1, 12], ids=["linked", "joined"])
def test_every_published_file_is_synced_before_it_appears(job, episodes, monkeypatch):
    synced, fsync = set(), os.fsync

    def note(descriptor):
        fsync(descriptor)
        if not job.output.exists():
            synced.add((os.fstat(descriptor).st_ino, os.fstat(descriptor).st_size))

    monkeypatch.setattr(os, "fsync", note)
    job.run(max_episodes=episodes)
    assert {(file.stat().st_ino, file.stat().st_size) for file in job.output.iterdir()} <= synced


def test_work_before_damage_is_kept_when_the_user_then_skips_it(job):
    shard = shard_paths(job.flags["dataset"])[2]
    shard.write_bytes(shard.read_bytes()[:-5])
    with pytest.raises(DataError):
        job.run()
    job.forget()
    assert job.run(on_error="skip").episodes_skipped == 1
    assert job.log() == [12, 13, 14]
    with pytest.raises(RldsModError, match="lacks 1 damaged"):
        job.run()


def test_an_array_one_job_after_another_with_one_that_fails(job):
    (job.control / "raise").touch()
    with pytest.raises(RldsModError, match="told to"):
        job.run(num_jobs=3, job_index=0)
    assert [job.run(num_jobs=3, job_index=index).status for index in (2, 1)] == ["waiting"] * 2
    assert not job.output.exists()
    (job.control / "raise").unlink()
    assert [job.run(num_jobs=3, job_index=index).status for index in (0, 1)] == ["converted", "already_done"]
    assert sorted(job.log()) == sorted([*range(15), 6])
    job.assert_whole()


def test_an_array_all_at_once_publishes_once(job):
    processes = [job.start(num_jobs=5, job_index=index, n_workers=1) for index in range(5)]
    outputs = [process.communicate(timeout=120) for process in processes]
    assert [process.returncode for process in processes] == [0] * 5, outputs
    assert sum("Wrote 10 episodes" in stdout for stdout, _ in outputs) == 1
    assert sorted(job.log()) == list(range(15))
    job.assert_whole()
