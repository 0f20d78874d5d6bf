"""Publishing on disks that lack locks, hard links or folder renames, and to targets that are links."""

import errno
import fcntl
import os
import random
import shutil
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from rlds_dataset_mod import RldsModError, modify_dataset
from rlds_dataset_mod.atomic import hidden_sibling
from rlds_dataset_mod.engine import assembly, run
from rlds_dataset_mod.engine.staging import Staging
from rlds_dataset_mod.storage import locate
from rlds_dataset_mod.storage.local import LocalLocation
from tests.support import folder_bytes, ids, shard_paths

KEPT = [0, 1, 3, 4, 6, 7, 9, 10]


@pytest.fixture
def convert(robot, tmp_path, monkeypatch):
    # Every part becomes a shard of its own, as large ones do.
    monkeypatch.setattr("rlds_dataset_mod.formats.tfds.sink.SMALL_PART_BYTES", 1)

    def convert(**options):
        defaults = {
            "dataset": robot,
            "target_dir": tmp_path / "out",
            "mods": "filter_success",
            "n_workers": 1,
        }
        return modify_dataset(**{**defaults, **options})

    return convert


@pytest.fixture
def output(tmp_path):
    return tmp_path / "out" / "robot" / "1.0.0"


def fail_with(code):
    def fail(*arguments):
        raise OSError(code, os.strerror(code))

    return fail


def interrupt_rename(monkeypatch, when):
    rename = os.rename

    def interrupted(source, target):
        if when(str(source), str(target)):
            monkeypatch.setattr(os, "rename", rename)
            raise KeyboardInterrupt
        rename(source, target)

    monkeypatch.setattr(os, "rename", interrupted)


@pytest.mark.parametrize("has_links", [True, False])
@pytest.mark.parametrize("overwrite", [True, False])
def test_two_jobs_that_finish_together_without_locks(convert, tmp_path, monkeypatch, has_links, overwrite):
    expected = folder_bytes(convert(target_dir=tmp_path / "alone").path, "robot-*")
    monkeypatch.setattr(fcntl, "flock", lambda *_: None)
    together, chance = threading.Barrier(2, timeout=60), random.Random(0)
    link, publish_if_complete = os.link, run._Run._publish_if_complete

    def slow_link(source, target):
        time.sleep(chance.random() / 100)
        (link if has_links else fail_with(errno.EPERM))(source, target)

    def at_once(*arguments):
        together.wait()
        return publish_if_complete(*arguments)

    def job(index, target_dir):
        try:
            return convert(target_dir=target_dir, num_jobs=2, job_index=index, overwrite=overwrite).status
        except (RldsModError, OSError):
            return "failed"

    monkeypatch.setattr(os, "link", slow_link)
    for attempt in range(4):
        target_dir = tmp_path / str(attempt)
        if overwrite:
            convert(target_dir=target_dir, mods="add_episode_id")
        # One task is left to each, so that both are past their start when they meet.
        with monkeypatch.context() as patch:
            patch.setattr(run._Run, "_publish_if_complete", lambda *_: run.Summary(status="waiting", path=""))
            assert [job(index, target_dir) for index in range(2)] == ["waiting"] * 2
            patch.setattr(run._Run, "_publish_if_complete", at_once)
            with ThreadPoolExecutor(2) as pool:
                statuses = set(pool.map(job, range(2), [target_dir] * 2))
        if has_links:  # One may fail only by coming between the two renames that replace a dataset.
            assert "converted" in statuses and (overwrite or "failed" not in statuses)
        if not statuses & {"converted", "already_done"}:  # Each moved some parts, and gave them back.
            assert convert(target_dir=target_dir, overwrite=overwrite).status == "converted"
        assert folder_bytes(target_dir / "robot" / "1.0.0", "robot-*") == expected


