"""Choosing, limiting, deduplicating, shuffling and holding out episodes."""

import collections
import itertools
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from rlds_dataset_mod import RldsModError, convert_dataset, modify_dataset
from rlds_dataset_mod.mod_functions import TfdsModFunction
from rlds_dataset_mod.mods import EpisodeFilter
from rlds_dataset_mod.mods.builtin.choosing import DropDuplicates, LimitEpisodes
from rlds_dataset_mod.mods.builtin.episode_filters import FilterEpisodes
from rlds_dataset_mod.mods.builtin.select_episodes import SelectEpisodes
from rlds_dataset_mod.pipeline.holdout import held_out_groups
from rlds_dataset_mod.pipeline.shuffle import ShuffledSplit
from tests.jobs.tasks import read_csv, sorted_by_task, write_tasks
from tests.support import F, folder_bytes, ids, read_json, read_records, shard_paths, write_records

TRAIN, VAL = list(range(30)), list(range(30, 36))


@pytest.fixture(scope="module")
def tasks(tmp_path_factory):
    """Five tasks of six episodes in `train`, and a sixth in `val`. Every third episode fails."""
    splits = {"train": sorted_by_task(TRAIN, 6), "val": sorted_by_task(VAL, 6)}
    return write_tasks(tmp_path_factory.mktemp("data"), splits)


@pytest.fixture
def copied(tasks, tmp_path):
    return shutil.copytree(tasks, tmp_path / "data" / "robot" / "1.0.0")


def both(folder):
    return ids(folder), ids(folder, "val")


def without(numbers, *dropped):
    return [number for number in numbers if number not in dropped]


def test_indexes_are_in_one_split_and_the_others_pass(tasks, modify):
    assert both(modify(tasks, [SelectEpisodes([3, 17], split="train")])) == ([3, 17], VAL)
    dropped = modify(tasks, [SelectEpisodes([3, 17], split="train", invert=True)])
    assert both(dropped) == (without(TRAIN, 3, 17), VAL)
    assert ids(modify(tasks, [SelectEpisodes([1])], splits="val"), "val") == [31]


@pytest.mark.parametrize(
    ("name", "content", "split", "expected"),
    [
        ("list.txt", "3\r\n\r\n17.0\r\n".encode("utf-16"), "train", (without(TRAIN, 3, 17), VAL)),
        ("list.json", b"[3, 17]", "train", (without(TRAIN, 3, 17), VAL)),
        ("line.txt", b"3, 17, 0\n", "train", (without(TRAIN, 0, 3, 17), VAL)),
        ("one.csv", b"episode\n3\n", "val", (TRAIN, without(VAL, 33))),
        (
            "scan.csv",
            b'split;episode;finding\ntrain;3;"a, b"\ntrain;3;c\nval;1;d\n',
            None,
            (without(TRAIN, 3), without(VAL, 31)),
        ),
        ("scan.jsonl", b'{"split": "val", "episode": 2, "value": 0.5}\n', None, (TRAIN, without(VAL, 32))),
        ("scan.csv", b"split,episode\ntrain,3\nval,1\n", "val", (TRAIN, without(VAL, 31))),
        ("clean.csv", b"split,episode\n", None, (TRAIN, VAL)),
    ],
)
def test_a_file_lists_the_episodes_to_drop(tasks, modify, tmp_path, name, content, split, expected):
    (tmp_path / name).write_bytes(content)
    assert both(modify(tasks, [SelectEpisodes(file=tmp_path / name, split=split, invert=True)])) == expected


@pytest.mark.parametrize(
    ("content", "split", "message"),
    [
        ("3\n", None, "splits train, val, and each counts from 0"),
        ("6\n", "val", "val has 6 episodes, counted from 0, so it has no episode 6"),
        ("split,episode\ntrian,1\n", None, "no split 'trian'. Did you mean train?"),
        ("3\nfour\n", "train", "line 2 has 'four'"),
        ("3,0.5\n4,0.2\n", "train", "line 1 has several columns"),
    ],
)
def test_a_wrong_list_is_refused_before_any_work(tasks, modify, tmp_path, content, split, message):
    (tmp_path / "list.csv").write_text(content)
    with pytest.raises(RldsModError, match=message):
        modify(tasks, f"select_episodes(file='{tmp_path}/list.csv', split={split!r})")
    assert os.listdir(tmp_path) == ["list.csv"]


