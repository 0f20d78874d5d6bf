"""The SLURM example, run with the variables that sbatch sets."""

import os
import subprocess
import sys

from tests.support import REPOSITORY, folder_bytes


def submit(robot, target_dir, indexes, **variables):
    flags = [f"--dataset={robot}", f"--target_dir={target_dir}", "--mods=filter_success"]
    array = {"SLURM_ARRAY_TASK_COUNT": str(len(indexes)), "SLURM_ARRAY_TASK_MAX": str(max(indexes))}
    environment = {**os.environ, "PYTHON": sys.executable, **array, **variables}
    return [
        subprocess.run(
            [REPOSITORY / "scripts" / "convert_array.sbatch", *flags],
            env={**environment, "SLURM_ARRAY_TASK_ID": str(index)},
        ).returncode
        for index in indexes
    ]


def test_whole_array_and_one_index_alone(robot, modify, tmp_path):
    assert submit(robot, tmp_path / "array", [1]) == [2]
    assert submit(robot, tmp_path / "array", [1], NUM_JOBS="2") == [0]
    assert not (tmp_path / "array/robot/1.0.0").exists()
    assert submit(robot, tmp_path / "array", [0, 1]) == [0, 0]
    assert folder_bytes(tmp_path / "array/robot/1.0.0") == folder_bytes(modify(robot, "filter_success"))
