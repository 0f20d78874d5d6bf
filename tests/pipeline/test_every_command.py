"""What one command takes, the others take too."""

import dataclasses
import inspect
import json
import os
import sys

import pytest
from PIL import Image

import rlds_dataset_mod
from rlds_dataset_mod.cli.main import main
from rlds_dataset_mod.engine.options import Options
from tests.support import write_robot

READ_FLAGS = {"instruction", "bgr_jpeg", "hdf5_episodes", "hdf5_keys", "match_frames"}


@pytest.mark.parametrize("name", ["modify_dataset", "merge_datasets", "convert_dataset", "write_dataset"])
def test_every_flag_is_a_real_keyword_with_the_same_default(name):
    parameters = inspect.signature(getattr(rlds_dataset_mod, name)).parameters
    flags = {flag.name: flag.default for flag in dataclasses.fields(Options)}
    wanted = {k: v for k, v in flags.items() if name != "write_dataset" or k not in READ_FLAGS}
    assert {key: found.default for key, found in parameters.items() if key in flags} == wanted
    assert all(found.kind != found.VAR_KEYWORD for found in parameters.values())


@pytest.mark.parametrize("command", ["modify", "convert", "merge", "inspect", "verify", "scan", "stats"])
def test_a_dataset_is_named_by_position_or_by_flags(command, robot, tmp_path, capsys):
    flags = ["--n_workers=1"] * (command != "inspect")
    if command in ("modify", "convert", "merge"):
        flags += ["--output_name=new", "--dry_run"]
    data_dir = f"--data_dir={robot.parents[1]}"
    for naming in ([str(robot)], ["robot", data_dir], ["--dataset=robot:1.0.0", data_dir]):
        assert main([command, *naming, *flags]) == 0
        assert str(robot) in "".join(capsys.readouterr())
    assert main([command, *flags]) == 1


def test_scan_takes_mods_and_slices(robot, tmp_path):
    out = tmp_path / "rows.jsonl"
    mods = "--mods=filter_success,limit_episodes(3),trim_steps(1)"
    assert main(["scan", str(robot), mods, "--splits=train[1:]", f"--out={out}", "--n_workers=1"]) == 0
    rows = [json.loads(line) for line in out.read_text().splitlines()]
    assert [(row["episode"], row["steps"]) for row in rows] == [(1, 2), (3, 2), (4, 2)]


def test_stats_warns_of_no_sink(robot_copy, capsys):
    (robot_copy / "notes").mkdir()
    assert main(["stats", str(robot_copy), "--n_workers=1", "--quiet"]) == 0
    assert capsys.readouterr().err == ""


def test_the_preview_of_a_merge_draws_each_source_and_stays_out_of_all(robot, tmp_path, capsys):
    other = write_robot(tmp_path, episodes=1, shards=1, name="other")
    words = ["merge", str(other), str(robot), "--output_name=both", "--dry_run", "--n_workers=1"]
    assert main([*words, f"--preview={robot / 'p.png'}"]) == 1
    assert "inside the dataset" in capsys.readouterr().err
    assert main([*words, f"--preview={tmp_path / 'both.png'}"]) == 0
    assert main([*words[:2], *words[3:], f"--preview={tmp_path / 'one.png'}"]) == 0
    both, one = (Image.open(tmp_path / name) for name in ("both.png", "one.png"))
    assert both.width * both.height > 1.5 * one.width * one.height


def test_a_mix_writes_lerobot(robot, tmp_path):
    mix = tmp_path / "mix.toml"
    mix.write_text(
        f'data_dir = "{robot.parents[1]}"\n[[datasets]]\ndataset = "robot"\nmods = ["filter_success"]\n'
    )
    words = [
        "mix",
        str(mix),
        f"--target_dir={tmp_path}",
        "--to=lerobot",
        "--fps=5",
        "--video=none",
        "--n_workers=1",
    ]
    assert main(words) == main(words) == 0
    info = json.loads((tmp_path / "robot" / "meta" / "info.json").read_text())
    assert (info["fps"], info["total_episodes"]) == (5, 10)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has these calls")
def test_encoding_av1_leaves_the_callers_priority_alone(robot, modify):
    before = os.sched_getscheduler(0)
    modify(robot, None, to="lerobot", video="av1", fps=5, max_episodes=1)
    assert os.sched_getscheduler(0) == before