def test_another_list_in_the_same_file_is_another_job(tasks, modify, tmp_path):
    for mod in ("select_episodes(split='val', ", "filter_episodes('id', "):
        mods, target = f"{mod}file='{tmp_path}/list.txt')", tmp_path / mod[:6]
        (tmp_path / "list.txt").write_text("1\n")
        modify(tasks, mods, target_dir=target)
        (tmp_path / "list.txt").write_text("2\n")
        with pytest.raises(RldsModError, match="input file"):
            modify(tasks, mods, target_dir=target)


def test_a_keep_list_reports_what_matched_nothing(tasks, modify, tmp_path, capsys):
    (tmp_path / "tasks.txt").write_text("task 1 \ntask 5\nopen, then close\n")
    assert both(modify(tasks, [FilterEpisodes("task", file=tmp_path / "tasks.txt")])) == (TRAIN[6:12], VAL)
    assert "1 of the list's 3 values matched no episode: 'open, then close'" in capsys.readouterr().err
    (tmp_path / "ids.csv").write_text("note,id\nblurred,007\nfell,31.0\n")
    dropped = modify(tasks, [FilterEpisodes("id", file=tmp_path / "ids.csv", invert=True)])
    assert both(dropped) == (without(TRAIN, 7), without(VAL, 31))
    assert both(modify(tasks, "filter_episodes('state', one_of=[0.1, 0.2], step='all')")) == (TRAIN, VAL)
    assert ids(modify(tasks, "filter_episodes('success', one_of=[False])")) == TRAIN[2::3]
    assert "matched no" not in capsys.readouterr().err
    with pytest.raises(RldsModError, match="cannot be 'seven'"):
        modify(tasks, "filter_episodes('id', one_of=['seven'])")


def test_a_keep_list_takes_the_names_of_class_labels(tmp_path, modify):
    extra = {"kind": (F.ClassLabel(names=["push", "lift"]), "lift")}
    source = write_tasks(tmp_path / "data", {"train": sorted_by_task(range(3), 1)}, extra=extra)
    assert ids(modify(source, "filter_episodes('kind', one_of=['lift'])")) == [0, 1, 2]


def test_a_limit_counts_what_earlier_filters_kept(tasks, modify, capsys):
    assert both(modify(tasks, ["filter_success", LimitEpisodes(5)])) == ([0, 1, 3, 4, 6], [30, 31, 33, 34])
    assert "val has only 4 episodes to keep, not 5" in capsys.readouterr().err
    assert ids(modify(tasks, [LimitEpisodes(5), "filter_success"])) == [0, 1, 3, 4]
    twice = LimitEpisodes(3, per="task"), LimitEpisodes(7)
    assert ids(modify(tasks, ["filter_success", *twice])) == [0, 1, 3, 6, 7, 9, 12]


