"""Runs the manual's examples as a reader would, beside the demo dataset."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import REPOSITORY, run_command

PAGES = [
    "README.md",
    *(
        f"docs/{page}.md"
        for page in ("modify", "mods", "moving-from-the-original", "writing-a-mod", "inspecting")
    ),
]


@pytest.fixture(scope="module")
def demo_data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    assert run_command("demo", data_dir=folder).returncode == 0
    return folder


@pytest.mark.parametrize("page", PAGES)
def test_the_examples_run(page, demo_data, tmp_path):
    (tmp_path / "demo_data").symlink_to(demo_data)
    shutil.copy(REPOSITORY / "modify_rlds_dataset.py", tmp_path)
    environment = {**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    blocks = re.findall(r"```(sh|python)\n(.*?)```", (REPOSITORY / page).read_text(), re.DOTALL)
    assert blocks
    for language, code in blocks:
        if file_name := re.match(r"# (\w+\.py)\n", code):
            (tmp_path / file_name[1]).write_text(code)
            continue
        command = ["bash", "-ec", code] if language == "sh" else [sys.executable, "-c", code]
        result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert result.returncode == 0, f"{code}\n{result.stderr}"


def test_every_link_leads_somewhere():
    for page in [*REPOSITORY.glob("*.md"), *REPOSITORY.glob("docs/*.md")]:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), f"{page.name}: {file}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w-]", "", h.lower().replace(" ", "-")) for h in headings], (
                    page.name
                )
