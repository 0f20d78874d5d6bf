import json

import numpy as np
import pytest

from rlds_dataset_mod.cli.main import main
from tests.support import F, folder_bytes, read_episodes, read_json, shard_paths, write_dataset


@pytest.fixture
def stats(capsys):
    def run(folder, *flags):
        capsys.readouterr()
        status = main(["stats", str(folder), "--n_workers=1", "--quiet", *flags])
        printed = capsys.readouterr()
        assert bool(status) == ("Error: " in printed.err)
        return printed.out and json.loads(printed.out), printed.err

    return run


def assert_equals_numpy(found, rows):
    rows = np.array(rows, np.float64)
    low, high = np.quantile(rows, 0.01, axis=0), np.quantile(rows, 0.99, axis=0)
    expected = {"mean": rows.mean(0), "std": rows.std(0), "min": rows.min(0), "max": rows.max(0)}
    expected |= {"p01": low, "q01": low, "p99": high, "q99": high}
    assert found.keys() == expected.keys()
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values, rtol=1e-10, atol=1e-14, err_msg=name)


def steps_of(folder, *splits):
    return [step for split in splits for episode in read_episodes(folder, split) for step in episode["steps"]]


@pytest.fixture(scope="module")
def dict_actions(tmp_path_factory):
    random = np.random.default_rng(0)
    step = {
        "action": {"world": F.Tensor(shape=(2, 2), dtype=np.float32), "open": np.bool_, "mode": np.int64},
        "observation": {"joints": F.Tensor(shape=(2,), dtype=np.float64, encoding="zlib"), "note": F.Text()},
    }

    def make_step():
        world = random.normal(size=(2, 2)).astype(np.float32)
        return {
            "action": {"world": world, "open": random.random() < 0.3, "mode": random.integers(2**40)},
            "observation": {"joints": 1e3 + random.normal(size=2), "note": "x"},
        }

    episodes = [{"steps": [make_step() for _ in range(length)]} for length in (5, 0, 1, 40, 17, 9)]
    return write_dataset(tmp_path_factory.mktemp("dict"), {"steps": F.Dataset(step)}, {"train": episodes})


def test_all_splits_by_default_with_any_number_of_workers(stats, robot, tmp_path):
    found, _ = stats(robot)
    steps = steps_of(robot, "train", "val")
    assert found.keys() == {"action", "proprio", "num_transitions", "num_trajectories"}
    assert (found["num_transitions"], found["num_trajectories"]) == (45, 15)
    assert_equals_numpy(found["action"], [step["action"] for step in steps])
    assert_equals_numpy(found["proprio"], [step["observation"]["state"] for step in steps])
    stats(robot, "--n_workers=2", f"--out={tmp_path}/new/stats.json")
    assert read_json(tmp_path / "new/stats.json") == found
    assert_equals_numpy(stats(robot, "--splits=val")[0]["action"], [step["action"] for step in steps[36:]])


def test_mods_plugins_and_slices_in_workers(stats, robot, tmp_path):
    (tmp_path / "double.py").write_text(
        "from rlds_dataset_mod.mod_functions import TFDS_MOD_FUNCTIONS\n"
        "from rlds_dataset_mod.mods import EpisodeMod\n"
        "class Double(EpisodeMod):\n"
        "    def edit(self, episode):\n"
        "        episode['action'] = 2 * episode['action']\n"
        "TFDS_MOD_FUNCTIONS['double'] = Double\n"
    )
    mods = 'filter_success, trim_steps(first=1), double, concat_features([0, "state"], "state")'
    flags = [f"--plugin={tmp_path}/double.py", "--splits=train[50%:]", "--n_workers=2"]
    found, _ = stats(robot, f"--mods={mods}", *flags)
    kept = [episode for episode in read_episodes(robot, "train[50%:]") if episode["success"]]
    steps = [step for episode in kept for step in episode["steps"][1:]]
    assert (found["num_transitions"], found["num_trajectories"]) == (8, 4)
    assert_equals_numpy(found["action"], [2 * step["action"] for step in steps])
    assert_equals_numpy(found["proprio"], [[0, *step["observation"]["state"]] for step in steps])
    assert "no steps to describe" in stats(robot, "--mods=filter_length(min_steps=9)")[1]


