import pytest


@pytest.fixture(scope="session")
def planted(tmp_path_factory):
    """In a folder whose name a shell would act on."""
    from tests.reports.scan.planted import write_planted

    folder = write_planted(tmp_path_factory.mktemp("planted") / "data")
    return folder.parents[1].rename(folder.parents[2] / "it's a $(touch x) folder") / "robot" / "1.0.0"


@pytest.fixture(scope="session")
def viewer(planted):
    from tests.support import folder_bytes
    from tests.viewer.serving import serving_in_a_process

    before = folder_bytes(planted)
    with serving_in_a_process(planted) as running:
        yield running
    assert folder_bytes(planted) == before


@pytest.fixture(scope="session")
def lab(tmp_path_factory):
    from tests.viewer.lab import write_lab

    return write_lab(tmp_path_factory.mktemp("lab"))
