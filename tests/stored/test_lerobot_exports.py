"""Exports to LeRobot that a release began or finished.

format_2_lerobot was written by 0.2.0, and format_3_lerobot by 0.3.0 from the same source. In the source, step
t of episode e shows the number 16e + t.
"""

import shutil
from pathlib import Path

import pytest

from rlds_dataset_mod import convert_dataset, open_dataset
from rlds_dataset_mod.cli.main import main

pytest.importorskip("pyarrow")

from tests.formats.lerobot.frames import number_of
from tests.formats.lerobot.recordings import data_of, episodes_of, frames_of, sentences_of

NUMBERS = [16 * episode + step for episode in range(4) for step in range(2 + episode % 2)]
UNFINISHED = {
    "unfinished_v3": ("source/robot", "lerobot"),
    "unfinished_v2": ("source/robot", "lerobot-v2.1"),
    "unfinished_from_lerobot": ("finished/robot", "lerobot"),
}


@pytest.fixture(params=["format_2_lerobot", "format_3_lerobot"])
def stored(request, tmp_path):
    shutil.copytree(Path(__file__).parent / "format_2_lerobot/source", tmp_path / "source")
    return shutil.copytree(Path(__file__).parent / request.param, tmp_path, dirs_exist_ok=True)


@pytest.mark.parametrize("name", UNFINISHED)
def test_an_unfinished_export_resumes(stored, name, capsys):
    source, to = UNFINISHED[name]
    output = Path(convert_dataset(stored / source, stored / name, to, fps=5, n_workers=1).path)
    assert "Resuming: 2 of 4 episodes" in capsys.readouterr().out
    assert [number_of(frame) for frame in frames_of(output)] == NUMBERS
    assert data_of(output)["observation.state"] == [[number, 1] for number in NUMBERS]
    assert sentences_of(output) == [f"task {number // 16 % 3}" for number in NUMBERS]
    assert [row["stats/action/max"] for row in episodes_of(output)] == [[e, 1 + e % 2] for e in range(4)]
    assert [episode["id"] for episode in open_dataset(output)["train"]] == [0, 1, 2, 3]
    assert main(["verify", str(output), "--n_workers=1"]) == 0


def test_a_finished_export_is_recognised(stored):
    options = {"fps": 5, "mods": "drop_features('semantic')", "n_workers": 1}
    summary = convert_dataset(stored / "source/robot", stored / "finished", "lerobot", **options)
    assert summary.status == "already_done"