def test_a_shard_that_vanishes_while_publishing_is_noticed(convert, output, monkeypatch):
    link = os.link
    monkeypatch.setattr(os, "link", lambda source, target: "00003-of" in target or link(source, target))
    with pytest.raises(RldsModError, match=r"not published, because robot-train\.tfrecord-00003"):
        convert()
    assert not output.exists()


def test_another_jobs_receipt_is_not_taken_for_ours(convert, output, tmp_path):
    array = {"num_jobs": 2, "job_index": 0}
    convert(**array)
    convert(**array, mods="add_episode_id", target_dir=tmp_path / "other")
    ours, theirs = (tmp_path / name / "robot" / ".1.0.0.incomplete" for name in ("out", "other"))
    for file in [*theirs.glob("receipts/*"), *theirs.glob("parts/*")]:
        file.replace(ours / file.parent.name / file.name)
    convert()
    assert ids(output) == KEPT


@pytest.mark.parametrize("is_killed", [False, True])
def test_finished_parts_survive_on_a_disk_without_hard_links(convert, output, monkeypatch, capsys, is_killed):
    monkeypatch.setattr(os, "link", fail_with(errno.EPERM))
    interrupt_rename(monkeypatch, lambda source, target: target == str(output))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        if is_killed:
            patch.setattr("rlds_dataset_mod.engine.publish.abandon", lambda *_: None)
        convert()
    convert()
    assert "Resuming: 15 of 15 episodes" in capsys.readouterr().out
    assert ids(output) == KEPT
    assert os.listdir(output.parent) == ["1.0.0"]


def test_ctrl_c_between_the_renames_of_an_overwrite_puts_the_old_dataset_back(convert, output, monkeypatch):
    old = folder_bytes(convert(mods="add_episode_id").path)
    interrupt_rename(monkeypatch, lambda source, target: target == str(output))
    with pytest.raises(KeyboardInterrupt):
        convert(overwrite=True)
    assert folder_bytes(output) == old


def test_a_disk_that_cannot_rename_folders_is_refused_before_any_work(convert, monkeypatch):
    rename = os.rename
    monkeypatch.setattr(
        os, "rename", lambda a, b: (fail_with(errno.EMFILE) if os.path.isdir(a) else rename)(a, b)
    )
    monkeypatch.setattr(run, "execute", lambda *_: pytest.fail("it began the work"))
    with pytest.raises(RldsModError, match="--rename-dir-limit"):
        convert()


def test_a_mount_point_is_refused_first(convert, output, monkeypatch):
    output.mkdir(parents=True)
    monkeypatch.setattr(os.path, "ismount", lambda path: path == str(output))
    with pytest.raises(RldsModError, match="is a mount point"):
        convert()
    assert os.listdir(output.parent) == ["1.0.0"]


def test_a_version_folder_that_is_a_link_is_refused_but_a_linked_parent_is_followed(
    convert, output, tmp_path
):
    disk = tmp_path / "disk"
    disk.mkdir()
    output.parent.mkdir(parents=True)
    output.symlink_to(disk)
    with pytest.raises(RldsModError, match="is a link to"):
        convert()
    output.unlink()
    output.parent.rmdir()
    output.parent.symlink_to(disk)
    convert()
    assert ids(disk / "1.0.0") == KEPT


def test_a_dangling_target_is_one_error(convert, tmp_path):
    (tmp_path / "out").symlink_to(tmp_path / "unmounted")
    with pytest.raises(RldsModError, match=r"out is a link to .*unmounted, which does not exist"):
        convert()


def test_side_files_are_streamed(convert, robot_copy, output):
    with open(robot_copy / "notes.bin", "wb") as file:
        file.truncate(48 << 20)
    tracemalloc.start()
    try:
        convert(dataset=robot_copy)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (output / "notes.bin").stat().st_size == 48 << 20
    assert peak < 24 << 20


