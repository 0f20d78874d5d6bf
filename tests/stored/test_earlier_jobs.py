"""Jobs that a release finished or began are recognised, and end with the bytes that it wrote.

The samples were made from format_1/source, and the unfinished ones stopped after two of four tasks.
Release 0.1.0 wrote format_1_users_code, and 0.2.0 wrote format_2.
"""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import command_line, folder_bytes

HERE = Path(__file__).parent
FLAGS = {
    "plugin": {"plugin": "plugin.py", "mods": "scale_actions(factor=3),resize_and_jpeg_encode(size=16)"},
    "val_fraction": {"val_fraction": 0.5, "seed": 3, "mods": "resize_and_jpeg_encode(size=16)"},
    "curated": {"shuffle": True, "seed": 3, "mods": "subsample_steps(2),limit_episodes(3, seed=1)"},
}
JOBS = {"format_1_users_code": ["plugin", "script", "val_fraction"], "format_2": ["plugin", "curated"]}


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
