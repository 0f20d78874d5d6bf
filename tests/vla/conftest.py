import pytest

from tests.vla.arms import write_arms


@pytest.fixture(scope="session")
def arms(tmp_path_factory):
    """The data_dir of `arm` and `short_arm`. Shared."""
    folder = tmp_path_factory.mktemp("arms")
    write_arms(folder)
    return folder