def test_a_seeded_limit_samples_each_group(tasks, modify):
    samples = [ids(modify(tasks, [LimitEpisodes(2, "task", seed)])) for seed in (0, 0, 1)]
    assert samples[0] == samples[1] != samples[2]
    assert all([number // 6 for number in sample] == [0, 0, 1, 1, 2, 2, 3, 3, 4, 4] for sample in samples)


def test_duplicates_go_and_leaks_are_reported(tmp_path, modify, capsys):
    splits = {
        "val": [(10, "a", 2), (11, "a"), (12, "a", 11)],
        "train": [(1, "a"), (2, "a"), (3, "a", 1), (4, "b", 1)],
    }
    source = write_tasks(tmp_path / "data", splits)
    assert both(modify(source, [DropDuplicates()])) == ([1, 2, 4], [11])
    assert "1 episode had a copy in another split" in capsys.readouterr().err
    assert both(modify(source, [DropDuplicates("action")])) == ([1, 2], [11])
    assert both(modify(source, [DropDuplicates(["steps", "id"])])) == ([1, 2, 3, 4], [10, 11, 12])


def test_choosing_decodes_no_image(robot, modify, monkeypatch):
    monkeypatch.setattr("rlds_dataset_mod.episodes.cell.decode_image", None)
    mods = [DropDuplicates(), LimitEpisodes(2, per="language_instruction")]
    output = modify(robot, mods, splits="train", shuffle=True)
    assert sorted(read_records(output)) == sorted(read_records(robot)[:8])


def test_a_shuffle_permutes_the_whole_split(tasks, modify):
    first, again, other = (both(modify(tasks, None, shuffle=True, seed=seed)) for seed in (0, 0, 1))
    assert first == again != other
    assert (sorted(first[0]), sorted(first[1])) == (TRAIN, VAL)
    assert {number // 10 for number in first[0][:10]} == {0, 1, 2}  # From all three shards.
    filtered = modify(tasks, "filter_success", shuffle=True, splits="train[5:9]+train[20:]")
    assert ids(filtered) == [n for n in first[0] if (5 <= n < 9 or n >= 20) and n % 3 != 2]


def test_every_order_is_as_likely_as_any_other():
    from scipy.stats import chisquare

    rows = np.zeros(4, [("offset", "u8"), ("checksum", "u8")])
    orders = (tuple(ShuffledSplit.of("train", [], np.arange(4), rows, seed).order) for seed in range(2400))
    counts = collections.Counter(orders)
    assert chisquare([counts[order] for order in itertools.permutations(range(4))]).pvalue > 0.01


def test_val_by_holds_out_whole_groups(tasks, modify):
    options = {"splits": "train", "val_fraction": 0.4, "val_by": "task"}
    held_out = set()
    for seed, mods in enumerate(["filter_success", "filter_success,drop_features('task')"]):
        train, val = both(modify(tasks, mods, seed=seed, **options))
        assert (len(train), len(val)) == (12, 8)
        assert not {number // 6 for number in train} & {number // 6 for number in val}
        held_out.add(tuple(val))
    assert len(held_out) == 2
    with pytest.raises(RldsModError, match="needs at least 2 groups"):
        modify(tasks, [LimitEpisodes(6)], **options)
    with pytest.raises(RldsModError, match="no feature matches 'tsk'"):
        modify(tasks, None, **options | {"val_by": "tsk"})


@pytest.mark.parametrize(
    ("sizes", "fraction", "expected"), [([90, 5, 5], 0.1, 10), ([50, 40], 0.01, 40), ([5, 5], 0.99, 5)]
)
def test_uneven_groups_come_near_the_share_and_leave_both_splits(sizes, fraction, expected):
    for seed in range(10):
        assert np.array(sizes)[held_out_groups(np.array(sizes), fraction, seed)].sum() == expected


CURATED = {
    "mods": ["filter_success", DropDuplicates(), LimitEpisodes(3, per="task", seed=1)],
    "splits": "train",
    "shuffle": True,
    "val_fraction": 0.2,
    "val_by": "task",
}


def test_workers_and_arrays_give_the_same_bytes(copied, tmp_path):
    alone = modify_dataset(copied, target_dir=tmp_path / "alone", n_workers=1, **CURATED)
    assert alone.splits == {"train": 12, "val": 3}
    workers = modify_dataset(copied, target_dir=tmp_path / "workers", n_workers=2, **CURATED)
    assert folder_bytes(workers.path) == folder_bytes(alone.path)
    for index in range(2):
        for shard in shard_paths(copied):  # As on a node with its own copy of the source.
            os.utime(shard, (index, index))
        array = modify_dataset(
            copied, target_dir=tmp_path / "array", n_workers=1, num_jobs=2, job_index=index, **CURATED
        )
    assert folder_bytes(array.path, "*tfrecord*") == folder_bytes(alone.path, "*tfrecord*")
    assert modify_dataset(copied, target_dir=tmp_path / "alone", **CURATED).status == "already_done"
    job = read_json(f"{alone.path}/provenance.json")["job"]
    assert (job["shuffle"], job["val_by"]) == (True, "task")


@pytest.mark.parametrize("request_", [{"mods": [DropDuplicates()]}, {"shuffle": True}])
def test_work_done_under_another_decision_is_not_published(copied, tmp_path, request_):
    def run(target, **options):
        return modify_dataset(copied, target_dir=tmp_path / target, n_workers=1, **request_, **options)

    assert run("resumed", num_jobs=2, job_index=0).status == "waiting"
    records = read_records(copied)
    write_records(shard_paths(copied)[0], records[20:])  # Now the untouched last shard holds copies.
    with pytest.raises(RldsModError, match="--job_index 0 is damaged or out of date"):
        run("resumed", num_jobs=2, job_index=1)
    assert folder_bytes(run("resumed").path) == folder_bytes(run("fresh").path)


def test_a_damaged_episode_takes_no_place_under_a_limit(copied, modify):
    shard = shard_paths(copied)[0]
    data = bytearray(shard.read_bytes())
    data[40] ^= 1
    shard.write_bytes(data)
    with pytest.raises(RldsModError, match="episode 0"):
        modify(copied, [LimitEpisodes(3)])
    output = modify(copied, [LimitEpisodes(3)], on_error="skip", shuffle=True)
    assert sorted(ids(output)) == [1, 2, 3]
    assert [episode["episode"] for episode in read_json(output / "provenance.json")["skipped"]] == [0]


def test_the_dropped_table_names_each_episode_and_its_mod(tasks, modify, tmp_path):
    mods, file = ["filter_success", LimitEpisodes(3)], tmp_path / "dropped.csv"
    options = {
        "splits": "train[:6],val[:3]",
        "dropped": file,
        "shuffle": True,
        "target_dir": tmp_path / "out",
    }
    expected = [
        ["split", "episode", "mod", "mod_number"],
        ["train", "2", "filter_success", "1"],
        ["train", "4", "limit_episodes", "2"],
        ["train", "5", "filter_success", "1"],
        ["val", "2", "filter_success", "1"],
    ]
    for status, extra in (("dry_run", {"dry_run": True}), ("converted", {}), ("already_done", {})):
        file.unlink(missing_ok=True)
        assert modify_dataset(tasks, mods=mods, n_workers=1, **options, **extra).status == status
        assert [row[:4] for row in read_csv(file)] == expected
    assert ids(modify(tasks, [SelectEpisodes(file=file)])) == [2, 4, 5]
    with pytest.raises(RldsModError, match="inside the dataset"):
        modify(tasks, mods, dropped=tasks / "dropped.csv")


def test_a_shuffle_gives_lerobot_the_same_order(tasks, tmp_path, modify):
    parquet = pytest.importorskip("pyarrow.parquet")
    options = {"splits": "train[:8]", "shuffle": True}
    output = convert_dataset(tasks, tmp_path / "lerobot", to="lerobot", fps=10, n_workers=1, **options).path
    files = sorted(Path(output).glob("data/*/*.parquet"))
    actions = [action for file in files for action in parquet.read_table(file)["action"].to_pylist()]
    assert [action[0] for action in actions[::2]] == ids(modify(tasks, None, **options))


class Twice(TfdsModFunction):
    @classmethod
    def mod_features(cls, features):
        return features

    @classmethod
    def mod_dataset(cls, ds):
        return ds.flat_map(lambda episode: tf.data.Dataset.from_tensors(episode).repeat(2))


class Odd(Twice):
    @classmethod
    def mod_dataset(cls, ds):
        return ds.filter(lambda episode: episode["id"] % 2 == 1)


def test_a_limit_follows_a_tensorflow_filter_but_not_a_mod_that_multiplies_episodes(tasks, modify):
    assert ids(modify(tasks, [Odd, LimitEpisodes(2)], splits="train[:6]")) == [1, 3]
    with pytest.raises(RldsModError, match=r"several episodes of this one|gets the whole split"):
        modify(tasks, [Twice, LimitEpisodes(2)], splits="train[:2]")


class EveryOther(EpisodeFilter):
    SEQUENTIAL = True

    def keep(self, episode):
        self.seen = getattr(self, "seen", 0) + 1
        return self.seen % 2 == 0


def test_a_sequential_mod_reads_one_slice_and_is_not_shuffled(tasks, modify):
    assert ids(modify(tasks, [EveryOther], splits="train[13:19]")) == [14, 16, 18]
    for options in ({"shuffle": True}, {"splits": "train[:2]+train[4:6]"}):
        with pytest.raises(RldsModError, match="must see each split in order"):
            modify(tasks, [EveryOther], **options)


class FirstTwo(Twice):
    @classmethod
    def mod_dataset(cls, ds):
        return ds.take(2)


def test_no_dropped_table_is_promised_for_a_mod_that_gets_the_whole_split(tasks, modify, tmp_path):
    with pytest.raises(RldsModError, match="cannot tell which episodes FirstTwo drops"):
        modify(tasks, [FirstTwo], dropped=tmp_path / "dropped.csv")
