"""Merging, slices, filters, shuffling, holding out and damage together, against a model made of lists."""

import collections
import random
import shutil
import struct
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from rlds_dataset_mod import RldsModError, merge_datasets
from rlds_dataset_mod.cli.main import main
from tests.jobs.tasks import read_csv, write_tasks
from tests.support import F, ids, read_examples, read_records, shard_paths, write_dataset, write_records

Item = collections.namedtuple("Item", "id task like")
DAYS = [
    [Item(n, f"task {n % 4}", n - 5 if n % 7 == 6 else n) for n in range(start, start + 12)]
    for start in (1, 13, 25)
]


@pytest.fixture(scope="module")
def days(tmp_path_factory):
    """Each has three shards of four episodes."""
    root = tmp_path_factory.mktemp("days")
    return [write_tasks(root, {"train": day}, name=f"day{n}") for n, day in enumerate(DAYS)]


def merge(sources, target, mods=None, **options):
    return Path(merge_datasets(sources, target, "week", mods, n_workers=1, **options).path)


def damage(folder, kind):
    """Harms the second shard, and returns the positions in the split of the episodes that are lost."""
    file = Path(shard_paths(folder)[1])
    data = bytearray(file.read_bytes())
    second = 16 + struct.unpack("<Q", data[:8])[0]
    if kind == "missing":
        file.unlink()
        return [4, 5, 6, 7]
    if kind == "cut":
        file.write_bytes(data[: second + 40])
        return [5, 6, 7]
    data[second + (40 if kind == "payload" else 1)] ^= 0xFF
    file.write_bytes(data)
    return [5]


def first_of_each(items, group, count):
    seen = collections.Counter()
    return [item for item in items if not seen.update([group(item)]) and seen[group(item)] <= count]


FILTERS = {
    "filter_success": lambda items: [item for item in items if item.id % 3 != 2],
    "drop_duplicates": lambda items: first_of_each(items, lambda item: (item.like, item.task), 1),
    'drop_duplicates("action")': lambda items: first_of_each(items, lambda item: item.like, 1),
    'limit_episodes(4, per="task")': lambda items: first_of_each(items, lambda item: item.task, 4),
    "limit_episodes(15)": lambda items: items[:15],
    "select_episodes([3, 17, 30], invert=True)": lambda items: [i for i in items if i.id not in (4, 18, 31)],
}


@pytest.mark.parametrize("seed", range(24))
def test_a_combination_keeps_what_the_model_keeps(days, tmp_path, seed):
    choose = random.Random(seed)
    kind, harmed = ["missing", "cut", "payload", "length"][seed % 4], choose.randrange(3)
    sources = [*days]
    sources[harmed] = shutil.copytree(days[harmed], tmp_path / "copy" / f"day{harmed}" / "1.0.0")
    lost = [DAYS[harmed][position] for position in damage(sources[harmed], kind)]
    splits, indexes = choose.choice(
        [
            ("train", range(36)),
            ("train[3:]", range(3, 36)),
            ("train[:14]+train[18:]", [*range(14), *range(18, 36)]),
        ]
    )
    read = [item for day in DAYS for item in day if item.id - 1 in indexes and item not in lost]
    expected, mods = read, choose.sample(sorted(FILTERS), choose.randrange(4))
    for mod in mods:
        expected = FILTERS[mod](expected)
    shuffle, val_by = choose.random() < 0.6, choose.choice([None, "task"])

    output = merge(
        sources,
        tmp_path / "out",
        ", ".join(mods) or None,
        splits=splits,
        shuffle=shuffle,
        val_by=val_by,
        val_fraction=val_by and 0.3,
        on_error="skip",
        allow_missing_shards=True,
        dropped=tmp_path / "dropped.csv",
    )
    train, val = ids(output), ids(output, "val") if val_by else []
    assert sorted(train + val) == [item.id for item in expected]
    assert (train == sorted(train)) != shuffle
    assert not {n % 4 for n in train} & {n % 4 for n in val}
    dropped = [int(row[1]) + 1 for row in read_csv(tmp_path / "dropped.csv")[1:]]
    assert dropped == [item.id for item in read if item not in expected]


def test_sources_in_another_order_are_another_job(tmp_path):
    a, b = (write_tasks(tmp_path / day, {"train": [(n, "t")]}, shards=1) for n, day in enumerate("ab", 3))
    merge([a, b], tmp_path / "out")
    with pytest.raises(RldsModError, match="--overwrite"):
        merge([b, a], tmp_path / "out")


def test_a_source_key_hides_no_step_feature_from_drop_duplicates(tmp_path):
    features = {"id": np.int64, "steps": F.Dataset({"observation": {"robot": np.float32}})}
    episodes = [{"id": n, "steps": [{"observation": {"robot": float(n)}}]} for n in range(3)]
    sources = [write_dataset(tmp_path / name, features, {"train": episodes}, name=name) for name in "ab"]
    for key in ("robot", "steps/day", "observation/day"):
        merged = merge(sources, tmp_path / key, "drop_duplicates", source_key=key)
        assert ids(merged) == [0, 1, 2]
    assert ids(merge([merged, sources[0]], tmp_path / "appended", source_key=key)) == [0, 1, 2] * 2


