"""Files that only --hdf5_episodes and --hdf5_keys make readable."""

import shlex
import shutil

import h5py
import numpy as np
import pytest

from rlds_dataset_mod import DataError, RldsModError, convert_dataset, open_dataset
from rlds_dataset_mod.cli.main import main
from tests.formats.hdf5.files import jpeg, write_demos
from tests.support import photo, read_episodes, read_examples


def counting(rows):
    return np.arange(rows, dtype="f4")[:, None] * np.ones(2, "f4")


def run_the_suggested_command(source, monkeypatch):
    monkeypatch.chdir(source.parent)
    with pytest.raises(RldsModError) as raised:
        open_dataset(source)
    (command,) = (line for line in str(raised.value).splitlines() if line.startswith("  rlds-mod "))
    assert main([*shlex.split(command)[1:], "--n_workers=1"]) == 0
    (folder,) = source.parent.glob("datasets/*/1.0.0")
    return folder


def test_maniskill(tmp_path, monkeypatch, capsys):
    with h5py.File(tmp_path / "it's a trajectory.h5", "w") as file:
        for number, steps in ((10, 2), (9, 3)):
            episode = file.create_group(f"traj_{number}")
            episode["actions"], episode["terminated"] = counting(steps), np.full(steps, number == 9)
            episode["obs"] = episode["env_states/actors/cube"] = counting(steps + 1)
    first, second = read_episodes(run_the_suggested_command(tmp_path / "it's a trajectory.h5", monkeypatch))
    found = [
        (s["action"][0], s["observation"]["state"][0], s["env_states"]["actors"]["cube"][0], s["is_terminal"])
        for s in first["steps"]
    ]
    assert found == [(0, 0, 0, False), (1, 1, 1, False), (2, 2, 2, True)]
    assert [step["is_terminal"] for step in second["steps"]] == [False, False]
    assert "one row more than there are actions" in capsys.readouterr().err


def test_robotwin(tmp_path, monkeypatch):
    frames = [jpeg(photo(16, 16, seed)) for seed in range(3)]
    with h5py.File(tmp_path / "episode0.hdf5", "w") as file:
        file["joint_action/vector"] = file["joint_action/left_arm"] = counting(3)
        file["observation/head_camera/rgb"], file["pointcloud"] = np.array(frames, "S"), np.zeros((3, 0))
    (example,) = read_examples(run_the_suggested_command(tmp_path / "episode0.hdf5", monkeypatch))
    assert example["steps/action"].float_list.value == [1, 1, 2, 2]
    assert example["steps/observation/state"].float_list.value == [0, 0, 1, 1]
    assert example["steps/observation/head_camera/rgb"].bytes_list.value == frames[:2]


@pytest.fixture
def lab(tmp_path):
    with h5py.File(tmp_path / "lab.h5", "w") as file:
        file["calibration"] = np.eye(3)
        for day in ("monday", "tuesday"):
            take = file.create_group(f"runs/{day}/take_1")
            take["arm/target"], take["arm/pose"], take["offset"] = counting(3), counting(3), counting(3)
            take["cameras/top"] = [photo(16, 16, seed) for seed in range(3)]
            take.attrs["goal"] = f"sweep on {day}"
    return tmp_path / "lab.h5"


def convert(source, keys, episodes="runs/*/take_*"):
    return convert_dataset(source, source.parent / "out", n_workers=1, hdf5_episodes=episodes, hdf5_keys=keys)


def test_groups_attributes_and_places(lab):
    keys = ["action=arm/target", "observation/images=cameras", "language_instruction=goal"]
    summary = convert(lab, [*keys, "episode_metadata/offset=offset"])
    episode = read_episodes(summary.path)[1]
    step = episode["steps"][2]
    assert (step["action"][0], step["arm"]["pose"][0]) == (2, 2)
    assert step["language_instruction"] == b"sweep on tuesday"
    assert step["observation"]["images"]["top"].shape == (16, 16, 3)
    assert np.array_equal(episode["episode_metadata"]["offset"], counting(3))
    assert summary.warnings == ["these belong to no demo and are not carried over: /calibration."]
    swapped = ["action=arm/pose", "arm/pose=arm/target", *keys[1:], "episode_metadata/offset=offset"]
    with pytest.raises(RldsModError, match="hdf5_keys: was"):
        convert(lab, swapped)


@pytest.mark.parametrize(
    ("keys", "episodes", "message"),
    [
        (["action=arm/targt"], "runs/*/*", "Did you mean arm/target"),
        (["action"], "runs/*/*", "feature=stored/path"),
        (["action=arm/target[:-1]"], "runs/*/*", "feature=stored/path"),
        (["action=arm/target", "action=offset"], "runs/*/*", "names action twice"),
        (["action=arm/target", "offset=arm/pose"], "runs/*/*", "would both become offset"),
        (["action=arm/target", "action/pose=arm/pose"], "runs/*/*", "both an array and a dict"),
        (["action=arm/target", "splits/val=mask/valid"], "runs/*/*", "the masks are: none"),
        ([], "runs/*/*", "Say where they are"),
        (["action=arm/target"], "take_*", "no group that matches"),
    ],
)
def test_flags_that_do_not_fit_are_not_called_damage(keys, episodes, message, lab):
    with pytest.raises(RldsModError, match=message) as raised:
        convert(lab, keys, episodes)
    assert not isinstance(raised.value, DataError)


def test_no_command_is_suggested_for_episodes_that_lie_end_to_end(tmp_path):
    with h5py.File(tmp_path / "d4rl.hdf5", "w") as file:
        file["actions"], file["observations"], file["terminals"] = counting(4), counting(4), [0, 1, 0, 1]
    with pytest.raises(RldsModError, match="end to end") as raised:
        open_dataset(tmp_path)
    assert "--hdf5_episodes" not in str(raised.value)


def test_the_run_says_how_valid_becomes_val(tmp_path, capsys):
    source = write_demos(tmp_path / "can.hdf5", masks={"train": [0], "valid": [1]})
    convert(source, [], None)
    shutil.rmtree(tmp_path / "out")
    assert "--hdf5_keys=splits/val=mask/valid" in capsys.readouterr().out
    assert convert(source, ["splits/val=mask/valid"], None).splits == {"train": 1, "val": 1}
