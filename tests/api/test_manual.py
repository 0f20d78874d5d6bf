"""Runs the examples of docs/recordings.md, and reads what they write with stock TFDS."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import tensorflow_datasets as tfds

from tests.formats.hdf5.files import write_aloha
from tests.support import REPOSITORY, photo, read_episodes


def test_the_examples_run(tmp_path):
    (tmp_path / "recordings").mkdir()
    for number in range(10):
        arrays = {"rgb": [photo(16, 16)] * 2, "joints": np.zeros((2, 7)), "actions": np.full((2, 7), number)}
        np.savez(tmp_path / f"recordings/{number}.npz", **arrays)
    write_aloha(tmp_path / "aloha_demos/episode_0.hdf5")
    environment = {**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    page = (REPOSITORY / "docs/recordings.md").read_text()
    for language, code in re.findall(r"```(sh|python)\n(.*?)```", page, re.DOTALL):
        command = ["bash", "-ec", code] if language == "sh" else [sys.executable, "-c", code]
        result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert result.returncode == 0, f"{code}\n{result.stderr}"

    datasets = tmp_path / "datasets"
    splits = tfds.load("my_robot", data_dir=datasets, download=False)
    firsts = {split: [next(iter(episode["steps"])) for episode in splits[split]] for split in splits}
    assert len(firsts["val"]) == 1
    assert sorted(int(step["action"][0]) for step in firsts["train"] + firsts["val"]) == list(range(10))
    assert read_episodes(datasets / "rollouts/1.0.0", "val")[1]["steps"][4]["action"][0] == np.float32(0.4)
    (aloha,) = read_episodes(datasets / "aloha_demos/1.0.0")
    assert aloha["steps"][0]["language_instruction"] == b"fold the towel"