@pytest.mark.parametrize(
    ("mods", "options"),
    [('limit_episodes(40, per="task")', {}), (None, {"val_by": "task", "val_fraction": 0.5})],
)
def test_an_episode_whose_group_cannot_be_read_is_skipped(tmp_path, mods, options):
    # So many that the last is not the first of its task, which every run holds to the schema.
    source = write_tasks(tmp_path / "data", {"train": [(n, f"t{n % 2}") for n in range(64)]}, shards=1)
    records = read_records(source)
    example = tf.train.Example.FromString(records[-1])
    example.features.feature["steps/task"].int64_list.value.extend([1, 2])
    write_records(shard_paths(source)[0], [*records[:-1], example.SerializeToString()])
    output = merge([source], tmp_path / "out", mods, on_error="skip", **options)
    assert sorted(ids(output) + (ids(output, "val") if options else [])) == list(range(63))


def test_inspect_shows_the_sources_of_a_merge_with_their_history(days, tmp_path, capsys):
    first = merge(days[:2], tmp_path / "first", "filter_success")
    (tmp_path / "mix.toml").write_text(
        f"""
        [[datasets]]
        dataset = "week"
        data_dir = "first"
        merge_into = "month"
        [[datasets]]
        dataset = "day2"
        data_dir = "{days[2].parents[1]}"
        mods = ["limit_episodes(3)"]
        merge_into = "month"
        [merges.month]
        mods = ["filter_length(min_steps=1)"]
        """
    )
    assert main(["mix", str(tmp_path / "mix.toml"), f"--target_dir={tmp_path}/out", "--n_workers=1"]) == 0
    capsys.readouterr()
    assert main(["inspect", str(tmp_path / "out" / "month")]) == 0
    lines = capsys.readouterr().out.partition("History, oldest first\n")[2].splitlines()
    assert lines[0].endswith("wrote 19 episodes of 28 in a merge of 2 datasets")
    assert lines[2].endswith("wrote 16 episodes of 24 in a merge of 2 datasets")
    assert [lines[1], *lines[3:]] == [
        f"    week ({first}): train 0 to 15",
        f"        day0 ({days[0]}): train 0 to 11",
        f"        day1 ({days[1]}): train 12 to 23",
        "        filter_success()",
        f"    day2 ({days[2]}): train 16 to 27",
        "      then limit_episodes(count=3)",
        "    filter_length(min_steps=1)",
    ]


@pytest.mark.parametrize("separator", ",;|")
def test_a_listed_text_is_not_cut_at_a_separator(tmp_path, separator):
    tasks = ["lift", f"lift{separator} then wait", "push"]
    source = write_tasks(tmp_path / "data", {"train": list(enumerate(tasks))})
    file = tmp_path / "tasks.csv"
    mods = f'filter_episodes("task", file="{file}")'
    file.write_text(f"task\n{tasks[1]}\npush\n")
    with pytest.raises(RldsModError, match=r"line 2 has several columns.* with quotes"):
        merge([source], tmp_path / "out", mods)
    file.write_text(f'task\n"{tasks[1]}"\npush\n')
    assert ids(merge([source], tmp_path / "out", mods)) == [1, 2]
    file.write_text(",task\n0,push\n")
    with pytest.raises(RldsModError, match="--overwrite"):
        merge([source], tmp_path / "out", mods)
    assert ids(merge([source], tmp_path / "out", mods, overwrite=True)) == [2]


def test_choices_that_had_no_effect_are_said(days, tmp_path, capsys):
    assert ids(merge(days, tmp_path, "select_episodes([1, 20])", splits="train[:5]", seed=3)) == [2]
    printed = capsys.readouterr()
    assert "kept 1 of the 2 listed episodes" in printed.out
    assert "--seed has no effect" in printed.err


def test_idle_steps_are_found_in_bfloat16(tmp_path):
    features = {"steps": F.Dataset({"action": F.Tensor(shape=(2,), dtype=np.float32), "t": np.int64})}
    steps = [{"action": np.float32([move, 1]), "t": t} for t, move in enumerate([0.5, 0, -0.25])]
    source = write_dataset(tmp_path / "data", features, {"train": [{"steps": steps}]})
    output = merge([source], tmp_path / "out", 'cast_features("action", "bfloat16"), drop_idle_steps')
    assert read_examples(output)[0]["steps/t"].int64_list.value == [0, 2]


@pytest.mark.parametrize(
    "mod",
    [
        'cast_features([], "float32")',
        'normalize([], "s.json", "min_max")',
        f'concat_features(["action", {2**64}], "x")',
    ],
)
def test_keys_that_cannot_be_meant_are_refused(days, tmp_path, mod):
    with pytest.raises(RldsModError, match=r"keys is empty|keys must fit 64 bits"):
        merge(days, tmp_path, mod)
