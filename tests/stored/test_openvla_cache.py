"""The drop-in's file of standardized episodes, format 1, still gives its samples and statistics."""

import os
import shutil
from pathlib import Path

import numpy as np
import tensorflow_datasets as tfds

from rlds_dataset_mod.vla.settings import DatasetSettings
from rlds_dataset_mod.vla.standardizing import Standardizer
from rlds_dataset_mod.vla.trajectories import Trajectories

STORED = Path(__file__).parent / "format_3_openvla" / "robot.openvla1"
SOURCE = Path(__file__).parent / "format_3_step_index" / "rlds"


def standardize(trajectory):
    observation = trajectory["observation"] | {"state": trajectory["action"][:, :1] + 1}
    return trajectory | {"action": trajectory["action"] * 2, "observation": observation}


def trajectories_in(tmp_path):
    """With the times that the source's files had when the stored file was made."""
    folder = shutil.copytree(SOURCE, tmp_path / "robot" / "1.0.0", dirs_exist_ok=True)
    for file in folder.iterdir():
        os.utime(file, (1e9, 1e9))
    settings = DatasetSettings(
        name="robot",
        data_dir=tmp_path,
        standardize_fn=standardize,
        image_obs_keys={"primary": "image", "wrist": None},
        state_obs_keys=["state"],
        language_key="language_instruction",
    )
    return Trajectories(settings, tmp_path / "cache")


def test_a_stored_file_is_read_and_not_made_again(tmp_path, monkeypatch):
    # Its name follows the traced graph, which may differ between releases of TensorFlow.
    trajectories_in(tmp_path)
    (file,) = (tmp_path / "cache").glob(f"*{STORED.suffix}")
    file.unlink()
    shutil.copy(STORED, file)
    monkeypatch.delattr(Standardizer, "__call__")
    found = trajectories_in(tmp_path)
    episodes = tfds.as_numpy(tfds.builder_from_directory(SOURCE).as_dataset(split="train"))
    expected = [list(episode["steps"]) for episode in episodes]
    assert found.lengths.tolist() == list(map(len, expected)) and found.is_labelled.all()
    for number, steps in enumerate(expected):
        trajectory = found[number]
        for place, step in enumerate(steps):
            np.testing.assert_array_equal(trajectory.action[place], step["action"] * 2)
            np.testing.assert_array_equal(trajectory.proprio[place], step["action"][:1] + 1)
            text = trajectory.instructions[trajectory.instruction_numbers[place]]
            assert text == step["language_instruction"]
            frame = found.frames(number, trajectory.frames[place])[0].value()
            np.testing.assert_allclose(frame, step["observation"]["image"] * 1.0, atol=3)
    actions = [step["action"] * 2 for steps in expected for step in steps]
    np.testing.assert_allclose(found.statistics["action"]["mean"], np.mean(actions, 0), 1e-5)
