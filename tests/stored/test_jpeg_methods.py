"""Release 0.1.0 resized JPEGs through RGB, and took `image_depthai` for depth. It wrote format_1_jpeg."""

import shutil
from pathlib import Path

import pytest

from rlds_dataset_mod import RldsModError, modify_dataset
from tests.support import folder_bytes, read_json

SAMPLES = Path(__file__).parent / "format_1_jpeg"
SHARDS = "*.tfrecord-*"
RELEASED = folder_bytes(SAMPLES / "finished/robot/1.0.0", SHARDS)


def resize(target, arguments=""):
    mods = f"resize_and_jpeg_encode(size=16, {arguments})"
    return modify_dataset("robot", SAMPLES / "source", target, mods, n_workers=1).path


@pytest.mark.parametrize(
    ("state", "message"), [("finished", "Already done"), ("unfinished", "Resuming: 2 of 4")]
)
def test_its_job_ends_as_it_began(tmp_path, capsys, state, message):
    output = resize(shutil.copytree(SAMPLES / state, tmp_path / state))
    assert message in capsys.readouterr().out
    assert folder_bytes(output, SHARDS) == RELEASED != {}
    assert "ycbcr-planes" not in str(read_json(f"{output}/provenance.json"))


def test_exact_gives_its_bytes_and_is_another_job_than_the_default(tmp_path):
    as_depth = "roles={'image_depthai': 'depth'}"
    assert folder_bytes(resize(tmp_path / "exact", f"exact=True, {as_depth}"), SHARDS) == RELEASED
    planar = resize(tmp_path / "planar", as_depth)
    assert folder_bytes(planar, SHARDS) != RELEASED
    assert "ycbcr-planes" in str(read_json(f"{planar}/provenance.json"))
    with pytest.raises(RldsModError, match="--overwrite"):
        resize(tmp_path / "planar", f"exact=True, {as_depth}")
