import re

import pytest

from tests.record_tools.folders import rlds_mod
from tests.support import REPOSITORY

pytest.importorskip("torch")


def test_the_examples_run(tmp_path, monkeypatch):
    monkeypatch.setattr("rlds_dataset_mod.engine.options.usable_cores", lambda: 1)
    monkeypatch.chdir(tmp_path)
    assert rlds_mod("demo") == 0
    blocks = re.findall(r"```python\n(.*?)```", (REPOSITORY / "docs/pytorch.md").read_text(), re.DOTALL)
    assert len(blocks) == 8
    exec("\n".join(blocks), {})
