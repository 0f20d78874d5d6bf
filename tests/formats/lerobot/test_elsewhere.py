"""Conversions in a bucket and from the manual, held against those of this process on a disk."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

from rlds_dataset_mod import convert_dataset
from rlds_dataset_mod.cli.main import main
from tests.formats.lerobot.recordings import info_of
from tests.formats.lerobot.test_export import all_files
from tests.storage.buckets import open_bucket
from tests.support import REPOSITORY, read_records


def test_a_bucket_is_written_and_read(robot, convert, monkeypatch):
    options = {"fps": 5, "splits": "val[:2]", "mods": "drop_features('wrist_image')"}
    local = convert(robot, "lerobot", **options)
    with open_bucket("s3", monkeypatch) as bucket:
        url = convert_dataset(robot, f"{bucket.url}/out", "lerobot", n_workers=1, **options).path
        assert {key.removeprefix("out/robot/"): bucket.get(key) for key in bucket.keys("out/")} == all_files(
            local
        )
        edited = convert_dataset(url, f"{bucket.url}/edited", "same", n_workers=1).path
        assert read_records(convert(edited), "val") == read_records(convert(local), "val")


def test_the_recipe_for_a_days_recordings_runs(robot, modify, tmp_path, monkeypatch):
    modify(robot, None, target_dir=tmp_path / "demo_data", output_name="demo", max_episodes=6, splits="train")
    monkeypatch.chdir(tmp_path)
    code = "".join(
        re.findall(r"```sh\n(.*?)```", (REPOSITORY / "docs/lerobot-editing.md").read_text(), re.DOTALL)
    )
    for line in code.replace("\\\n", "").splitlines():
        program, *words = shlex.split(line)
        if program == "rlds-mod":
            assert main([*words, "--n_workers=1"]) == 0, line
        else:
            subprocess.run(["bash", "-ec", line], check=True)
    assert info_of(tmp_path / "clean/robot")["total_episodes"] == 5


def test_the_examples_of_the_manual_run(robot, modify, tmp_path):
    # Much smaller than what `rlds-mod demo` writes there.
    modify(robot, None, target_dir=tmp_path / "demo_data", output_name="demo", max_episodes=1, splits="train")
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    blocks = re.findall(r"```(sh|python)\n(.*?)```", (REPOSITORY / "docs/lerobot.md").read_text(), re.DOTALL)
    for language, code in blocks:
        command = ["bash", "-ec", code] if language == "sh" else [sys.executable, "-c", code]
        result = subprocess.run(command, cwd=tmp_path, env={**os.environ, "PATH": path}, capture_output=True)
        assert result.returncode == 0, f"{code}\n{result.stderr.decode()}"
    assert (tmp_path / "rlds_data/demo/1.0.0/dataset_info.json").exists()
    assert (tmp_path / "for_openpi/demo/meta/modality.json").exists()
