import pytest

from rlds_dataset_mod.vla import stream
from tests.vla.arms import write_arms


@pytest.fixture(autouse=True)
def few_spare_samples(monkeypatch):
    """The tests take a handful of samples from tiny datasets."""
    monkeypatch.setattr(stream, "_SAMPLES_AHEAD", 4)
    monkeypatch.setattr(stream, "_MIN_REJECTIONS_TO_GIVE_UP", 50)


@pytest.fixture(scope="session")
def arms(tmp_path_factory):
    """The data_dir of `arm` and `short_arm`. Shared."""
    folder = tmp_path_factory.mktemp("arms")
    write_arms(folder)
    return folder
