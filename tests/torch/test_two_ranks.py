"""PyTorch's, Accelerate's and torchdata's own ways of sharing out samples, in two real processes."""

import json
import os
import socket
import subprocess
import sys

import pytest

from tests.support import REPOSITORY

pytest.importorskip("accelerate")
pytest.importorskip("torchdata")

EVERY_STEP = [[episode, step] for episode in range(12) for step in range(3)]


@pytest.fixture(scope="module")
def outputs(robot, tmp_path_factory):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    shared = os.environ | {
        "RLDS_MOD_CACHE": str(tmp_path_factory.mktemp("cache")),
        "PYTHONPATH": str(REPOSITORY),
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(port),
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
        "WORLD_SIZE": "2",
        "OMP_NUM_THREADS": "1",
    }
    ranks = [
        subprocess.Popen(
            [sys.executable, "-m", "tests.torch.two_ranks", robot],
            env=shared | {"RANK": str(rank), "LOCAL_RANK": str(rank)},
            stdout=subprocess.PIPE,
            text=True,
        )
        for rank in range(2)
    ]
    try:
        printed = [rank.communicate(timeout=300)[0] for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()
    assert [rank.returncode for rank in ranks] == [0, 0]
    return printed


@pytest.fixture(scope="module")
def found(outputs):
    return [json.loads(output.splitlines()[-1]) for output in outputs]


def test_ranks_that_start_together_build_one_index(outputs):
    assert "".join(outputs).count("Building the step index") == 1


@pytest.mark.parametrize(
    "way",
    [
        *("sampler 0", "sampler 1", "prepared", "stateful", "mixture", "prepared mixture", "plain stream"),
        *(f"prepared stream {dispatches} {workers}" for dispatches in (True, False) for workers in (0, 2)),
    ],
)
def test_the_ranks_get_equal_shuffled_parts_of_everything(found, way):
    first, second = (rank[way] for rank in found)
    assert len(first) == len(second) and first != sorted(first)
    assert sorted(first + second) == EVERY_STEP


def test_each_epoch_has_its_own_order(found):
    assert sorted(found[0]["sampler 0"]) != sorted(found[0]["sampler 1"])


def test_a_loader_resumes_in_mid_epoch(found):
    assert all(rank["resumed"] == rank["stateful"] for rank in found)
