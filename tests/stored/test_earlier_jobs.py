"""Jobs that release 0.1.0 finished or began are recognised, and end with the bytes that it wrote.

The samples in format_1_users_code were made from format_1/source, and stopped after two of four tasks.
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
}


@pytest.mark.parametrize("job", ["plugin", "script", "val_fraction"])
@pytest.mark.parametrize(
    ("state", "message"), [("finished", "Already done"), ("unfinished", "Resuming: 2 of 4 episodes")]
)
def test_a_stored_job_ends_as_it_began(tmp_path, job, state, message):
    if job != "val_fraction" and sys.version_info[:2] != (3, 11):
        pytest.skip("the hash of a user's mod covers its bytecode, and these were made by Python 3.11")
    stored = shutil.copytree(HERE / "format_1_users_code", tmp_path / "stored")
    source, target = HERE / "format_1" / "source", stored / f"{job}_{state}"
    if job == "script":
        command = [sys.executable, "script.py", source, target]
    else:
        command = command_line(
            "modify", dataset="robot", data_dir=source, target_dir=target, n_workers=1, **FLAGS[job]
        )
    result = subprocess.run(command, cwd=stored, capture_output=True, text=True, timeout=300)
    assert message in result.stdout, result.stderr
    expected = folder_bytes(HERE / "format_1_users_code" / f"{job}_finished/robot/1.0.0", "*.tfrecord-*")
    assert expected
    assert folder_bytes(target / "robot/1.0.0", "*.tfrecord-*") == expected
