"""Runs the examples of the pages on scanning and viewing, beside the demo dataset."""

import re
import shlex
import subprocess
import sys

from rlds_dataset_mod.cli.main import main
from tests.support import REPOSITORY, read_records
from tests.viewer.serving import serving


def test_the_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(["demo", "--data_dir=demo_data"]) == 0
    text = "".join((REPOSITORY / "docs" / page).read_text() for page in ("scanning.md", "viewer.md"))
    for language, code in re.findall(r"```(sh|python)\n(.*?)```", text, re.DOTALL):
        if language == "python":
            subprocess.run([sys.executable, "-c", code], check=True)
            continue
        for _, command, *words in map(shlex.split, code.splitlines()):
            if command != "view":
                assert main([command, *words, "--n_workers=1"]) == 0
                continue
            with serving(*words) as viewer:
                assert len(viewer.finished_scan()["rows"]) == 15
                episode = viewer.json("/api/episode?split=train&episode=3")
                assert len(episode.get("after", episode)["cameras"]) == 3
    assert len(read_records(tmp_path / "cleaned" / "demo" / "1.0.0")) == 8
