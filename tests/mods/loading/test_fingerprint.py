import datetime
import logging
import random
import subprocess
import sys
import threading

import numpy as np
import pytest

from rlds_dataset_mod.mods.first_release import fingerprint_in_first_release
from rlds_dataset_mod.mods.loading.fingerprint import fingerprint, identify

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


@pytest.mark.parametrize(
    ("template", "one", "other"),
    [
        ("def f(): 1\ndef g(): return 2\nmod = [f, g, {}]", "", "f"),
        ("def f(): 1\ndef g(): return 2\nmod = [f, g, {}]", "f", "g"),
        ("mod = {}", "{'a': {'b': 1}, 'c': 2}", "{'a': {'b': 1, 'c': 2}}"),
        ("import datetime; mod = datetime.date(2024, 1, {})", 1, 2),
        ("import decimal; mod = decimal.Decimal({})", 1, 2),
        ("import numpy; mod = numpy.{}", "sin", "cos"),
        ("import numpy; mod = numpy.random.default_rng({})", 1, 2),
        ("import operator; mod = operator.itemgetter({})", 1, 2),
        ("import re; mod = re.compile('a' * 300 + '{}')", 1, 2),
        ("mod = dict(a={}).get", 1, 2),
        ("import collections; mod = collections.defaultdict({})", "int", "list"),
        ("def mod(): return ALL, {}\nALL = {{mod}}", 1, 2),
    ],
)
def test_values_that_look_alike_are_told_apart(template, one, other):
    assert of(template.format(one)) == of(template.format(one)) != of(template.format(other))


def test_a_value_that_cannot_be_identified_is_named_and_never_taken_for_the_same():
    first, second = (n for n in range(3)), (n for n in range(3))
    assert identify(first).unidentified == ("generator",)
    assert fingerprint(first) != fingerprint(second)
    assert identify(first, trusts_unidentified=True) == identify(second, trusts_unidentified=True)
    assert not identify([sys.stderr, logging.getLogger("a"), threading.Lock(), random.choice]).unidentified


def test_the_first_release_is_computed_as_it_was():
    value = [{"a": {"b": 1}}, {1, "x"}, np.arange(3, dtype=np.int32), datetime.date(2024, 1, 1)]
    assert fingerprint_in_first_release(value) == "33f3486b7763f100"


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
