"""The files in which people keep their mods: a fork's mod_functions.py, a script, a module, a notebook."""

import os
import shutil
import subprocess
import sys

import pytest

from rlds_dataset_mod import RldsModError, modify_dataset
from rlds_dataset_mod.mods import EpisodeFilter
from rlds_dataset_mod.mods.loading.plugins import Plugin
from tests.support import REPOSITORY, command_line, ids, read_episodes

FORK = """
from rlds_dataset_mod.mods import EpisodeFilter

class Below(EpisodeFilter):
    def keep(self, episode):
        return episode["id"] < 5

class Even(EpisodeFilter):
    def keep(self, episode):
        return episode["id"] % 2 == 0

TFDS_MOD_FUNCTIONS = {"below": Below, "resize_and_jpeg_encode": Even}
"""


def test_a_table_that_a_plugin_assigns_is_used(robot, tmp_path):
    (tmp_path / "fork.py").write_text(FORK)
    (tmp_path / "idle.py").write_text("UNUSED = 1")
    mods, plugins = (
        "below,resize_and_jpeg_encode,filter_success",
        [tmp_path / "fork.py", tmp_path / "idle.py"],
    )
    summary = modify_dataset(robot, None, tmp_path, mods, plugin=plugins, n_workers=2, splits=["train"])
    assert ids(summary.path) == [0, 4]
    idle, replaced = summary.warnings
    assert "idle.py adds no mod" in idle
    assert "resize_and_jpeg_encode is Even" in replaced
    assert "in place of the built-in" in replaced


@pytest.mark.parametrize(
    "registration", ["", "\nfrom rlds_dataset_mod.mods.registry import *\n"], ids=["assigned", "added"]
)
def test_a_class_added_to_mod_functions_is_the_users_code(robot, tmp_path, registration):
    package = shutil.copytree(REPOSITORY / "rlds_dataset_mod", tmp_path / "rlds_dataset_mod")
    original = (package / "mod_functions.py").read_text()
    added = FORK + (registration and f"{registration}TFDS_MOD_FUNCTIONS['below'] = Below")
    results = []
    for limit, workers in (("5", 2), ("10", 1)):
        (package / "mod_functions.py").write_text(original + added.replace("5", limit))
        command = command_line("modify", dataset=robot, target_dir="out", mods="below", n_workers=workers)
        results.append(subprocess.run(command, cwd=tmp_path, capture_output=True, text=True))
    assert results[0].returncode == 0, results[0].stderr
    assert ids(tmp_path / "out/robot/1.0.0") == [0, 1, 2, 3, 4]
    assert "below code (a hash): was" in results[1].stderr


BRANCHING = """
class {name}:
    mod_features = staticmethod(lambda features: features)

    @classmethod
    def mod_dataset(cls, ds):
        def scale(step):
            if step["action"][1] > 0:
                step["action"] = step["action"] * {factor}
            return step
        return ds.map(lambda episode: {{**episode, "steps": episode["steps"].map(scale)}})
"""
SCRIPT = f"""
import linecache, sys
from rlds_dataset_mod import modify_dataset
from imported import FromModule
{BRANCHING.format(name="FromScript", factor=2)}
cell = {BRANCHING.format(name="FromNotebook", factor=3)!r}
linecache.cache["<cell 1>"] = (len(cell), None, cell.splitlines(True), "<cell 1>")
exec(compile(cell, "<cell 1>", "exec"))
mods = [FromScript, FromNotebook, FromModule, "from_plugin"]
modify_dataset(sys.argv[1], None, "out", mods, plugin="plugin.py", n_workers=2, max_episodes=1)
"""
PLUGIN = f"""
import pathlib
pathlib.Path(__file__).unlink(missing_ok=True)  # As on another machine.
{BRANCHING.format(name="FromPlugin", factor=7)}
TFDS_MOD_FUNCTIONS = {{"from_plugin": FromPlugin}}
"""


@pytest.mark.compat
def test_autograph_finds_the_source_in_workers(robot, tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    (tmp_path / "plugin.py").write_text(PLUGIN)
    (tmp_path / "imported.py").write_text(BRANCHING.format(name="FromModule", factor=5))
    result = subprocess.run(
        [sys.executable, "script.py", robot], cwd=tmp_path, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    assert [step["action"][2] for step in read_episodes(tmp_path / "out/robot/1.0.0")[0]["steps"]] == [
        1,
        210,
        210,
    ]


def test_a_value_that_cannot_be_identified_is_warned_of_unless_the_mod_vouches(robot, tmp_path):
    class Holder(EpisodeFilter):
        def __init__(self, version=None):
            self.handle, self.version = os.scandir(robot), version
            self.handle.close()

        def external_inputs(self):
            return self.version

        def keep(self, episode):
            return True

    def run(target, mod):
        return modify_dataset(robot, None, tmp_path / target, [mod], n_workers=1, max_episodes=1)

    first = Holder()
    assert "holds a ScandirIterator, whose contents cannot be identified" in run("a", first).warnings[0]
    with pytest.raises(RldsModError, match=r"code \(a hash\)"):
        run("a", Holder())
    assert not run("b", Holder(1)).warnings
    assert run("b", Holder(1)).status == "already_done"


def test_a_plugin_that_lacks_dlimp_gets_the_install_command(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [str(tmp_path)])  # Wherever dlimp may be installed, it is not found.
    monkeypatch.delitem(sys.modules, "dlimp", raising=False)
    (tmp_path / "fork.py").write_text("import dlimp as dl")
    with pytest.raises(RldsModError, match=r"fork.py needs dlimp.*pip install --no-deps git\+") as refusal:
        Plugin.read(tmp_path / "fork.py").load()
    assert "Traceback" not in str(refusal.value)
