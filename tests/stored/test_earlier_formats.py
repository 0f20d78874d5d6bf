"""What users stored with a release must open in every later one.

Each folder here was written by the release that introduced its format. Add folders; never rewrite one.
"""

import shutil
from pathlib import Path

import pytest

from rlds_dataset_mod import modify_dataset
from rlds_dataset_mod.cli.main import main
from tests.support import ids, read_json

MODS = "filter_success,flip_image_channels,resize_and_jpeg_encode(size=16)"


@pytest.fixture(params=["format_1"])
def stored(request, tmp_path):
    return shutil.copytree(Path(__file__).parent / request.param, tmp_path / "stored")


def test_unfinished_work_resumes(stored, capsys):
    summary = modify_dataset("robot", stored / "source", stored / "unfinished", MODS, n_workers=1)
    assert "Resuming: 2 of 4 episodes" in capsys.readouterr().out
    assert ids(summary.path) == [0, 1, 3]


def test_a_finished_job_is_recognised_through_its_mix_file(stored, capsys):
    assert main(["mix", str(stored / "mix.toml"), f"--target_dir={stored / 'finished'}"]) == 0
    assert "already done" in capsys.readouterr().out


def test_provenance_is_verified_and_becomes_history(stored):
    assert main(["verify", str(stored / "finished" / "robot"), "--deep", "--n_workers=1"]) == 0
    summary = modify_dataset(
        "robot", stored / "finished", stored / "next", "flip_image_channels", n_workers=1
    )
    assert "already flipped" in summary.warnings[0]
    (earlier,) = read_json(f"{summary.path}/provenance.json")["history"]
    assert earlier["splits"]["train"]["episodes_out"] == 3
