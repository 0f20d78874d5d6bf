import subprocess
import sys

import pytest

from rlds_dataset_mod.mods.loading.fingerprint import fingerprint

NOTEBOOK = """
import threading
import numpy as np
from rlds_dataset_mod.mods import EpisodeFilter

TABLE = {"words": {"a", "b", "c"}, "limits": np.arange(3)}
LOCK = threading.Lock()

def helper(value, margin=1):
    return value + margin < TABLE["limits"][2]

class Mod(EpisodeFilter):
    KEY = "id"

    def __init__(self, flag=False):
        self.flag = flag

    def keep(self, episode):
        with LOCK:
            return all(helper(value) for value in [episode[self.KEY]] if value not in {"x", "y", "z"})

mod = Mod()
"""


def of(code):
    namespace = {"__name__": "__main__"}
    exec(code, namespace)
    return fingerprint(namespace["mod"])


def test_it_is_the_same_in_every_process_and_ignores_comments():
    code = (
        NOTEBOOK
        + "from rlds_dataset_mod.mods.loading.fingerprint import fingerprint; print(fingerprint(mod))"
    )
    printed = {
        subprocess.check_output([sys.executable, "-c", code], text=True, env={"PYTHONHASHSEED": seed}).strip()
        for seed in "12"
    }
    assert printed == {of("# A remark.\n" + NOTEBOOK)}


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("+ margin", "- margin"),
        ("margin=1", "margin=2"),
        ("arange(3)", "arange(4)"),
        ('"b"', '"d"'),
        ("Mod()", "Mod(True)"),
        ("mod = ", "Mod.KEY = 'x'; mod = "),
    ],
)
def test_any_change_that_the_mod_can_see_is_noticed(old, new):
    assert of(NOTEBOOK.replace(old, new)) != of(NOTEBOOK)


@pytest.mark.parametrize("holder", ["Slotted({})", "collections.deque([{}])", "{{{}: 0}}.keys()"])
def test_values_are_seen_inside_other_containers(holder):
    code = "import collections, dataclasses\n@dataclasses.dataclass(slots=True)\nclass Slotted: limit: int\n"
    assert of(f"{code}mod = {holder.format(1)}") != of(f"{code}mod = {holder.format(2)}")


@pytest.mark.parametrize(
    "code",
    [
        "import kit.helper\ndef mod(v): return kit.helper.fix(v)",
        "def mod(v):\n from kit.helper import fix\n return fix(v)",
        "def mod(v):\n from kit import helper\n return helper.fix(v)",
    ],
)
def test_an_edited_helper_module_is_noticed(tmp_path, code):
    (tmp_path / "kit").mkdir()
    code += "\nfrom rlds_dataset_mod.mods.loading.fingerprint import fingerprint; print(fingerprint(mod))"
    printed = []
    for factor in (2, 300):
        (tmp_path / "kit" / "helper.py").write_text(f"def fix(v): return v * {factor}")
        printed.append(subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path))
    assert printed[0] != printed[1]
