"""A task that several workers share must write what one worker would."""

import os
from pathlib import Path

import numpy as np
import pytest

from rlds_dataset_mod import DataError, convert_dataset, modify_dataset, write_dataset
from rlds_dataset_mod.engine import pieces, plan, run
from rlds_dataset_mod.engine.pieces import Piece, with_last_in_pieces
from rlds_dataset_mod.engine.plan import Task, cut_evenly, make_tasks
from rlds_dataset_mod.formats.registry import open_source
from rlds_dataset_mod.formats.source import Span
from rlds_dataset_mod.formats.tfds.shards import TfdsShard
from rlds_dataset_mod.mods import EpisodeFilter
from rlds_dataset_mod.pipeline import recipe
from rlds_dataset_mod.storage import locate
from tests.support import ids


@pytest.fixture(autouse=True)
def few_tasks(monkeypatch):
    """About a task for each shard. Returns the tasks that runs cut into pieces."""
    monkeypatch.setattr(plan, "_MIN_TASKS", 3)
    cut, real = [], pieces._cut
    monkeypatch.setattr(pieces, "_cut", lambda task, count: cut.append(task) or real(task, count))
    return cut


def files(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_each_format_gets_the_same_bytes(robot, tmp_path, few_tasks, monkeypatch):
    pytest.importorskip("pyarrow")
    jobs = [
        {"to": "rlds", "mods": "filter_success,trim_steps(first=1)", "shuffle": True, "val_fraction": 0.3},
        {"to": "lerobot", "fps": 5},
        {"to": "lerobot", "mods": "trim_steps(first=1)"},
        {"to": "lerobot", "mods": "add_episode_id"},
    ]
    source = robot
    for number, job in enumerate(jobs):
        few_tasks.clear()
        for workers in (3, 1):
            # This process stands for all the workers, and takes the pieces backwards.
            monkeypatch.setattr(
                run, "with_last_in_pieces", lambda *plan, n=workers: with_last_in_pieces(*plan[:2], n)[::-1]
            )
            folder = tmp_path / f"{number}-{workers}"
            options = {"n_workers": 1, "dropped": folder / "dropped.csv", "splits": "train", **job}
            folder.mkdir()
            summary = convert_dataset(source, target_dir=folder, **options)
        assert few_tasks
        assert files(tmp_path / f"{number}-3") == files(folder)
        source = summary.path if job["to"] == "lerobot" else robot


def test_negative_counts_add_up_across_pieces(robot, tmp_path, few_tasks, monkeypatch, capsys):
    class Balance(EpisodeFilter):
        def keep(self, episode):
            episode.count("balance", 1 if episode.index % 2 else -3)
            return True

        def final_report(self, counts):
            return [f"balance {counts['balance']}"]

    monkeypatch.setattr(run, "with_last_in_pieces", lambda *plan: with_last_in_pieces(*plan[:2], 3))
    modify_dataset(robot, None, tmp_path, [Balance], n_workers=1, splits="train")
    assert few_tasks and "balance -12" in capsys.readouterr().out


@pytest.mark.parametrize("shuffle", [False, True])
def test_the_same_episodes_are_held_to_the_schema(robot, tmp_path, few_tasks, monkeypatch, shuffle):
    """Or a fault in one of them would stop a job only on some numbers of workers."""

    class Some(EpisodeFilter):
        def keep(self, episode):
            return episode.index in (0, 1, 6, 7)

    def outcome(workers, faulty):
        monkeypatch.setattr(run, "with_last_in_pieces", lambda *plan: with_last_in_pieces(*plan[:2], workers))
        monkeypatch.setattr(recipe, "schema_faults", lambda one: ["odd"] * (one.index == faulty))
        folder = tmp_path / f"{workers}-{faulty}"
        try:
            modify_dataset(robot, None, folder, [Some], n_workers=1, splits="train", shuffle=shuffle)
        except DataError as error:
            return str(error)
        return files(folder)

    alone, shared = ([outcome(workers, faulty) for faulty in (0, 1, 6, 7)] for workers in (1, 3))
    assert few_tasks and alone == shared and any(isinstance(found, str) for found in alone)
    assert shuffle or [type(found) for found in alone] == [str, dict, str, dict]


def test_a_hook_sees_each_episode_once(robot, tmp_path, few_tasks, monkeypatch):
    log = tmp_path / "log"

    class Logs(EpisodeFilter):
        def keep(self, episode):
            with log.open("a") as file:
                print(episode.index, file=file)
            return episode.index % 4 == 3

    monkeypatch.setattr(run, "with_last_in_pieces", lambda *plan: with_last_in_pieces(*plan[:2], 3))
    modify_dataset(robot, None, tmp_path / "out", [Logs], n_workers=1, splits="train")
    assert few_tasks and sorted(map(int, log.read_text().split())) == list(range(12))


def test_a_piece_whose_worker_dies_is_done_again(robot, tmp_path, few_tasks):
    (once := tmp_path / "once").touch()

    class Dies(EpisodeFilter):
        def keep(self, episode):
            if episode["id"] == 10 and once.exists():
                once.unlink()
                os.kill(os.getpid(), 9)
            return True

    summary = modify_dataset(robot, None, tmp_path, [Dies], n_workers=2, splits="train")
    assert (ids(summary.path), few_tasks[-1].span.stop, once.exists()) == (list(range(12)), 12, False)
    assert [path.name for path in Path(summary.path).parent.iterdir()] == ["1.0.0"]


@pytest.mark.parametrize(
    ("url", "tasks", "workers", "cut"),
    [
        ("/a", 8, 2, [4, 5, 6, 7]),
        ("/a", 14, 2, []),
        ("/a", 8, 1, []),
        ("/a", 1, 8, []),
        ("gs://b/a", 8, 2, []),
    ],
)
def test_only_the_last_of_few_tasks_are_cut(url, tasks, workers, cut):
    shard = TfdsShard(locate(url), "train", 1000, 0, 1, "")
    spans = cut_evenly(Span("train", 0, 1000), tasks)
    work = with_last_in_pieces([Task(n, span, (shard,)) for n, span in enumerate(spans)], spans, workers)
    assert sorted({task.number for task in work if isinstance(task, Piece)}) == cut
    assert [index for task in work for index in range(*task.span[1:])] == list(range(1000))


@pytest.mark.parametrize("to", ["rlds", "lerobot"])
def test_the_shortest_of_few_episodes_come_last(tmp_path, to):
    pytest.importorskip("pyarrow")
    lengths = [3, 9, 2, 7, 5, 8]
    episodes = ({"steps": {"action": np.zeros((steps, 2), np.float32)}} for steps in lengths)
    written = write_dataset(episodes, tmp_path, "uneven", quiet=True).path
    source = open_source(convert_dataset(written, tmp_path / "out", to, fps=5, n_workers=1).path)
    spans = cut_evenly(Span("train", 0, 6), 3)
    work = with_last_in_pieces(make_tasks(spans, source.splits), spans, 2)
    assert [lengths[task.span.start] for task in work] == [9, 8, 7, 5, 3, 2]
