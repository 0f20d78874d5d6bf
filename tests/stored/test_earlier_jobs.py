"""Jobs that a release finished or began are recognised, and end with the bytes that it wrote.

The samples were made from format_1/source, and the unfinished ones stopped after two of four tasks.
Release 0.1.0 wrote format_1_users_code, 0.2.0 wrote format_2, and 0.3.0 wrote format_3.
"""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from rlds_dataset_mod import open_dataset
from tests.support import command_line, edit_json, folder_bytes

HERE = Path(__file__).parent
FLAGS = {
    "plugin": {"plugin": "plugin.py", "mods": "scale_actions(factor=3),resize_and_jpeg_encode(size=16)"},
    "val_fraction": {"val_fraction": 0.5, "seed": 3, "mods": "resize_and_jpeg_encode(size=16)"},
    "curated": {"shuffle": True, "seed": 3, "mods": "subsample_steps(2),limit_episodes(3, seed=1)"},
    "stated": {
        **{"shuffle": True, "seed": 3, "mods": "subsample_steps(2),limit_episodes(3, seed=1)"},
        **{"fps": 5, "robot": "arm", "val_fraction": 0.5, "stable_val": True},
    },
}
JOBS = {
    "format_1_users_code": ["plugin", "script", "val_fraction"],
    "format_2": ["plugin", "curated"],
    "format_3": ["stated"],
}


@pytest.mark.parametrize(("folder", "job"), [(folder, job) for folder, jobs in JOBS.items() for job in jobs])
@pytest.mark.parametrize(
    ("state", "message"), [("finished", "Already done"), ("unfinished", "Resuming: 2 of 4 episodes")]
)
def test_a_stored_job_ends_as_it_began(tmp_path, folder, job, state, message):
    if job in ("plugin", "script") and sys.version_info[:2] != (3, 11):
        pytest.skip("the hash of a user's mod covers its bytecode, and these were made by Python 3.11")
    stored = shutil.copytree(HERE / folder, tmp_path / "stored")
    source, target = HERE / "format_1" / "source", stored / f"{job}_{state}"
    if job == "script":
        command = [sys.executable, "script.py", source, target]
    else:
        command = command_line(
            "modify", dataset="robot", data_dir=source, target_dir=target, n_workers=1, **FLAGS[job]
        )
    result = subprocess.run(command, cwd=stored, capture_output=True, text=True, timeout=300)
    assert message in result.stdout, result.stderr
    expected = folder_bytes(HERE / folder / f"{job}_finished/robot/1.0.0", "*.tfrecord-*")
    assert expected
    assert folder_bytes(target / "robot/1.0.0", "*.tfrecord-*") == expected


def test_stored_ids_and_meaning_are_read_and_a_source_still_gives_those_ids():
    stored = open_dataset(HERE / "format_3/stated_finished/robot")
    assert (stored.fps, stored.schema.robot) == (5, "arm")
    ids = ["eadb21f0809d0b3d", "d1bada0865b334e7", "c9ec7a197ac0e3ed"]
    assert [episode.id for episode in stored["val"]] == ids
    assert stored["val"][0].origin == "robot-train.tfrecord-00000-of-00001#3"
    assert [episode.id for episode in open_dataset(HERE / "format_1/source/robot")["train"][:0:-1]] == ids


def test_a_rate_that_an_earlier_release_left_stale_is_unknown(tmp_path):
    folder = shutil.copytree(HERE / "format_2/curated_finished/robot", tmp_path / "bridge")
    edit_json(folder / "1.0.0/provenance.json", lambda provenance: provenance.update(fps=30))
    schema = open_dataset(folder).schema
    assert (schema.fps, schema.assumed_fps) == (None, None)
