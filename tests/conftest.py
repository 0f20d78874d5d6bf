import os

# Set before TensorFlow, TFDS, gcsfs, botocore or Ray is imported: each would try outside hosts.
os.environ.update(
    NO_GCE_CHECK="true",
    AWS_EC2_METADATA_DISABLED="true",
    RAY_USAGE_STATS_ENABLED="0",
    TF_CPP_MIN_LOG_LEVEL="3",
    CUDA_VISIBLE_DEVICES="",
)

import gc
import itertools
import shutil
import signal
import sys
from fnmatch import fnmatchcase
from pathlib import Path

import pytest

# Test ids as patterns, each for a whole file or for some of its tests.
SLOW = [
    line
    for line in Path(__file__).with_name("slow.txt").read_text().splitlines()
    if line and not line.startswith("#")
]
QUICK_CASES = 2


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="Leave out what tests/slow.txt says.")


def pytest_configure():
    # A shell starts a background job with SIGINT ignored, which the commands that tests stop would inherit.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_ignore_collect(collection_path, config):
    """Slow files are not even imported, which spares the quick tests Ray and the browser."""
    name = os.path.relpath(collection_path, config.rootpath)
    return (config.getoption("quick") and any(fnmatchcase(name, pattern) for pattern in SLOW)) or None


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """The libraries load millions of lasting objects, which every later collection of garbage would visit."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    if config.getoption("quick"):
        cases = {}
        for item in items:
            if not any(fnmatchcase(item.nodeid, pattern) for pattern in SLOW):
                cases.setdefault(item.nodeid.partition("[")[0], []).append(item)
        quick = {item for of_test in cases.values() for item in of_test[:QUICK_CASES]}
        config.hook.pytest_deselected(items=[item for item in items if item not in quick])
        items[:] = [item for item in items if item in quick]
    # A slow file that started last would leave the other processes idle.
    files = [pattern.partition("::")[0] for pattern in SLOW if not pattern.startswith("tests/*::")]
    first = {}
    for name in {item.nodeid.partition("::")[0] for item in items}:
        first[name] = next((n for n, file in enumerate(files) if fnmatchcase(name, file)), len(files))
    items.sort(key=lambda item: first[item.nodeid.partition("::")[0]])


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


@pytest.fixture(autouse=True)
def _ordinary_priority():
    """Fixtures encode with SVT-AV1, which under root leaves its caller at real-time priority."""
    if sys.platform == "linux" and os.sched_getscheduler(0) == os.SCHED_FIFO:
        os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))
