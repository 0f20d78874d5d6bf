import os

# Set before TensorFlow, TFDS, gcsfs, botocore or Ray is imported: each would try outside hosts.
os.environ.update(
    NO_GCE_CHECK="true",
    AWS_EC2_METADATA_DISABLED="true",
    RAY_USAGE_STATS_ENABLED="0",
    TF_CPP_MIN_LOG_LEVEL="3",
    CUDA_VISIBLE_DEVICES="",
)

import itertools
import shutil
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def shared_data():
    """Files that other people wrote, kept beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("../shared/data is absent")
    return folder


@pytest.fixture(scope="session")
def robot(tmp_path_factory):
    """The version folder of 12 `train` and 3 `val` episodes of 3 steps, in 3 shards each. Shared."""
    from tests.support import write_robot

    return write_robot(tmp_path_factory.mktemp("data"), val=3, citation="@misc{robot}")


@pytest.fixture
def robot_copy(robot, tmp_path):
    return Path(shutil.copytree(robot, tmp_path / "data" / "robot" / "1.0.0"))


@pytest.fixture
def modify(tmp_path):
    """Converts a dataset in this process, each time to a new place, and returns the new version folder."""
    from rlds_dataset_mod import modify_dataset

    numbers = itertools.count()

    def run(source, mods, **options):
        options = {"n_workers": 1, "target_dir": tmp_path / f"out{next(numbers)}", **options}
        return Path(modify_dataset(source, mods=mods, **options).path)

    return run


@pytest.fixture(autouse=True)
def _restore_registry():
    from rlds_dataset_mod.mod_functions import TFDS_MOD_FUNCTIONS

    before = dict(TFDS_MOD_FUNCTIONS)
    yield
    TFDS_MOD_FUNCTIONS.clear()
    TFDS_MOD_FUNCTIONS.update(before)