def test_an_unreadable_side_file_is_found_first(convert, robot_copy, tmp_path, monkeypatch):
    (robot_copy / "LICENSE").write_text("MIT")
    real_open = open

    def guarded(path, *arguments, **keywords):
        if str(path).endswith("LICENSE"):
            raise PermissionError(errno.EACCES, "Permission denied", path)
        return real_open(path, *arguments, **keywords)

    monkeypatch.setattr("builtins.open", guarded)
    with pytest.raises(PermissionError, match="LICENSE"):
        convert(dataset=robot_copy)
    assert not (tmp_path / "out").exists()


def test_jobs_that_disagree_on_skipping_fail_and_say_so(convert, robot_copy, output):
    shard = Path(shard_paths(robot_copy)[0])
    content = bytearray(shard.read_bytes())
    content[100] ^= 1
    shard.write_bytes(content)
    array = {"dataset": robot_copy, "num_jobs": 2}
    assert convert(**array, job_index=0, on_error="skip").status == "waiting"
    with pytest.raises(RldsModError, match="--job_index 0 ran with --on_error=skip"):
        convert(**array, job_index=1)
    assert convert(**array, job_index=1, on_error="skip").episodes_skipped == 1
    assert ids(output) == KEPT[1:]


@pytest.mark.parametrize("has_links", [True, False])
@pytest.mark.parametrize("before", ["features.json", "provenance.json", "dataset_info.json"])
def test_a_run_that_starts_while_another_assembles_leaves_no_partial_dataset(
    convert, output, monkeypatch, capsys, has_links, before
):
    write_bytes = LocalLocation.write_bytes

    def after_another_run_began(file, data, **options):
        if file.name == before:
            monkeypatch.setattr(LocalLocation, "write_bytes", write_bytes)
            assembly.recover(Staging(locate(output)))
        write_bytes(file, data, **options)

    if not has_links:
        monkeypatch.setattr(os, "link", fail_with(errno.EPERM))
    monkeypatch.setattr(LocalLocation, "write_bytes", after_another_run_began)
    with pytest.raises(RldsModError, match="not publish"):
        convert()
    assert not output.exists()
    convert()
    assert "Resuming: 15 of 15 episodes" in capsys.readouterr().out
    assert ids(output) == KEPT


def test_a_run_whose_rename_fails_leaves_the_dataset_that_another_published(convert, output, monkeypatch):
    rename = os.rename

    def overtaken(source, target):
        if target == str(output):
            monkeypatch.setattr(os, "rename", rename)
            convert()
        rename(source, target)

    monkeypatch.setattr(fcntl, "flock", lambda *_: None)
    monkeypatch.setattr(os, "rename", overtaken)
    with pytest.raises(RldsModError, match="another was writing there"):
        convert()
    assert ids(output) == KEPT


def test_a_half_removed_old_dataset_is_never_put_back(convert, output, monkeypatch):
    def interrupted(folder):
        if not (shards := list(Path(folder).glob("*.tfrecord-*"))):
            return rmtree(folder)
        shards[0].unlink()
        raise KeyboardInterrupt

    rmtree = shutil.rmtree
    convert(mods="add_episode_id")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(shutil, "rmtree", interrupted)
        convert(overwrite=True)
    rmtree(output)
    convert()
    assert ids(output) == KEPT
    assert os.listdir(output.parent) == ["1.0.0"]


def test_an_empty_folder_does_not_take_the_place_of_the_old_dataset(convert, output):
    old = folder_bytes(convert(mods="add_episode_id").path)
    output.rename(hidden_sibling(output, "old"))  # As a kill between the two renames leaves it.
    output.mkdir()
    with pytest.raises(RldsModError, match="already holds a different dataset"):
        convert()
    assert folder_bytes(output) == old


def test_the_last_job_fails_if_anothers_work_is_damaged(convert, output):
    convert(num_jobs=2, job_index=0)
    next(output.parent.glob(".*/parts/*")).write_bytes(b"")
    with pytest.raises(RldsModError, match="--job_index 0 is damaged"):
        convert(num_jobs=2, job_index=1)
    assert convert(num_jobs=2, job_index=0).status == "converted"
    assert ids(output) == KEPT
