"""Command lines as people type them, and what the terminal is sent."""

import subprocess
import sys

import numpy as np
import pytest

from rlds_dataset_mod.cli.main import main
from tests.support import REPOSITORY, read_json, write_dataset


@pytest.mark.parametrize(
    ("words", "is_quiet"),
    [
        (["--quiet", "MIX"], True),
        (["--quiet", "--dry_run", "MIX"], True),
        (["--quiet", "false", "MIX"], False),
        (["MIX", "--quiet=false"], False),
    ],
)
def test_a_switch_may_come_before_a_name(robot, tmp_path, capsys, words, is_quiet):
    mix = tmp_path / "mix.toml"
    mix.write_text(
        f'data_dir = "{robot.parents[1]}"\nmods = ["add_episode_id"]\n[[datasets]]\ndataset = "robot"'
    )
    assert main(["mix", *(str(mix) if word == "MIX" else word for word in words), "--dry_run"]) == 0
    assert ("Checking 1 dataset" not in capsys.readouterr().out) == is_quiet


@pytest.mark.parametrize("entry", [["-m", "rlds_dataset_mod", "modify"], ["modify_rlds_dataset.py"]])
def test_a_repeated_flag_warns_and_the_last_wins(robot, tmp_path, entry):
    flags = ["--dataset=absent", f"--dataset={robot}", "--mods=filter_success", "--mods", "add_episode_id"]
    flags += ["--splits=train", "--splits=val", f"--target_dir={tmp_path}", "--n_workers=1"]
    result = subprocess.run([sys.executable, *entry, *flags], cwd=REPOSITORY, capture_output=True, text=True)
    warned = [line.split()[1] for line in result.stderr.splitlines() if "is given 2 times" in line]
    assert warned == ["--dataset", "--mods"]
    assert [mod["name"] for mod in read_json(tmp_path / "robot/1.0.0/provenance.json")["mods"]] == [
        "add_episode_id"
    ]


def test_a_datasets_text_cannot_steer_the_terminal(tmp_path, capsys):
    key = "a\x1b]0;title\x07\x9b2J"
    folder = write_dataset(tmp_path, {key: np.int64}, {"train": [{key: 1}]})
    assert main(["inspect", str(folder)]) == 0
    assert main(["modify", f"--dataset={folder}", "--mods=filter_success", "--dry_run"]) == 1
    printed = capsys.readouterr()
    for text in (printed.out, printed.err):
        assert r"a\x1b]0;title\x07\x9b2J" in text
        assert not set(text) & set("\x1b\x07\x9b")


def test_a_file_that_is_no_dataset_is_called_so(robot, tmp_path, capsys):
    (tmp_path / "notes.txt").write_text("hello")
    assert main(["inspect", str(tmp_path / "notes.txt")]) == 1
    assert "notes.txt is a file, and not a dataset" in capsys.readouterr().err
    assert main(["inspect", str(robot / "features.json")]) == 1
    assert f"Name the folder that holds it: {robot}" in capsys.readouterr().err