def test_a_run_says_what_it_describes_beside_the_json(robot, capsys):
    for flags, values in (([], "the stored values"), (["--mods=drop_idle_steps"], "after drop_idle_steps")):
        assert main(["stats", str(robot), "--n_workers=1", "--proprio=state,action", *flags]) == 0
        printed = capsys.readouterr()
        assert json.loads(printed.out)["num_trajectories"] == 15
        assert f"{values}, in train, val" in printed.err
        assert "proprio: steps/observation/state (2 numbers), then steps/action (3 numbers)" in printed.err


def test_parts_are_joined_in_the_order_given(stats, dict_actions):
    found, _ = stats(dict_actions, "--action=world,open,mode", "--proprio=joints")
    steps = steps_of(dict_actions, "train")
    actions = [step["action"] for step in steps]
    assert_equals_numpy(found["action"], [[*a["world"].flat, a["open"], a["mode"]] for a in actions])
    assert_equals_numpy(found["proprio"], [step["observation"]["joints"] for step in steps])
    assert (found["num_transitions"], found["num_trajectories"]) == (72, 6)


def test_without_a_state_proprio_is_zeros_as_in_openvla(stats, dict_actions):
    found, warning = stats(dict_actions, "--action=action/*")
    assert_equals_numpy(found["proprio"], np.zeros((1, 6)))
    assert "--proprio from: observation/joints." in warning
    assert stats(dict_actions, "--action=action/*", "--proprio=") == (found, "")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ([], "--action=FIRST,SECOND or join them"),
        (["--action=wrld"], "Did you mean world?"),
        (["--action=world", "--proprio=note"], "steps/observation/note is Tensor((), string)"),
        (["--action=world", "--splits=test"], "has no split 'test'"),
    ],
)
def test_wrong_choices_are_explained(stats, dict_actions, flags, cause):
    found, error = stats(dict_actions, *flags)
    assert not found and cause in error


def test_a_nan_is_named_and_not_written(stats, tmp_path):
    episodes = [{"steps": [{"action": 1.0}, {"action": value}]} for value in (2.0, np.nan)]
    folder = write_dataset(tmp_path, {"steps": F.Dataset({"action": np.float32})}, {"train": episodes})
    _, error = stats(folder, f"--out={tmp_path}/stats.json")
    assert "episode 1: step 1, key steps/action: it holds nan" in error
    assert not (tmp_path / "stats.json").exists()
    assert "damage" not in stats(folder, "--on_error=skip")[1].lower().replace(str(tmp_path), "")
    found, _ = stats(folder, f"--mods={error.partition('add this to --mods: ')[2]}")
    assert (found["num_trajectories"], found["action"]["mean"]) == (1, [1.5])


def test_missing_and_damaged_shards(stats, robot_copy):
    shards = shard_paths(robot_copy)
    shards[0].unlink()
    assert shards[0].name in stats(robot_copy)[1]
    assert stats(robot_copy, "--allow_missing_shards")[0]["num_trajectories"] == 11
    shards[1].write_bytes(shards[1].read_bytes()[:-1])
    assert f"{shards[1]}, episode 7: record 3" in stats(robot_copy, "--allow_missing_shards")[1]
    found, warning = stats(robot_copy, "--allow_missing_shards", "--on_error=skip")
    assert found["num_trajectories"] == 10 and "left out 1 damaged episode: train 7" in warning


def test_the_file_never_lands_in_the_source(stats, robot_copy, tmp_path):
    before = folder_bytes(robot_copy)
    (tmp_path / "link").symlink_to(robot_copy)
    (tmp_path / "folder.json").mkdir()
    (tmp_path / "file").touch()
    for out, cause in {
        "link/features.json": "inside the dataset",
        "link/new/stats.json": "inside the dataset",
        "folder.json": "it is a folder",
        "file/stats.json": "is not a folder",
        "stats.txt": "must end in .json",
    }.items():
        assert cause in stats(robot_copy, f"--out={tmp_path / out}")[1]
    assert folder_bytes(robot_copy) == before
