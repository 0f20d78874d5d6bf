import re
import shlex

import pytest

from tests.record_tools.folders import put, put_frames, rlds_mod
from tests.support import REPOSITORY

pytest.importorskip("lmdb")


def test_the_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    put(tmp_path / "leftImg8bit/train/ulm/a_leftImg8bit.png")
    put(tmp_path / "gtFine/train/ulm/a_gtFine_labelIds.png")
    put_frames(tmp_path / "frames/train", 2)
    page = (REPOSITORY / "docs/converters.md").read_text()
    for command in re.findall(r"```sh\nrlds-mod (.*)", page):
        assert rlds_mod(*shlex.split(command)) == 0
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], {})
    for output in ("Cityscapes_train09.tfrecord", "records/train.tfrecords", "pairs.tfindex"):
        assert (tmp_path / output).exists()
