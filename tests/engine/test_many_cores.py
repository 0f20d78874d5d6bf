"""The simulation behind the manual's figures for 64 cores, on cases that can be worked out by hand."""

import dataclasses

import pytest

from benchmarks import simulation
from benchmarks.simulation import Costs, Shape, seconds_on
from benchmarks.workloads import Data

FREE = Costs(**{field.name: 0 for field in dataclasses.fields(Costs)})


@pytest.fixture(autouse=True)
def equal_episodes(monkeypatch):
    monkeypatch.setattr(simulation, "LENGTH_SPREAD", 0)


def seconds(cores, episodes, gibibytes, **costs):
    shape = Shape(Data(1, 1, (8, 8)), episodes, 1, 16, gibibytes)
    return seconds_on(cores, shape, dataclasses.replace(FREE, **costs))


def test_serial_parts_do_not_shrink():
    costs = {"step": 1, "start": 5, "publish_task": 0.5, "publish_episode": 0.25}
    assert seconds(1, 2048, 16, **costs) == pytest.approx(5 + 2048 + 512 + 512)
    assert seconds(64, 2048, 16, **costs) == pytest.approx(5 + 32 + 512 + 512)
    assert seconds(64, 2048, 16, step=1, dispatch=1) == pytest.approx(1024 + 2)


def test_sixteen_tasks_fill_sixty_four_cores():
    assert seconds(64, 1024, 0.01, step=1) == pytest.approx(16)
